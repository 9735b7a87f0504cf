"""What an importer hands to the loader, and what it gets back.

Other systems' names for types and links go into a plan by way of `type_name` and `link_kind`.
"""

import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from hashlib import sha256
from typing import IO, Any, Protocol

from neotoma import Draft, Fault
from neotoma.v1.observation_pb2 import Observation

# A place in the file, such as "row 12", and what it says or what is wrong with it.
Item = tuple[str, Observation | list[Fault]]

_TYPE = re.compile(r"[a-z][a-z0-9_]{0,63}")
_LINK_KIND = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,63}")
# Here these are agents' mail, with rules of their own.
_RESERVED_TYPES = ("message", "participant")


@dataclass(frozen=True, slots=True)
class Attachment:
    """Content to keep as a source."""

    name: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    media_type: str | None = None


def fault_at(place: str, fault: Fault) -> Fault:
    """Restate a fault in an observation, such as at "fields.due", as one in the file."""
    part = fault.field.removeprefix("fields.")
    return Fault(f"{place}, {part}" if part else place, fault.description, fault.reason)


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    name: str
    # Read once. An entity's first facts come before whatever names it by ID.
    items: Iterable[Item]
    # Schema patches that the observations are to meet.
    patches: Sequence[Draft] = ()
    # By source ID. Each is stored if an observation that cites it is.
    cited: Mapping[str, Attachment] = field(default_factory=dict)
    # By source ID. These are stored in any case.
    uncited: Mapping[str, Attachment] = field(default_factory=dict)
    locate: Callable[[str, Fault], Fault] = fault_at
    # Given this, bad items do not stop the others, and it is told their places.
    set_aside: "SetAside | None" = None
    # Whether what the log has under another source's name is still to be stored.
    by_source: bool = True
    # For what an earlier release imported: how a logged observation would be read now, and how
    # items' entities were named then. See `backlog`.
    reread: Callable[[Observation], Observation] = lambda logged: logged
    former_names: Callable[[], Iterable[tuple[str, Observation]]] = tuple


class SetAside(Protocol):
    def __call__(self, places: Container[str], *, dry_run: bool) -> None: ...


@dataclass(frozen=True, slots=True)
class Difference:
    """A value that the old system showed otherwise."""

    entity_id: str
    key: str
    field: str
    before: Any
    after: Any


@dataclass(slots=True)
class ImportReport:
    rows: int = 0
    observations_added: int = 0
    already_imported: int = 0
    left_out_as_erased: int = 0
    rows_set_aside: int = 0
    # The first few of those rows' faults.
    problems: list[str] = field(default_factory=list)
    # A line for a shell, which imports them once they are mended.
    set_aside_command: str | None = None
    # Those that give one entity different values, under one source.
    rows_disagreeing: int = 0
    # A dry run cannot tell.
    entities_created: int | None = 0
    position: int | None = None
    source_id: str | None = None
    # The IDs of those that were erased, or that hold what was. Nothing cites them.
    sources_left_out: list[str] = field(default_factory=list)
    fields: list[str] = field(default_factory=list)
    # In the form that `schema define --file` reads.
    proposed_schema: dict[str, Any] | None = None
    differences: list[Difference] = field(default_factory=list)
    # What was assumed or left out.
    notes: list[str] = field(default_factory=list)
    # A line for a shell. None if nothing was written.
    revert_command: str | None = None

    def set_source(self, source_id: str | None) -> None:
        """Names the file, if it is cited by what was added."""
        if self.observations_added and source_id not in self.sources_left_out:
            self.source_id = source_id


# `loader.load`, with its client and options given.
Load = Callable[[Plan], ImportReport]


def type_name(name: str) -> str:
    fitted = name if _TYPE.fullmatch(name) else _fitted(name, "type")
    return f"imported_{fitted}" if fitted in _RESERVED_TYPES else fitted


def link_kind(name: str) -> str:
    return name if _LINK_KIND.fullmatch(name) else _fitted(name, "link")


def _fitted(name: str, prefix: str) -> str:
    """Where more than case, accents and spacing would be lost, a hash keeps names apart."""
    letters = unicodedata.normalize("NFKD", name).casefold()
    spelled = re.sub(r"[\s/-]+", "_", re.sub("[\u0300-\u036f]", "", letters).strip())
    if _TYPE.fullmatch(spelled):
        return spelled
    words = "_".join(re.findall("[a-z0-9]+", spelled))[:48]
    digest = sha256(spelled.encode(errors="replace")).hexdigest()[:8]
    return "_".join(filter(None, ("" if words[:1].isalpha() else prefix, words, digest)))
