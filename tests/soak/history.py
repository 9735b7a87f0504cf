"""What a soak's clients were told, and what the instances held at its end."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

# A write creates one `entry`, and sets its writer's two `tally` entities to its own name.
TALLIES = ("a", "b")
WRITE_SIZE = 1 + len(TALLIES)


class Logged(NamedTuple):
    position: int
    observation_id: str
    entity_type: str
    write: str


class Acknowledged(NamedTuple):
    instance: str
    observations: list[Logged]


@dataclass
class Subscriber:
    instance: str
    entity_types: tuple[str, ...]
    # Positions and observation IDs, over all its streams.
    received: list[tuple[int, str]] = field(default_factory=list)
    stream_count: int = 0


@dataclass
class Ending:
    log: list[Logged]
    # By key, the write that each entity shows.
    entries: dict[str, str]
    tallies: dict[str, str]
    digest: bytes
    damage: list


@dataclass
class History:
    subscribers: list[Subscriber]
    faults: Counter = field(default_factory=Counter)
    acknowledged: list[Acknowledged] = field(default_factory=list)
    # Writes that were not sent again after a failure, and writes whose first reply was lost.
    abandoned: list[str] = field(default_factory=list)
    replayed: list[str] = field(default_factory=list)
    # The tallies, as one list showed them in the midst of it all.
    glimpses: list[dict[str, str]] = field(default_factory=list)
    # The code and the reason of each failed call.
    failures: list[tuple[str, str]] = field(default_factory=list)
    # What the servers logged as faults of their own.
    server_errors: list[dict] = field(default_factory=list)
    endings: dict[str, Ending] = field(default_factory=dict)

    def summary(self):
        lines = [f"{count:7} × {kind}" for kind, count in sorted(self.faults.items())]
        counts = {
            "writes acknowledged": len(self.acknowledged),
            "of them as replays": len(self.replayed),
            "writes abandoned": len(self.abandoned),
            "calls failed": len(self.failures),
            "events received": sum(len(each.received) for each in self.subscribers),
            "streams opened": sum(each.stream_count for each in self.subscribers),
        }
        return "\n".join(lines + [f"{count:7} {what}" for what, count in counts.items()])
