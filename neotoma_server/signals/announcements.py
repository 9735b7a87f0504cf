"""How server processes tell each other that a log has grown.

An announcement only wakes a reader. Losing one costs a little time, never an event.
"""

import os

THIS_PROCESS = os.urandom(8).hex()


def announcement_of(space: str) -> str:
    return f"{THIS_PROCESS} {space}"


def space_written_elsewhere(announcement: str) -> str | None:
    """None for this process's own writes, which reach its feeds directly."""
    process, _, space = announcement.partition(" ")
    return None if process == THIS_PROCESS else space
