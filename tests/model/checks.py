"""Reads a real server through bare stubs, and compares what it says with the model."""

import grpc
from google.protobuf.message_factory import GetMessageClass

from neotoma.v1.graph_service_pb2 import DIRECTION_INCOMING, DIRECTION_OUTGOING
from neotoma.v1.history_service_pb2 import TimeRange
from tests.core import naive
from tests.core.views import view_of
from tests.model import queries, stories
from tests.model.space import Edge, Entity, plain_properties, time_us, type_of
from tests.server.raw import METHODS, refusal_of


class Checks:
    def __init__(self, raw, random, space="default"):
        self._raw, self._random, self._space = raw, random, space

    def call(self, name, request=None, metadata=None, **fields):
        method = METHODS[name]
        sent = GetMessageClass(method.input_type)(space=self._space, **fields)
        if request is not None:
            sent.MergeFrom(request)
        send = self._raw.channel.unary_unary(f"/{method.containing_service.full_name}/{name}")
        try:
            reply = send(sent.SerializeToString(), 60, metadata or self._raw.metadata)
        except grpc.RpcError as error:
            raise refusal_of(error) from None
        return GetMessageClass(method.output_type).FromString(reply)

    def pages(self, name, items, request=None, **fields):
        found, token = [], ""
        while True:
            page = self.call(name, request, page_token=token, **fields)
            found += getattr(page, items)
            if not (token := page.next_page_token):
                return found

    def snapshots(self, model, as_of=None):
        """Check a list of everything, and gets of a few. Return the snapshots by ID."""
        query = {"include_deleted": True, "as_of": as_of}
        listed = {s.entity_id: s for s in self.pages("ListEntities", "snapshots", query=query)}
        assert list(listed) == list(model.entities)
        for entity_id, snapshot in listed.items():
            _assert_same(snapshot, model.entities[entity_id], model)

        asked = self._random.sample(sorted(stories.KEYS), 2)
        present = [name for name in asked if model.survivor(name) in listed]
        batch = self.call("BatchGetEntities", entity_ids=asked, as_of=as_of)
        assert list(batch.missing_ids) == [name for name in asked if name not in present]
        assert list(batch.snapshots) == [listed[model.survivor(name)] for name in present]
        for entity_id in present[:1]:
            got = self.call("GetEntity", entity_id=entity_id, as_of=as_of).snapshot
            assert got == listed[model.survivor(entity_id)]
        return listed

    def query(self, model, as_of=None):
        request = queries.random_list(self._random, as_of)
        expected = queries.listed(model, request)
        found = self.pages("ListEntities", "snapshots", request, fields=["title"])
        assert [snapshot.entity_id for snapshot in found] == expected, request
        for snapshot in found:
            selected = model.entities[snapshot.entity_id].fields.keys() & {"title"}
            assert set(snapshot.fields) == selected
        assert self.call("CountEntities", query=request.query).count == len(expected), request

    def links(self, model, entity_id, as_of=None):
        survivor = model.survivor(entity_id)
        if survivor not in model.live:
            return
        size = self._random.choice([1, 3, 100])
        for direction, end in [(DIRECTION_OUTGOING, "from_id"), (DIRECTION_INCOMING, "to_id")]:
            found = self.pages(
                "ListLinks",
                "edges",
                entity_id=entity_id,
                direction=direction,
                page_size=size,
                as_of=as_of,
            )
            expected = [edge for edge in model.edges if getattr(edge, end) == survivor]
            assert sorted(map(_edge_of, found)) == expected

    def traversal(self, model, entity_id, as_of=None):
        start, max_depth = model.survivor(entity_id), self._random.randint(1, 3)
        if start not in model.live:
            return
        depths = {start: 0}
        for depth in range(1, max_depth + 1):
            ends = [{edge.from_id, edge.to_id} for edge in model.edges]
            depths = {new: depth for pair in ends if pair & depths.keys() for new in pair} | depths
        found = self.call(
            "Traverse", entity_id=entity_id, max_depth=max_depth, as_of=as_of
        ).entities
        assert sorted((one.entity_id, one.depth) for one in found) == sorted(depths.items())

    def timeline(self, model):
        assert self._timeline(page_size=4) == model.timeline
        times = [time_us(naive.plain(stories.value_of(time))) for time in stories.TIMES]
        start, end = sorted(self._random.sample(sorted(set(times)), 2))
        span = TimeRange()
        span.start.FromMicroseconds(start)
        span.end.FromMicroseconds(end)
        assert self._timeline(range=span, entity_types=[stories.PERSON], newest_first=True) == [
            (time, kind, entity_id, name)
            for time, kind, entity_id, name in reversed(model.timeline)
            if start <= time < end and type_of(entity_id) == stories.PERSON
        ]

    def identifiers(self, model):
        text = self._random.choice([name for name in stories.EMPLOYERS if isinstance(name, str)])
        found = self.pages("LookUpEntities", "snapshots", entity_type=stories.FIRM, identifier=text)
        assert [snapshot.entity_id for snapshot in found] == model.identified(stories.FIRM, text)
        sharing = {tuple(model.holding(stories.FIRM, domain)) for domain in stories.DOMAINS}
        groups = [tuple(group.entity_ids) for group in self.pages("ListDuplicates", "groups")]
        assert sorted(groups) == sorted(group for group in sharing if len(group) > 1)

    def _timeline(self, **fields):
        return [
            (
                time_us(naive.plain(entry.time)),
                entry.time.WhichOneof("kind"),
                entry.entity_id,
                entry.field,
            )
            for entry in self.pages("ListTimeline", "entries", **fields)
        ]


def _assert_same(snapshot, expected, model):
    assert not snapshot.next_page_token
    fields = view_of(snapshot, model.strategies(snapshot.entity_type))
    for name in fields.keys() | expected.fields.keys():
        assert fields.get(name) == expected.fields.get(name), (snapshot.entity_id, name)
    merged_ids, keys = list(snapshot.merged_ids), list(snapshot.keys)
    assert Entity(snapshot.entity_id, snapshot.deleted, merged_ids, keys, fields) == expected


def _edge_of(edge):
    ends = edge.from_entity_id, edge.kind, edge.to_entity_id
    properties = plain_properties(edge.properties)
    return Edge(*ends, edge.is_reference, edge.provenance.observation_id, properties)
