"""The adapters for agent frameworks, behind `neotoma.langgraph` and its like.

A framework expects a table whose rows it overwrites and deletes. `records` makes that of entities
and sources, through a `Client`'s public calls. `checkpoints` and `items` are LangGraph's two
tables, and `sessions` is the ordered list that both agent SDKs keep.

Each adapter is written once, blocking. Its async methods run that on a thread.
"""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the import of a framework, so that a missing one names the install command."""
    try:
        yield
    except ImportError as error:
        advice = f"Install the extra: pip install 'neotoma[{name}]'."
        raise type(error)(f"{error}. {advice}", name=error.name) from error
