"""Bearer tokens, cursors, page tokens and filters, on a real server."""

import base64
import json
import time

from neotoma.v1 import entity_service_pb2 as pb
from tests.harness.limits import needs_prlimit

pytestmark = needs_prlimit

CASES = 100


def base64url(content):
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


def test_bearer_tokens(unchanging_target, random, mutate):
    target, outcomes = unchanging_target, set()
    key, instance_id, now = target.owner.key, target.owner.instance_id, time.time()
    for _ in range(CASES):
        header = {"alg": "EdDSA", "typ": "JWT"}
        claims = {"sub": key.public_key.hex(), "aud": instance_id, "exp": int(now) + 600}
        part = random.choice(["header", "claims", "claims", "text"])
        if part == "header":
            header = mutate.of_json(header, ["kid", "crit", "b64", "jwk"])
        elif part == "claims":
            claims = mutate.of_json(claims, ["iat", "nbf", "iss", "jti"])
        signed = ".".join(base64url(json.dumps(each).encode()) for each in (header, claims))
        sent = f"Bearer {signed}.{base64url(key.sign(signed.encode()))}"[:4000]
        sent = mutate.of_ascii(sent) if part == "text" else sent

        reply = target.answer("ListKeys", target.request("ListKeys"), [("authorization", sent)])

        outcomes.add(reply is None)
        if reply is not None:
            assert f" {signed}." in sent
            assert header["alg"] == "EdDSA"
            assert bytes.fromhex(claims["sub"]) == key.public_key
            assert claims["aud"] in (instance_id, [instance_id])
            assert now < float(claims["exp"]) < now + 7200
    assert outcomes == {True, False}


def test_cursors(unchanging_target, random, mutate):
    target, outcomes = unchanging_target, set()
    last_position = target.owner.position()
    events = events_after(target, last_position, from_beginning=True)
    # All but the count of events that have passed, which may be any.
    places = {(event.cursor[:24], event.cursor[28:]): event.position for event in events}
    for _ in range(CASES):
        cursor = mutated_hex(random.choice(events[:-1]).cursor, random, mutate)

        reply = target.answer("Watch", target.request("Watch", cursor=cursor))

        outcomes.add(reply is None)
        if reply is not None:
            cursor = cursor.lower()
            assert (cursor[:24], cursor[28:]) in places
            expected = [event for event in events if event.cursor > cursor]
            assert events_after(target, last_position, cursor=cursor) == expected
    assert outcomes == {True, False}


def events_after(target, last_position, **start):
    events = []
    for response in target.owner.stream("Watch", **start):
        events += response.events
        if response.position == last_position:
            break
    return events


def mutated_hex(text, random, mutate):
    if random.random() < 0.3:
        return mutate.of_text(text)
    return mutate.of_bytes(bytes.fromhex(text)).hex()


def first_pages(cast):
    return {
        "ListEntities": {"sort_field": "name"},
        "ListEntityTypes": {},
        "ListObservations": {"entity_id": cast.ada},
        "ListLinks": {"entity_id": cast.ada},
        "ListSchemas": {},
        "ListAuditEntries": {},
        "DiffEntity": {"entity_id": cast.ada, "before": {"known_at_position": 1}},
        "ExplainField": {"entity_id": cast.ada, "field": "city"},
    }


def test_page_tokens(unchanging_target, random, mutate):
    """A token is taken only with its own query, and only if it spells the same bytes."""
    target, requests = unchanging_target, {}
    for name, fields in first_pages(target.cast).items():
        request = requests[name] = target.request(name, page_size=1, **fields)
        request.page_token = target.answer(name, request).next_page_token
        assert request.page_token, name
        assert target.answer(name, request)
    for _ in range(CASES):
        name, other = random.sample(sorted(requests), 2)
        genuine = requests[name]
        request = mutate.of_message(genuine)
        if random.random() < 0.6:
            request.CopyFrom(genuine)
            odd = mutated_hex(genuine.page_token, random, mutate)
            request.page_token = random.choice([odd] * 9 + [requests[other].page_token])
        elif random.random() < 0.7:
            request.page_token = ""  # So that the rest of the request is looked at.

        if target.answer(name, request) is not None and request.page_token:
            assert bytes.fromhex(request.page_token) == bytes.fromhex(genuine.page_token)
            request.space, request.page_size = genuine.space, genuine.page_size
            request.page_token = genuine.page_token
            assert request == genuine


def test_filters(unchanging_target, random, mutate):
    """The database answers for the present, and Python for the past. They must agree."""
    target, sizes = unchanging_target, set()
    now = {"known_at_position": target.owner.position()}
    snapshots = target.owner.call("ListEntities").snapshots
    claims = [
        (snapshot.entity_type, name, snapshot.fields[name].value)
        for snapshot in snapshots
        if snapshot.entity_type in ("firm", "contact", "memo")
        for name in sorted(snapshot.fields)
    ]
    for _ in range(CASES):
        entity_type, name, value = random.choice(claims)
        operand = random.choice(value.list.values or [value])
        sound = pb.Filter(field=name, operator=random.choice(pb.Operator.values()[1:]))
        if sound.operator not in (pb.OPERATOR_EXISTS, pb.OPERATOR_MISSING):
            sound.values.append(operand)
        query = pb.Query(entity_type=entity_type, filters=[mutate.of_message(sound)])

        present = listed(target, query)

        query.as_of.MergeFrom(type(query.as_of)(**now))
        assert listed(target, query) == present, query
        sizes.add(None if present is None else len(present))
    assert {None, 0, 1} <= sizes


def listed(target, query):
    page = target.answer("ListEntities", target.request("ListEntities", query=query))
    return None if page is None else sorted(snapshot.entity_id for snapshot in page.snapshots)
