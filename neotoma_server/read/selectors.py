"""Turns the names that people use for writers, origins and sources into a revert's selector."""

import re
from difflib import get_close_matches

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.observation_pb2 import Selector
from neotoma.v1.revert_service_pb2 import PlanRevertRequest
from neotoma.v1.write_pb2 import Writer
from neotoma_server.access.settings import Settings
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.names import EVERYTHING, check_name, is_source_id
from neotoma_server.core.records import lasting_key
from neotoma_server.core.reverts import source_hash
from neotoma_server.read.view import View
from neotoma_server.store import reverts

_KEY = re.compile("[0-9a-f]{64}")
_INSTANCE_ID = re.compile("[0-9a-f]{32}")
_SHORTEST_ORIGIN = 4
_MOST_CANDIDATES = 5


def selector_of(settings: Settings, view: View, request: PlanRevertRequest) -> Selector | None:
    """None if the request only lists observations and writes."""
    selector = Selector()
    for name in ("writer", "origin", "source"):
        if text := getattr(request, name):
            check_name(text, name)
    if request.origin:
        selector.origin = _origin(settings, view, request.origin)
    if request.writer:
        writer = _writer(settings, view, request.writer, selector.origin)
        selector.writer_key = lasting_key(writer)
        if not selector.writer_key:
            selector.writer_name, selector.origin = writer.name, writer.origin
    if is_source_id(request.source):
        selector.source_id = request.source
    elif request.source:
        selector.source_hash = source_hash(request.source)
    if request.accepted.HasField("start"):
        selector.since.CopyFrom(request.accepted.start)
    if request.accepted.HasField("end"):
        if request.ongoing:
            message = "An ongoing revert has no end. Give one or the other."
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
        selector.until.CopyFrom(request.accepted.end)
    if not selector.ListFields() and (request.observation_ids or request.write_ids):
        return None
    selector.entity_types.extend(sorted(set(request.entity_types)))
    return selector if selector.ListFields() else None


def _origin(settings: Settings, view: View, text: str) -> str:
    if peer := settings.peers.get((view.space, text)):
        return peer.peer_id
    known = {view.instance.instance_id, *reverts.origins(view.connection, view.space)}
    found = [known_id for known_id in known if known_id.startswith(text)]
    if len(found) == 1 and len(text) >= _SHORTEST_ORIGIN:
        return found[0]
    if _INSTANCE_ID.fullmatch(text):  # Its writes may have yet to arrive.
        return text
    message = f"{quoted(text)} is neither a peer's name nor the ID of one instance that wrote here."
    raise Refusal(reasons.ERROR_REASON_PEER_NOT_FOUND, message)


def _writer(settings: Settings, view: View, text: str, origin: str) -> Writer:
    """A name is only as good as who vouches for it, so this instance's own come first."""
    if _KEY.fullmatch(text):
        key = bytes.fromhex(text)
        return reverts.writer_with_key(view.connection, view.space, key) or Writer(public_key=key)
    agent = settings.agent_named(text, view.space)
    if agent and origin in ("", view.instance.instance_id):
        return Writer(public_key=[*agent.former_keys, agent.public_key][0])
    name, _, place = text.rpartition("@")
    # A guest without a key has no other exact name, whatever other guests call themselves.
    if _INSTANCE_ID.fullmatch(place) and origin in ("", place):
        keyless = Writer(name=name, origin=place)
        if reverts.has_written_without_key(view.connection, view.space, keyless):
            return keyless
    named = reverts.writers_named(view.connection, view.space, text)
    found = {
        lasting_key(writer).hex() or f"{writer.name}@{writer.origin}": writer
        for writer in named
        if origin in ("", writer.origin)
    }
    if len(found) == 1:
        return found.popitem()[1]
    if found:
        message = (
            f"{len(found)} writers are named {quoted(text)}. Add @ and its origin, or give one of: "
            f"{', '.join(sorted(found)[:_MOST_CANDIDATES])}."
        )
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
    if name and place:
        return _writer(settings, view, name, _origin(settings, view, place))
    names = [name for space, name in settings.agents if space in (view.space, EVERYTHING)]
    nearest = get_close_matches(text, names, n=1) if view.caller.is_admin else []
    hint = f"Did you mean {nearest[0]}?" if nearest else "`neotoma changes` shows who has written."
    message = f"No writer here is named {quoted(text)}. {hint}"
    raise Refusal(reasons.ERROR_REASON_AGENT_NOT_FOUND, message)
