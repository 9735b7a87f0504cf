"""The Python library's surface: names at their import paths, signatures and constants.

Promised are the names that `neotoma` and its public modules export, and the paths that release 0.1
recorded. Of `neotoma.v1` only the modules are recorded, since `buf breaking` holds what is in them.
Where a name is defined, and its annotations, are free.
"""

import ast
import dis
import inspect
import pkgutil
from contextlib import suppress
from importlib import import_module
from inspect import Parameter

_PROTOCOLS = {
    *("__enter__", "__exit__", "__aenter__", "__aexit__", "__call__"),
    *("__iter__", "__next__", "__aiter__", "__anext__"),
    *("__getitem__", "__contains__", "__len__", "__bool__"),
}
# Their constructors take the library's own parts, as each `from_message` does, and may change.
_MADE_ONLY_BY_CALLS = ("neotoma.AsyncLease", "neotoma.Lease", "neotoma.SqlResult")


def surface():
    """All that the installed library promises."""
    modules = map(import_module, ["neotoma", *_modules_of("neotoma")])
    paths = [f"{module.__name__}.{name}" for module in modules for name in module.__all__]
    found = {path: said for path, said in surface_at(paths).items() if "from_message" not in path}
    return found | dict.fromkeys([*_MADE_ONLY_BY_CALLS, *_modules_of("neotoma.v1")], "")


def surface_at(paths):
    """What importing each path gives today, however the import is served."""
    found = {}
    for path in paths:
        if path not in found:
            with suppress(ImportError, AttributeError):
                found |= _described(path, pkgutil.resolve_name(path))
    return found


def keeps(promised, found):
    if promised.startswith("(") and found.startswith("("):
        return _takes_every_call(_parameters(promised), _parameters(found))
    if promised.startswith("= (") and found.startswith("= ("):
        return set(ast.literal_eval(promised[2:])) <= set(ast.literal_eval(found[2:]))
    return promised in ("", found)


def _modules_of(package):
    modules = pkgutil.iter_modules(import_module(package).__path__)
    return [f"{package}.{each.name}" for each in modules if not each.ispkg and each.name[0] != "_"]


def _described(path, thing):
    if not inspect.isclass(thing):
        return {path: _signature(thing) if inspect.isroutine(thing) else _constant(thing)}
    found = {path: _signature(thing)}
    for base in thing.__mro__:
        if base.__module__ == "builtins" and base is not object:
            found[f"{path} is {base.__name__}"] = ""
    for name in sorted(_members(thing)):
        member = getattr(thing, name, None)
        is_method = inspect.isroutine(member) and not hasattr(member, "attrname")
        is_unbound = inspect.isfunction(member) and not isinstance(
            inspect.getattr_static(thing, name), staticmethod
        )
        is_named = is_method and name not in _PROTOCOLS
        found[f"{path}.{name}"] = _signature(member, skip=is_unbound) if is_named else ""
    return found


def _members(cls):
    """Its methods, properties and fields, and the attributes that its constructor sets."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] == "neotoma":
            names |= {*vars(base), *inspect.get_annotations(base)}
            if inspect.isfunction(constructor := vars(base).get("__init__")):
                steps = dis.get_instructions(constructor)
                names |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
    return {name for name in names if name[0] != "_" or name in _PROTOCOLS}


def _constant(value):
    # A number is a limit or a version, and either may rise.
    return f"= {value!r}" if _is_literal(value) and not isinstance(value, int | float) else ""


def _is_literal(value):
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def _signature(function, skip=0):
    """Without annotations. A default that is not a literal is `...`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[skip:]
    except ValueError:  # Built in, such as an exception's constructor.
        return ""
    plain = [
        each.replace(
            annotation=each.empty,
            default=each.default
            if each.default is each.empty or _is_literal(each.default)
            else ...,
        )
        for each in parameters
    ]
    return str(inspect.Signature(plain)).replace("=Ellipsis", "=...")


def _parameters(signature):
    return inspect.signature(eval(f"lambda {signature[1:-1]}: None")).parameters


def _takes_every_call(old, new):
    kinds = {each.kind for each in new.values()}
    in_order = [each for each in new.values() if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    matched = set()
    for index, was in enumerate(old.values()):
        if was.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            if was.kind not in kinds or (was.kind == was.VAR_POSITIONAL and in_order[index:]):
                return False
            continue
        by_position = in_order[index] if index < len(in_order) else None
        now = by_position if was.kind == was.POSITIONAL_ONLY else new.get(was.name)
        if now is None or now.kind not in (was.kind, Parameter.POSITIONAL_OR_KEYWORD):
            return False
        if was.kind == was.POSITIONAL_OR_KEYWORD and now is not by_position:
            return False
        if was.default is not was.empty and was.default != now.default:
            return False
        matched.add(now.name)
    return all(
        each.default is not each.empty or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        for name, each in new.items()
        if name not in matched
    )
