"""What a suite gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal


@dataclass(frozen=True)
class Target:
    side: Literal["at least", "at most"]
    bound: float


@dataclass(frozen=True)
class Row:
    """One figure per round for the subject and, if it has one, for its baseline."""

    work: str
    unit: str
    subject: Sequence[float]
    baseline: Sequence[float] = ()
    target: Target | None = None

    @property
    def scores(self) -> Sequence[float]:
        """What the target is about: each round's ratio, or with no baseline the figure itself."""
        if not self.baseline:
            return self.subject
        return [ours / theirs for ours, theirs in zip(self.subject, self.baseline, strict=True)]

    @property
    def meets_target(self) -> bool | None:
        if self.target is None:
            return None
        if self.target.side == "at least":
            return median(self.scores) >= self.target.bound
        return median(self.scores) <= self.target.bound


@dataclass(frozen=True)
class Table:
    title: str
    rows: Sequence[Row]
    subject_name: str = "Neotoma"
    baseline_name: str | None = None
