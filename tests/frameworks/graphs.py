"""Graphs for the tests. As a program, it runs one that stops half way, to be killed there."""

import operator
import sys
import time
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph

from neotoma import Client
from neotoma.langgraph import NeotomaSaver


class State(TypedDict, total=False):
    done: Annotated[list[str], operator.add]
    file: bytes


def thread(name):
    return {"configurable": {"thread_id": name}}


def chain(saver, *nodes, state=State):
    graph = StateGraph(state).add_sequence([(f"n{n}", node) for n, node in enumerate(nodes)])
    return graph.add_edge(START, "n0").compile(checkpointer=saver)


def saying(word):
    return lambda state: {"done": [word]}


def forked(saver, on_node):
    """`fetch`, then `quick` beside `slow`, then `report`."""

    def node(name):
        def run(state):
            on_node(name)
            return {"done": [name]}

        return run

    graph = StateGraph(State)
    for name in ("fetch", "quick", "slow", "report"):
        graph.add_node(name, node(name))
    graph.add_edge(START, "fetch").add_edge("fetch", "quick").add_edge("fetch", "slow")
    return graph.add_edge(["quick", "slow"], "report").compile(checkpointer=saver)


if __name__ == "__main__":
    with Client(space=sys.argv[1]) as client:
        stalling = forked(NeotomaSaver(client), lambda name: time.sleep(100 * (name == "slow")))
        stalling.invoke({"file": bytes(range(256)) * 1000}, thread("job"), durability="sync")
