"""The library's face: what it exports, what its calls say of themselves, and its old paths."""

import dataclasses
import inspect
import pickle
import pydoc
import subprocess
import sys
import typing
from collections.abc import Coroutine
from typing import Any

import pytest

import neotoma
from neotoma import AsyncClient, AsyncGuestClient, Client, GuestClient


def annotations_of(exported):
    """Of a function; or of a class's fields, constructor, and public methods and properties."""
    if inspect.isfunction(exported):
        return list(typing.get_type_hints(exported).values())
    found = (
        list(typing.get_type_hints(exported).values()) if dataclasses.is_dataclass(exported) else []
    )
    if exported in (Client, AsyncClient, GuestClient, AsyncGuestClient):
        found += annotations_of(exported.__init__)
    for name, member in inspect.getmembers(exported):
        function = member.fget if isinstance(member, property) else member
        if inspect.isfunction(function) and not name.startswith("_"):
            found += annotations_of(function)
    return found


def classes_in(annotation):
    origin = typing.get_origin(annotation) or annotation
    if inspect.isclass(origin):
        yield origin
    for argument in annotation if isinstance(annotation, list) else typing.get_args(annotation):
        yield from classes_in(argument)


def test_every_type_that_a_call_takes_or_returns_is_exported():
    exported = [getattr(neotoma, name) for name in neotoma.__all__]
    met = {
        found
        for each in exported
        if inspect.isclass(each) or inspect.isfunction(each)
        for annotation in annotations_of(each)
        for found in classes_in(annotation)
        if found.__module__.startswith("neotoma._")
    }
    assert {neotoma.Snapshot, neotoma.Provenance, neotoma.AsyncStream, neotoma.Key} <= met
    assert {found for found in met if found not in exported} == set()


@pytest.mark.parametrize(
    ("client_type", "call", "result"),
    [
        (Client, "get", neotoma.Snapshot),
        (Client, "history", neotoma.Listing[neotoma.LogEntry]),
        (GuestClient, "watch", neotoma.Stream[neotoma.Event]),
        (AsyncClient, "get", Coroutine[Any, Any, neotoma.Snapshot]),
        (AsyncClient, "history", Coroutine[Any, Any, neotoma.AsyncListing[neotoma.LogEntry]]),
        (AsyncGuestClient, "watch", Coroutine[Any, Any, neotoma.AsyncStream[neotoma.Event]]),
    ],
)
def test_a_signature_says_what_the_caller_gets(client_type, call, result):
    assert inspect.signature(getattr(client_type(), call)).return_annotation == result


@pytest.mark.parametrize("client_type", [Client, AsyncClient, GuestClient, AsyncGuestClient])
def test_help_shows_calls_as_they_are_made(client_type):
    shown = pydoc.plain(pydoc.render_doc(client_type().list))
    assert "\nlist(type: str | None = None" in shown
    assert inspect.getdoc(client_type.list).splitlines()[0] in shown
    whole = pydoc.plain(pydoc.render_doc(client_type))
    assert "get(self, entity_id: str" in whole
    assert "Session" not in whole
    assert "Generator" not in whole


@pytest.mark.parametrize(
    "program",
    [
        "import neotoma.keys; assert neotoma.keys.Key is neotoma.Key",
        "from neotoma import keys, Key; assert keys.Key is Key",
        "import neotoma; assert neotoma.operations.entities.Snapshot is neotoma.Snapshot",
        "from neotoma.proofs.archives import Archive",
        "from neotoma.client import *; Client, Listing",
    ],
)
def test_an_old_path_works_as_a_programs_first_import(program):
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_pickle_that_names_old_paths_loads():
    assert pickle.loads(b"cneotoma.operations.entities\nSnapshot\n.") is neotoma.Snapshot
    assert pickle.loads(b"cneotoma.schemas\nSchema\n.") is neotoma.Schema


def test_a_name_that_never_was_is_missing():
    assert not hasattr(neotoma, "nothing")
    assert not hasattr(neotoma.operations, "nothing")
    with pytest.raises(ModuleNotFoundError):
        __import__("neotoma.operations.nothing")


def test_every_exported_name_loads():
    named = [name for name in neotoma.__all__ if name != "TALK_GRANTS"]
    assert [getattr(neotoma, name).__name__ for name in named] == named
    assert "write:message" in neotoma.TALK_GRANTS


def test_the_package_and_the_cli_start_without_their_heavy_libraries():
    heavy = {"grpc", "google.protobuf", "jwt", "rich", "chardet", "clevercsv"}
    code = f"import sys, neotoma._main; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
