"""The Neotoma client.

`__init__.pyi` lists the public names. They and `neotoma.v1`, the generated messages and stubs, are
the whole of the library's face; a module whose name begins with an underscore may change.

Names load on first use: the server and the command import parts of this package, and should not
wait for the rest.
"""

import ast
import sys
from importlib import import_module
from pathlib import Path

from neotoma import _old_paths

_HOMES = {
    name.name: statement.module
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    for name in statement.names
}
__all__ = sorted(_HOMES)

sys.meta_path.append(_old_paths.OldPaths())


def __getattr__(name: str) -> object:
    if name in _HOMES:
        found = globals()[name] = getattr(import_module(f"neotoma.{_HOMES[name]}"), name)
        return found
    if _old_paths.is_old(name):
        return import_module(f"neotoma.{name}")
    raise AttributeError(f"module 'neotoma' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
