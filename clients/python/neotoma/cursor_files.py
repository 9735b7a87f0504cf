"""A consumer's place in a stream, kept in a file that only one consumer may hold."""

import fcntl
import json
import os
import threading
from pathlib import Path

from neotoma.errors import NeotomaError

# Far more than a cursor and the largest scope take.
_MAX_BYTES = 1024 * 1024


class CursorFile:
    """Holds the file from now until `release`, or until the process ends, however it ends.

    The file names what it follows, since another stream's cursor would skip events silently.
    """

    def __init__(self, path: str | Path, follows: str) -> None:
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self._follows = follows
        self._saving = threading.Lock()
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Not the file itself, which each save replaces.
            self._holder = open(f"{self.path}.lock", "ab")  # noqa: SIM115
        except OSError as error:
            raise self._unusable(error) from None
        try:
            self.saved = self._hold_and_read()
        except BaseException:
            self.release()
            raise

    @property
    def how_to_start_again(self) -> str:
        return f"To start again, delete {self.path}, and say where to start (start=, or --from)."

    def save(self, cursor: str) -> None:
        """After any crash, the file holds this cursor or an earlier one, whole."""
        with self._saving:
            if self._holder.closed:  # It may be another consumer's by now.
                return
            try:
                with open(f"{self.path}.draft", "w", encoding="ascii") as draft:
                    draft.write(json.dumps({"follows": self._follows, "cursor": cursor}) + "\n")
                    draft.flush()
                    os.fsync(draft.fileno())
                os.replace(draft.name, self.path)
            except OSError as error:
                raise self._unusable(error) from None
            self.saved = cursor

    def release(self) -> None:
        with self._saving:
            self._holder.close()

    def _hold_and_read(self) -> str | None:
        try:
            fcntl.flock(self._holder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with self.path.open("rb") as file:
                content = json.loads(file.read(_MAX_BYTES))
        except BlockingIOError:
            message = (
                f"Another consumer is using the cursor file {self.path}. Stop it, or give each "
                "a file of its own (cursor_file=, or --cursor-file)."
            )
            raise NeotomaError("FAILED_PRECONDITION", "CURSOR_FILE_IN_USE", message) from None
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._unusable(error) from None
        except (ValueError, RecursionError):
            content = None
        match content:
            case {"follows": self._follows, "cursor": str(cursor)} if _is_plausible(cursor):
                return cursor
            case {"follows": str(other)} if other != self._follows:
                problem = f"follows {other[:200]}, not {self._follows[:200]}"
            case _:
                problem = "is damaged"
        message = f"The cursor file {problem}. {self.how_to_start_again}"
        raise NeotomaError("FAILED_PRECONDITION", "CURSOR_FILE", message)

    def _unusable(self, error: OSError) -> NeotomaError:
        message = f"Cannot use the cursor file {self.path}: {error.strerror}."
        return NeotomaError("FAILED_PRECONDITION", "CURSOR_FILE", message)


def _is_plausible(cursor: str) -> bool:
    """The server judges the rest. A word such as "now" must not pass for a cursor."""
    return cursor.isascii() and cursor.isprintable() and cursor not in ("", "now", "start")
