"""Follows the command lines that an import prints."""

import subprocess


def commands_in(line):
    """The arguments that a real shell would give `neotoma`, each time that the line runs it."""
    script = f"neotoma() {{ printf '%s\\0' \"$@\"; echo; }}; {line}"
    printed = subprocess.check_output(["sh", "-c", script], text=True)
    return [words.split("\0") for words in printed.split("\0\n")[:-1]]


def suggested(refusal):
    *_, lead, line = refusal.splitlines()
    assert lead.startswith("  This would work"), refusal
    [arguments] = commands_in(line)
    return arguments
