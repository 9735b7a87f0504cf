"""Remembers which instance answers at each address: trust on first use, one file an address."""

import contextlib
import os
import tempfile
from pathlib import Path
from urllib.parse import quote


def pin_path(data_dir: Path, address: str) -> Path:
    return data_dir / "pins" / quote(address, safe="")


def read_pin(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        return path.read_text("ascii", errors="replace").strip() or None
    return None


def write_pin(path: Path, instance_id: str) -> None:
    """Another process sees the old pin or the new one, never half of one."""
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(instance_id + "\n")
    os.replace(draft.name, path)
