"""A schema change reaches every existing entity at one moment, or none of them."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import count

import pytest

from neotoma import facts, schema_patch
from tests.server.raw import Raw
from tests.server.spaces import new_space

PEOPLE = 3000
# More than could slip in ahead of a change that then held up every space.
WRITES_ELSEWHERE = 10
CHANGE = {
    "level": {"strategy": "highest_priority", "indexed": True},
    "employer": {"type": "reference", "reference_type": "firm"},
    "born": "date",
}


class Staff:
    def __init__(self, server):
        self.owner = server.client()
        self.firm_id = self.owner.store("firm", {}, key="mill").entity_id
        fields = {"level": "high", "employer": "mill", "born": date(1980, 1, 2)}
        for first in range(0, PEOPLE, 500):
            keys = [str(number) for number in range(first, first + 500)]
            self.owner.write(
                [facts("person", fields, key=key, priority=1) for key in keys]
                + [facts("person", {"level": "low"}, key=key) for key in keys]
            )
        self.ids = [found.entity_id for found in self.owner.list("person", page_size=1000)]

    def shares_changed(self, raw):
        """What each kind of read shows, in one call each: 0 for all old, 1 for all new."""
        sample = self.owner.get_many(self.ids[:: PEOPLE // 10]).values()
        yield sum(snapshot.fields["level"] == "high" for snapshot in sample) / 10
        yield self.owner.count("person", where=[("level", "=", "high")]) / PEOPLE
        yield len(raw.call("ListTimeline", page_size=10).entries) / 10
        yield len(raw.call("ListLinks", entity_id=self.firm_id, page_size=10).edges) / 10

    def assert_whole(self, is_changed):
        levels = [found.fields["level"] for found in self.owner.list("person", page_size=1000)]
        assert levels == ["high" if is_changed else "low"] * PEOPLE
        assert self.owner.count("person", where=[("level", "=", "high")]) == PEOPLE * is_changed
        assert len(list(self.owner.timeline(page_size=1000))) == PEOPLE * is_changed
        assert len(list(self.owner.links(self.firm_id, page_size=1000))) == PEOPLE * is_changed


@pytest.fixture
def raw(server):
    caller = Raw(server)
    with caller.channel:
        yield caller


@pytest.mark.slow
def test_a_change_is_all_or_nothing_and_holds_up_no_other_space(server, raw):
    staff, numbers = Staff(server), count()
    # Sent bare, since the client would send it again after the crash.
    change = raw.request([schema_patch("person", CHANGE).observation])
    with new_space(server, "elsewhere") as elsewhere, ThreadPoolExecutor(1) as pool:

        def write_elsewhere():
            for _ in range(WRITES_ELSEWHERE):
                elsewhere.store("note", {}, key=str(next(numbers)))

        write_elsewhere()
        changing = pool.submit(raw.call, "Write", change)
        write_elsewhere()
        server.kill()
        assert changing.exception() is not None
        server.start()
        staff.assert_whole(is_changed=bool(list(staff.owner.changes(kinds=["schema"]))))
        assert elsewhere.count("note") == 2 * WRITES_ELSEWHERE

        changing, seen = pool.submit(staff.owner.define_schema, "person", CHANGE), []
        while not changing.done():
            seen += staff.shares_changed(raw)
        changing.result()
    seen += staff.shares_changed(raw)
    assert set(seen) == {0, 1}
    assert seen == sorted(seen)
    staff.assert_whole(is_changed=True)
