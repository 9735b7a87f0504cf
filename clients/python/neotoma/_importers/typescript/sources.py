"""The folder's source files, and the reasons that statements cite."""

import io
from collections.abc import Collection
from functools import partial
from hashlib import file_digest, sha256
from pathlib import Path
from typing import IO

from neotoma._importers.plan import Attachment
from neotoma._importers.typescript.folder import Folder
from neotoma.limits import MAX_NAME_BYTES, MAX_SOURCE_BYTES


class Sources:
    def __init__(self, folder: Folder, withheld: Collection[str]) -> None:
        """`withheld` are the old IDs of those that hold secrets."""
        self._ids: dict[str, str] = {}
        self.cited: dict[str, Attachment] = {}
        self.uncited: dict[str, Attachment] = {}
        # The names of those whose content is not in the folder, or is too large.
        self.missing: list[str] = []
        for source in folder.records("sources"):
            # A relationship's source is only a row.
            if source["id"] in withheld or str(source["storage_url"]).startswith("internal:"):
                continue
            name = _shortened(source["original_filename"] or source["id"])
            path = folder.source_file(source)
            if path is None or path.stat().st_size > MAX_SOURCE_BYTES:
                self.missing.append(name)
                continue
            with _opened(path) as file:
                source_id = self._ids[source["id"]] = file_digest(file, "sha256").hexdigest()
            media_type = _shortened(source["mime_type"] or "")
            self.uncited[source_id] = Attachment(name, partial(_opened, path), media_type)

    def cite(self, old_id: str | None) -> str:
        """The source's ID here, or nothing if it has no content."""
        source_id = self._ids.get(old_id or "", "")
        if source_id in self.uncited:
            self.cited[source_id] = self.uncited.pop(source_id)
        return source_id

    def cite_reason(self, reason: str) -> str:
        content = reason.encode(errors="replace")
        source_id = sha256(content).hexdigest()
        self.cited[source_id] = Attachment("reason.txt", partial(_in_memory, content))
        return source_id


def _opened(path: Path) -> io.BufferedReader:
    return path.open("rb")


def _in_memory(content: bytes) -> IO[bytes]:
    return io.BytesIO(content)


def _shortened(name: object) -> str:
    return str(name).encode()[:MAX_NAME_BYTES].decode(errors="ignore")
