"""LangGraph's checkpointer and store. They need the extra `langgraph`."""

from neotoma._frameworks import extra

with extra("langgraph"):
    from neotoma._frameworks.checkpoints import NeotomaSaver
    from neotoma._frameworks.items import NeotomaStore

__all__ = ["NeotomaSaver", "NeotomaStore"]
