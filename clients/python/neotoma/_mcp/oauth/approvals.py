"""The hosts that the owner has approved: for each, a key, and a small file that holds no secret.

Both are read at every use, so a key that is rotated or revoked ends its host's tokens at once.
"""

import asyncio
import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from pydantic import BaseModel, ValidationError

from neotoma import AsyncClient, Key, NeotomaError
from neotoma._client.output_files import PRIVATE, Output
from neotoma._mcp.local_server import LocalServer
from neotoma._protocol.errors import invalid
from neotoma._protocol.keys import KeyFileError, key_path

_CHECK_SECONDS = 2


class Approval(BaseModel):
    name: str
    public_key: str
    # The host's title, and where it has the browser sent back to.
    host: str
    client_id: str
    # In each of its tokens. A new one ends them all.
    serial: str
    # Only the refresh token that has this count works.
    refreshes: int = 0


class Approvals:
    """`client_for` gives a lasting client. The owner's is made anew: its key may change."""

    def __init__(
        self,
        data_dir: Path,
        client_for: Callable[[Key], AsyncClient],
        connect_owner: Callable[[], AsyncClient],
        local: LocalServer | None,
    ) -> None:
        self.folder = data_dir / "oauth"
        self._data_dir = data_dir
        self._client_for = client_for
        self._connect_owner = connect_owner
        self._local = local

    def named(self, name: str) -> Approval | None:
        with suppress(OSError, ValidationError):
            return Approval.model_validate_json((self.folder / f"{name}.json").read_bytes())
        return None

    def save(self, approval: Approval) -> None:
        with Output(self.folder / f"{approval.name}.json", True, PRIVATE) as output:
            output.begin()
            output.write(approval.model_dump_json().encode())
            output.commit()

    def end_tokens(self, name: str, serial: str) -> None:
        if (approval := self.named(name)) and approval.serial == serial:
            self.save(approval.model_copy(update={"serial": _new_serial()}))

    async def key_of(self, approval: Approval) -> Key | None:
        """None once it is rotated or revoked."""
        try:
            key = Key.load(key_path(self._data_dir, approval.name))
            if key.public_key.hex() != approval.public_key:
                return None
            await asyncio.wait_for(self._client_for(key).whoami(), _CHECK_SECONDS)
        except KeyFileError:
            return None
        except NeotomaError as error:
            if error.reason in ("KEY_REVOKED", "KEY_UNKNOWN"):
                return None
        except TimeoutError:
            pass
        # A host that is told 401 asks for a new approval, and an outage or a suspension should
        # not cost that. Nothing gets through meanwhile, since the server judges every call.
        return key

    def free_name(self, title: str) -> str:
        stem = "-".join(re.findall("[a-z0-9]+", title.lower()))[:40] or "host"
        names = chain([stem], (f"{stem}-{number}" for number in count(2)))
        return next(name for name in names if not key_path(self._data_dir, name).exists())

    async def approve(
        self, name: str, grants: Sequence[str], host: str, client_id: str
    ) -> Approval:
        """A host that is approved again may keep its name. No other key is ever handed out."""
        if self._local:
            await asyncio.to_thread(self._local.ensure_running)
        try:
            path, earlier = key_path(self._data_dir, name), self.named(name)
            if not path.exists():
                key = await self._new_key(name, path, grants)
            elif earlier and earlier.host == host and (kept := await self.key_of(earlier)):
                key = await self._regranted(name, kept, grants)
            else:
                raise invalid("", f"The name {name} is taken. Choose another.")
        except KeyFileError as error:
            raise invalid("", str(error), "KEY_FILE") from None
        public_key, serial = key.public_key.hex(), _new_serial()
        approval = Approval(
            name=name, public_key=public_key, host=host, client_id=client_id, serial=serial
        )
        self.save(approval)
        return approval

    async def _new_key(self, name: str, path: Path, grants: Sequence[str]) -> Key:
        key = Key.generate()
        async with self._connect_owner() as owner:
            await owner.whoami()  # Fail before there is a file to clean up.
            key.save(path)
            try:
                await owner.register_key(name, key.public_key, grants)
            except NeotomaError as error:
                if error.code not in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):  # It may be registered.
                    path.unlink()
                raise
        return key

    async def _regranted(self, name: str, key: Key, grants: Sequence[str]) -> Key:
        held = set((await self._client_for(key).whoami()).grants)
        if held != set(grants):
            added, removed = sorted(set(grants) - held), sorted(held - set(grants))
            async with self._connect_owner() as owner:
                await owner.update_grants(name, add=added, remove=removed)
        return key


def _new_serial() -> str:
    return secrets.token_urlsafe(12)
