"""`neotoma-server backup`.

A backup is a data folder with a list of checksums. It is made under another name and then
renamed, so one that exists is whole.
"""

import hashlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from neotoma.keys import Key, sync_folder
from neotoma_server.core.errors import StartupError
from neotoma_server.data_folder import DATABASE, INSTANCE_KEY, sharing
from neotoma_server.maintenance.existing import check_exists, in_plain_words
from neotoma_server.maintenance.progress import progress

# In the format of sha256sum.
CHECKSUMS = "SHA256SUMS"
KEY_FOLDERS = ("keys", "tls")

_BUSY_TIMEOUT_SECONDS = 30
_STEPS_PER_REPORT = 20_000


def back_up(data_dir: Path, to: Path) -> None:
    """It only reads, and migrates nothing, so a new version can back up before it upgrades."""
    check_exists(data_dir, None, "and Postgres is backed up with pg_dump")
    with sharing(data_dir), in_plain_words():
        if os.path.lexists(to):
            raise StartupError(f"{to} exists already. Name a new folder for each backup.")
        to.parent.mkdir(parents=True, exist_ok=True)
        with draft_folder(to.parent, f".{to.name}.partial-") as draft:
            _copy_database(data_dir / DATABASE, draft / DATABASE)
            # After the database, so that a key that it knows has been saved by now.
            keys = [INSTANCE_KEY, *_key_files(data_dir)]
            for name in keys:
                copy_privately(data_dir / name, draft / name)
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
    """VACUUM INTO reads one moment, and leaves behind the free pages, where erased rows linger."""
    target.touch(mode=0o600)
    with (
        closing(sqlite3.connect(source, timeout=_BUSY_TIMEOUT_SECONDS)) as database,
        progress("Backing up", source.stat().st_size) as on_progress,
    ):
        database.set_progress_handler(lambda: on_progress(target.stat().st_size), _STEPS_PER_REPORT)
        database.execute("VACUUM INTO ?", [str(target.absolute())])


def _check_key(draft: Path, data_dir: Path) -> None:
    with closing(sqlite3.connect(draft / DATABASE)) as database:
        recorded = database.execute("SELECT public_key FROM instance").fetchone()
    if recorded != (Key.load(data_dir / INSTANCE_KEY).public_key,):
        raise StartupError(
            f"{data_dir / INSTANCE_KEY} is not the database's key, so a backup would be of no use."
        )


@contextmanager
def draft_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """A private folder, which is removed unless it has been renamed."""
    draft = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def copy_privately(source: Path, target: Path) -> None:
    target.parent.mkdir(mode=0o700, exist_ok=True)
    target.touch(mode=0o600)
    shutil.copyfile(source, target)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync_tree(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        sync_folder(path)  # It does the same for a file.
