"""The import paths of release 0.1, which programs and pickles may still name.

The table says where each old module's names live now. Python asks `OldPaths` only for a module that
has no file. A path with one home is that very module, and a path with several stands for them all.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_HOMES: dict[str, tuple[str, ...]] = {
    "actors": ("_client.drafts",),
    "async_client": ("_calls", "_client.runners"),
    "authenticity": ("_protocol.signing",),
    "binding": ("_calls",),
    "calls": ("_calls",),
    "client": ("_calls", "_client.runners"),
    "clock": ("_protocol.signing",),
    "conversion": ("_documents.values",),
    "cursor_files": ("_client.consumers",),
    "drafts": ("_client.drafts",),
    "endpoint": ("_client.connection",),
    "enums": ("_client.values",),
    "errors": ("_protocol.errors",),
    "guest_client": ("_calls",),
    "identity": ("_protocol.identity",),
    "keys": ("_protocol.keys",),
    "limits": ("_protocol.limits",),
    "listening": ("_listening",),
    "merkle": ("_protocol.merkle",),
    "moments": ("_client.values",),
    "output_files": ("_client.output_files",),
    "pins": ("_client.connection",),
    "schemas": ("_client.field_settings", "_client.schemas"),
    "session": ("_client.connection",),
    "signing": ("_protocol.signing",),
    "snapshot_files": ("_exports",),
    "source_files": ("_client.sources",),
    "statements": ("_client.drafts",),
    "tls": ("_client.connection",),
    "transport": ("_protocol.channels", "_client.runners"),
    "values": ("_client.values",),
    "operations.access": ("_client.access",),
    "operations.archives": ("_client.archives",),
    "operations.bulk": ("_client.writes",),
    "operations.consuming": ("_client.consumers",),
    "operations.decisions": ("_client.revisions",),
    "operations.entities": ("_client.entities",),
    "operations.erasing": ("_client.erasure",),
    "operations.events": ("_client.events",),
    "operations.exchange": ("_client.steps",),
    "operations.explanations": ("_client.history",),
    "operations.following": ("_client.conversations",),
    "operations.graph": ("_client.graph",),
    "operations.history": ("_client.history",),
    "operations.instance": ("_client.spaces",),
    "operations.messages": ("_client.conversations",),
    "operations.paging": ("_client.steps",),
    "operations.peers": ("_client.peers",),
    "operations.policies": ("_client.spaces",),
    "operations.proofs": ("_client.proofs",),
    "operations.queries": ("_client.queries",),
    "operations.read_back": ("_client.guests",),
    "operations.revisions": ("_client.revisions",),
    "operations.rotation": ("_client.access",),
    "operations.schemas": ("_client.schemas",),
    "operations.searching": ("_client.queries",),
    "operations.sending": ("_client.conversations",),
    "operations.snapshot_exports": ("_exports",),
    "operations.sources": ("_client.sources",),
    "operations.spaces": ("_client.spaces",),
    "operations.steps": ("_client.steps",),
    "operations.submitting": ("_client.guests",),
    "operations.subscriptions": ("_client.events",),
    "operations.syncing": ("_client.peers",),
    "operations.verifying": ("_client.archives",),
    "operations.writes": ("_client.writes",),
    "proofs.archives": ("_client.offline.archives",),
    "proofs.checkpoints": ("_client.offline.checkpoints",),
    "proofs.damage": ("_client.offline.checkpoints",),
    "proofs.envelopes": ("_client.offline.checkpoints",),
    "proofs.erasures": ("_client.offline.archives",),
    "proofs.evidence": ("_client.offline.evidence",),
    "proofs.inclusions": ("_client.offline.evidence",),
    "proofs.part_files": ("_client.offline.part_files",),
    "proofs.unpacking": ("_client.offline.archives",),
}
_PACKAGES = {path.partition(".")[0] for path in _HOMES if "." in path}


def is_old(path: str) -> bool:
    """`path` is relative to `neotoma`."""
    return path in _HOMES or path in _PACKAGES


class OldPaths:
    """The finder and loader of the old paths, for `sys.meta_path`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != "neotoma" or not is_old(old):
            return None
        # Being a Loader by inheritance would cost every start the import of importlib.abc.
        return ModuleSpec(name, self, is_package=old in _PACKAGES)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _Package(spec.name) if spec.submodule_search_locations is not None else None

    def exec_module(self, module: ModuleType) -> None:
        paths = _HOMES.get(module.__name__.removeprefix("neotoma."), ())
        homes = [import_module(f"neotoma.{path}") for path in paths]
        if len(homes) == 1:
            sys.modules[module.__name__] = homes[0]
            return
        for home in reversed(homes):
            names = {name: found for name, found in vars(home).items() if name[:2] != "__"}
            vars(module).update(names)


class _Package(ModuleType):
    def __getattr__(self, name: str) -> ModuleType:
        path = f"{self.__name__}.{name}"
        if not is_old(path.removeprefix("neotoma.")):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return import_module(path)
