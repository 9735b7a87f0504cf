"""How a module offers its commands: by name, under the headings of `neotoma --help`."""

from collections.abc import Callable, Mapping
from enum import Enum
from typing import NamedTuple


class Section(Enum):
    WRITE = "Write"
    READ = "Read"
    SIGNALS = "Signals and messages"
    MCP = "MCP hosts"
    HISTORY = "Look back"
    REVISE = "Put right"
    SCHEMAS = "Schemas and sources"
    PROOFS = "Prove and take away"
    PEERS = "Peers"
    ACCESS = "Instance and access"


# It takes an `Invocation`, and then its own options. Its docstring is its help.
Command = Callable[..., None]


class Group(NamedTuple):
    description: str
    commands: Mapping[str, Command]


Commands = Mapping[Section, Mapping[str, Command | Group]]
