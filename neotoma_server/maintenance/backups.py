"""`neotoma-server backup` and `restore`.

A backup is a data folder with a list of checksums. Both ways, the work is done in a draft folder
under another name. A backup is then renamed, so one that exists is whole. A restore is verified in
its draft; only then do files change places, and those that were in the way are kept.
"""

import filecmp
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from neotoma._protocol.keys import Key, sync_folder
from neotoma_server.core.errors import StartupError
from neotoma_server.data_folder import DATABASE, INSTANCE_KEY, RESTORING, alone_in, sharing
from neotoma_server.instance import Instance
from neotoma_server.maintenance.instances import check_exists, in_plain_words, opened
from neotoma_server.maintenance.progress import progress
from neotoma_server.proofs.verification import verify
from neotoma_server.store import log, settings, sqlite

# In the format of sha256sum.
CHECKSUMS = "SHA256SUMS"
KEY_FOLDERS = ("keys", "tls")

_DRAFT_PREFIX = ".restoring-"
_DATABASE_FILES = (DATABASE, f"{DATABASE}-wal", f"{DATABASE}-shm", f"{DATABASE}-journal")
_NAMES = [re.escape(DATABASE), re.escape(INSTANCE_KEY), *(f"{f}/[^/\0]+" for f in KEY_FOLDERS)]
_CHECKSUM_LINE = re.compile(rf"([0-9a-f]{{64}})  ({'|'.join(_NAMES)})")


def back_up(data_dir: Path, to: Path) -> None:
    """It only reads, and migrates nothing, so a new version can back up before it upgrades."""
    check_exists(data_dir, None, "and Postgres is backed up with pg_dump")
    with sharing(data_dir), in_plain_words():
        if os.path.lexists(to):
            raise StartupError(f"{to} exists already. Name a new folder for each backup.")
        to.parent.mkdir(parents=True, exist_ok=True)
        with _draft_folder(to.parent, f".{to.name}.partial-") as draft:
            _copy_database(data_dir / DATABASE, draft / DATABASE)
            # After the database, so that a key that it knows has been saved by now.
            keys = [INSTANCE_KEY, *_key_files(data_dir)]
            for name in keys:
                _copy_privately(data_dir / name, draft / name)
            _check_key(draft, data_dir)
            lines = [f"{checksum(draft / name)}  {name}\n" for name in (DATABASE, *keys)]
            (draft / CHECKSUMS).touch(mode=0o600)
            (draft / CHECKSUMS).write_text("".join(lines), "utf-8")
            sync_tree(draft)
            draft.rename(to)
        sync_folder(to.parent)
    print(f"Backed up {data_dir} to {to}. It holds private keys, so keep it private.")


def _key_files(data_dir: Path) -> list[str]:
    paths = (path for folder in KEY_FOLDERS for path in sorted(data_dir.glob(f"{folder}/*")))
    return [f"{path.parent.name}/{path.name}" for path in paths if path.is_file()]


def _copy_database(source: Path, target: Path) -> None:
    target.touch(mode=0o600)
    with progress("Backing up", source.stat().st_size) as on_progress:
        sqlite.copy_file(source, target, lambda: on_progress(target.stat().st_size))


def _check_key(draft: Path, data_dir: Path) -> None:
    if sqlite.instance_key_in(draft / DATABASE) != Key.load(data_dir / INSTANCE_KEY).public_key:
        raise StartupError(
            f"{data_dir / INSTANCE_KEY} is not the database's key, so a backup would be of no use."
        )


def restore(backup: Path, data_dir: Path, may_replace: bool) -> None:
    with in_plain_words():
        checksums = _read_checksums(backup)
        if backup.resolve() == data_dir.resolve():
            raise StartupError("The backup is the data folder itself. Name another in --data-dir.")
        with alone_in(data_dir, "Stop it, then restore."):
            present = [
                name for name in (DATABASE, *checksums) if _is_in_way(name, backup, data_dir)
            ]
            if present and not may_replace:
                raise StartupError(
                    f"{data_dir} has its own {present[0]}. Pass --replace to set aside what is "
                    "there, or name another folder in --data-dir."
                )
            for left_over in data_dir.glob(f"{_DRAFT_PREFIX}*"):
                shutil.rmtree(left_over)
            with _draft_folder(data_dir, _DRAFT_PREFIX) as draft:
                sizes = _copy_and_check(backup, checksums, draft)
                aside = _put_in_place(draft, list(checksums), data_dir)
    for space, size in sizes.items():
        print(f"Restored and verified the space {space}: {size:,} observations.")
    if aside:
        print(f"What was there is now in {aside}. Delete that once you are sure.")


def _read_checksums(backup: Path) -> dict[str, str]:
    """By file."""
    if not (backup / CHECKSUMS).is_file():
        raise StartupError(f"{backup} is not a folder that backup made: it has no {CHECKSUMS}.")
    lines = (backup / CHECKSUMS).read_text("utf-8-sig", errors="replace").splitlines()
    matches = [_CHECKSUM_LINE.fullmatch(line) for line in lines if line.strip()]
    checksums = {match[2]: match[1] for match in matches if match}
    if not all(matches) or not {DATABASE, INSTANCE_KEY} <= checksums.keys():
        raise StartupError(f"{backup / CHECKSUMS} is damaged. Nothing was restored.")
    return checksums


def _is_in_way(name: str, source: Path, data_dir: Path) -> bool:
    there = data_dir / name
    if name in _DATABASE_FILES or not there.exists():
        return there.exists()
    return not filecmp.cmp(source / name, there, shallow=False)


def _copy_and_check(backup: Path, checksums: dict[str, str], draft: Path) -> dict[str, int]:
    """Returns the size of each space's log."""
    for name, expected in checksums.items():
        _copy_privately(backup / name, draft / name)
        if checksum(draft / name) != expected:
            raise StartupError(f"{backup / name} has changed since. Nothing was restored.")
    with opened(draft, None) as instance:
        with instance.database.reading() as connection:
            sizes = {s: log.read_head(connection, s).position for s in settings.spaces(connection)}
        for space, size in sizes.items():
            _verify(instance, space, size)
        sqlite.gather_in_main_file(instance.database)  # Only that one is moved.
    sync_tree(draft)
    return sizes


def _verify(instance: Instance, space: str, size: int) -> None:
    with progress(f"Verifying {space}", 2 * size) as on_progress:
        for step in verify(instance, space):
            on_progress(step.observations_checked + step.observations_replayed)
    if step.HasField("damage"):
        damage = step.damage
        where = damage.position and f"position {damage.position}"
        raise StartupError(
            f"The space {space} was damaged when it was backed up, at "
            f"{where or damage.source_id or damage.entity_id or 'its derived state'}. "
            f"{damage.message} Nothing was restored. If there is no better backup, copy this "
            "one's files into an empty data folder by hand."
        )


def _put_in_place(draft: Path, names: list[str], data_dir: Path) -> Path | None:
    """Returns the folder of what was in the way."""
    in_way = [
        n for n in dict.fromkeys([*_DATABASE_FILES, *names]) if _is_in_way(n, draft, data_dir)
    ]
    (data_dir / RESTORING).touch()
    sync_folder(data_dir)
    aside = None
    if in_way:
        prefix = f"replaced-{datetime.now(UTC):%Y%m%d-%H%M%S}-"
        aside = Path(tempfile.mkdtemp(prefix=prefix, dir=data_dir))
        _move(in_way, data_dir, aside)
        # With its key, which the backup may share, it is a data folder again.
        if INSTANCE_KEY not in in_way and (data_dir / INSTANCE_KEY).exists():
            _copy_privately(data_dir / INSTANCE_KEY, aside / INSTANCE_KEY)
        sync_tree(aside)
    _move(names, draft, data_dir)
    (data_dir / RESTORING).unlink()
    sync_folder(data_dir)
    return aside


def _move(names: list[str], source: Path, target: Path) -> None:
    for name in names:
        (target / name).parent.mkdir(mode=0o700, exist_ok=True)
        shutil.move(source / name, target / name)
        sync_folder((target / name).parent)


@contextmanager
def _draft_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """A private folder, which is removed unless it has been renamed."""
    draft = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _copy_privately(source: Path, target: Path) -> None:
    target.parent.mkdir(mode=0o700, exist_ok=True)
    target.touch(mode=0o600)
    shutil.copyfile(source, target)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync_tree(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        sync_folder(path)  # It does the same for a file.
