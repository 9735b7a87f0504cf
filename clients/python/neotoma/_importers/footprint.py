"""What an import wrote, and the command that reverts exactly that.

A revert selects by writer, source and a window of time. The window runs from the import's first
receipt to its last. If the same key wrote something between two batches that would be selected
too, the window is cut there, and each part gets a command of its own.
"""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from neotoma import Client, NeotomaError
from neotoma._client.writes import log_entries
from neotoma._protocol.limits import MAX_PAGE_SIZE
from neotoma.v1.history_service_pb2 import ListObservationsRequest, LogEntry
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_pb2 import Receipt
from neotoma.v1.write_service_pb2 import WriteResponse

_TICK = timedelta(microseconds=1)


@dataclass(frozen=True, slots=True)
class _Write:
    positions: range
    accepted_at: datetime


class Footprint:
    def __init__(self, client: Client, writer_name: str) -> None:
        self._client = client
        self._writer_name = writer_name
        self._writes: list[_Write] = []
        self._source_ids: set[str] = set()
        self._source_names: set[str] = set()

    def add(self, observations: Sequence[Observation], reply: WriteResponse) -> None:
        accepted_at = Receipt.FromString(reply.receipt.receipt).accepted_at.ToDatetime(UTC)
        end = reply.position + 1
        self._writes.append(_Write(range(end - len(observations), end), accepted_at))
        if len(self._source_ids) < 2:
            self._source_ids.update(each.source.source_id for each in observations)
        if len(self._source_names) < 2:
            self._source_names.update(each.source.name for each in observations)

    def revert_command(self, shared_options: Sequence[str]) -> str | None:
        """`shared_options` say which server and space are meant."""
        selector = ["--writer", self._writer_name]
        if self._source:
            selector += ["--source", self._source]
        commands = (
            ["neotoma", "revert", *selector, *_window(since, until), *shared_options]
            for since, until in self._windows()
        )
        return " && ".join(map(shlex.join, commands)) or None

    @property
    def _source(self) -> str:
        """What everything cites, if there is such a thing."""
        for cited in (self._source_ids, self._source_names):
            if len(cited) == 1 and "" not in cited:
                return next(iter(cited))
        return ""

    def _windows(self) -> Iterator[tuple[datetime, datetime]]:
        if not self._writes:
            return
        since = self._writes[0].accepted_at
        for before, after in pairwise(self._writes):
            if not self._is_clear_between(before, after):
                yield since, before.accepted_at + _TICK
                since = after.accepted_at
        yield since, self._writes[-1].accepted_at + _TICK

    def _is_clear_between(self, before: _Write, after: _Write) -> bool:
        unseen = after.positions.start - before.positions.stop
        for entry in self._entries_between(before, after) if unseen else ():
            cited = entry.observation.source
            is_own = entry.provenance.writer.name == self._writer_name
            if is_own and self._source in ("", cited.name, cited.source_id):
                return False
            unseen -= 1
        # What this key may not read could be its own, but would hardly cite the same source.
        return not unseen or bool(self._source)

    def _entries_between(self, before: _Write, after: _Write) -> Iterator[LogEntry]:
        session = self._client.session
        request = ListObservationsRequest(space=session.space, page_size=MAX_PAGE_SIZE)
        request.recorded.start.FromDatetime(before.accepted_at + _TICK)
        request.recorded.end.FromDatetime(after.accepted_at)
        try:
            yield from self._client._run_paged(log_entries(session, request))
        except NeotomaError as error:
            if error.reason != "NOT_GRANTED":
                raise


def _window(since: datetime, until: datetime) -> list[str]:
    spelling = "%Y-%m-%dT%H:%M:%S.%fZ"
    return ["--since", since.strftime(spelling), "--until", until.strftime(spelling)]
