"""The two programs' commands, arguments and flags, found through their installed scripts."""

import runpy
import sys
from unittest.mock import patch

import typer

from tests.harness.programs import INSTALLED


def run_script(program, *arguments):
    """Runs it in this process, and returns its exit status."""
    with patch.object(sys, "argv", [program, *map(str, arguments)]):
        try:
            runpy.run_path(str(INSTALLED / program), run_name="__main__")
        except SystemExit as ended:
            return ended.code or 0
    return 0


def surface():
    found = {}
    for program in ("neotoma", "neotoma-server"):
        with patch.object(typer.Typer, "__call__", autospec=True, return_value=0) as called:
            run_script(program, "--help")
        found |= _described(program, typer.main.get_command(called.call_args.args[0]))
    return found


def _described(path, command):
    if not hasattr(command, "list_commands"):
        return {path: " ".join(_words(command))}
    context = typer.Context(command)
    found = {}
    for name in command.list_commands(context):
        found |= _described(f"{path} {name}", command.get_command(context, name))
    return found


def _words(command):
    """`#1` is the first argument. `=` takes a value, `...` repeats, and `!` is required.

    `--flag=value` is a choice, `--flag(value)` the default, and `--flag$NAME` its variable.
    """
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            names, mark = [f"#{arguments.index(parameter) + 1}"], ""
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
            mark = "" if parameter.is_flag else "="
        required = "!" if parameter.required else ""
        yield from (f"{name}{mark}{required}" for name in names)
        yield from (f"{names[0]}{detail}" for detail in _details(parameter))


def _details(parameter):
    if parameter.multiple or parameter.nargs == -1:
        yield "..."
    for choice in parameter.type_descriptor.choices or ():
        yield f"={getattr(choice, 'value', choice)}"
    if parameter.default and isinstance(parameter.default, str | int | float):
        yield f"({getattr(parameter.default, 'value', parameter.default)})"
    variables = parameter.envvar or []
    yield from (f"${name}" for name in ([variables] if isinstance(variables, str) else variables))
