"""What this instance remembers of each peer, beside its definition."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, exists, func, insert, select, update

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.peer_pb2 import PeerStatus
from neotoma.v1.replication_service_pb2 import Resume, Standing
from neotoma_server.core.errors import Refusal
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.tables import (
    observations,
    peer_links,
    peer_progress,
    sources,
    wanted_sources,
    writes,
)

_PROGRESS = select(*peer_progress.c["echo_floor", "resume", "findings"]).where(
    peer_progress.c.space == bindparam("space"), peer_progress.c.peer_id == bindparam("peer_id")
)
_NEXT = writes.alias()
_END_OF_WRITE = select(observations.c.chain, writes.c.recorded_at_us).where(
    observations.c.space == bindparam("space"),
    observations.c.position == bindparam("position"),
    writes.c.space == observations.c.space,
    writes.c.position == observations.c.write_position,
    exists().where(_NEXT.c.space == writes.c.space, _NEXT.c.position == bindparam("next")),
)


class Progress(NamedTuple):
    """How far the peer's log has been taken in. It changes only under the lock on the head."""

    # What came from the peer up to this position may have been lost there since.
    echo_floor: int
    resume: Resume
    # The parts of the status that receiving finds out.
    findings: PeerStatus

    def row(self, space: str, peer_id: str) -> tuple[object, ...]:
        encoded = self.resume.SerializeToString(), self.findings.SerializeToString()
        return space, peer_id, self.echo_floor, *encoded


class Contact(NamedTuple):
    """The latest news of a link."""

    status: PeerStatus
    theirs: Standing
    # It says nothing of the present after this.
    until_us: int = 0
    # The process whose lease runs until then.
    holder: str = ""


def add(connection: Connection, space: str, peer_id: str, position: int) -> None:
    remove(connection, space, peer_id)  # A long batch may have outlasted the peer's last removal.
    row = Progress(position, Resume(), PeerStatus()).row(space, peer_id)
    connection.execute(insert(peer_progress).values(row))
    for is_dialled in (False, True):
        connection.execute(insert(peer_links).values((space, peer_id, is_dialled, 0, "", b"", b"")))


def remove(connection: Connection, space: str, peer_id: str) -> None:
    for table in (peer_progress, peer_links, wanted_sources):
        connection.execute(delete(table).filter_by(space=space, peer_id=peer_id))


def queue_progress(changes: RowChanges, space: str, peer_id: str, progress: Progress) -> None:
    changes.upserts[peer_progress].append(progress.row(space, peer_id))


def progress(connection: Connection, space: str, peer_id: str) -> Progress:
    row = connection.execute(_PROGRESS, {"space": space, "peer_id": peer_id}).first()
    if row is None:
        raise Refusal(reasons.ERROR_REASON_PEER_NOT_FOUND, "The peer has just been removed.")
    return Progress(row[0], Resume.FromString(row[1]), PeerStatus.FromString(row[2]))


def end_of_write(connection: Connection, space: str, position: int) -> tuple[bytes, int] | None:
    """The chain and the time of arrival, if a write ends at the position and another follows."""
    parameters = {"space": space, "position": position, "next": position + 1}
    row = connection.execute(_END_OF_WRITE, parameters).first()
    return (row.chain, row.recorded_at_us) if row else None


def contact(connection: Connection, space: str, peer_id: str, is_dialled: bool) -> Contact:
    query = select(peer_links).filter_by(space=space, peer_id=peer_id, is_dialled=is_dialled)
    row = connection.execute(query).first()
    if row is None:
        return Contact(PeerStatus(), Standing())
    status, theirs = PeerStatus.FromString(row.status), Standing.FromString(row.theirs)
    return Contact(status, theirs, row.until_us, row.holder)


def note_contact(
    connection: Connection, space: str, peer_id: str, is_dialled: bool, news: Contact, now_us: int
) -> bool:
    """False, and nothing is noted, if another holder's lease on the link is still running."""
    is_free = (peer_links.c.holder == news.holder) | (peer_links.c.until_us < now_us)
    changed = connection.execute(
        update(peer_links)
        .filter_by(space=space, peer_id=peer_id, is_dialled=is_dialled)
        .where(is_free)
        .values(
            holder=news.holder,
            until_us=news.until_us,
            status=news.status.SerializeToString(),
            theirs=news.theirs.SerializeToString(),
        )
    )
    return changed.rowcount > 0


_IS_STILL_MISSING = ~exists().where(
    sources.c.space == wanted_sources.c.space, sources.c.source_id == wanted_sources.c.source_id
)
_WANTED = select(wanted_sources.c.source_id).where(_IS_STILL_MISSING)


def queue_wanted(changes: RowChanges, space: str, peer_id: str, source_id: str) -> None:
    changes.inserts[wanted_sources].append((space, source_id, peer_id))


def wanted_after(
    connection: Connection, space: str, peer_id: str, after: str, limit: int
) -> list[str]:
    source_id = wanted_sources.c.source_id
    query = _WANTED.filter_by(space=space, peer_id=peer_id).where(source_id > after)
    return list(connection.scalars(query.order_by(source_id).limit(limit)))


def wanted_among(
    connection: Connection, space: str, peer_id: str, source_ids: Collection[str]
) -> set[str]:
    query = _WANTED.filter_by(space=space, peer_id=peer_id)
    return set(connection.scalars(query.where(wanted_sources.c.source_id.in_(source_ids))))


def wanted_count(connection: Connection, space: str, peer_id: str) -> int:
    query = _WANTED.filter_by(space=space, peer_id=peer_id).with_only_columns(func.count())
    return int(connection.execute(query.select_from(wanted_sources)).scalar_one())


def no_longer_wanted(connection: Connection, space: str, source_id: str) -> None:
    connection.execute(delete(wanted_sources).filter_by(space=space, source_id=source_id))
