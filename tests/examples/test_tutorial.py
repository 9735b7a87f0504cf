"""docs/tutorial.md in one shell, from top to bottom. Only its ports are changed, to free ones."""

import re
from itertools import pairwise

import pytest

from tests.harness.docs import all_blocks, running
from tests.harness.ports import LOOPBACK, free_port
from tests.harness.programs import clean_environment

END_OF_STEP = "--- end of step ---"


def without_times(text):
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:]{8}Z", "TIME", text)


@pytest.mark.slow
def test_each_step_prints_what_the_page_shows(tmp_path):
    page = all_blocks("docs/tutorial.md")
    for address in {found for _, text in page for found in re.findall(rf"{LOOPBACK}:\d+", text)}:
        free = f"{LOOPBACK}:{free_port()}"
        page = [(language, text.replace(address, free)) for language, text in page]
    steps = [
        (commands, shown if next_language == "text" else None)
        for (language, commands), (next_language, shown) in pairwise([*page, ("", "")])
        if language == "sh"
    ]
    script = "".join(f"{commands}echo '{END_OF_STEP}'\n" for commands, _ in steps)

    command = ["sh", "-ec", f"{script}wait"]  # The wait ends only if the page stops its servers.
    with running(command, clean_environment(), cwd=tmp_path, seconds=280) as shell:
        *outputs, _ = shell.stdout.read().split(f"{END_OF_STEP}\n")
        assert shell.wait() == 0

    assert any(shown for _, shown in steps)
    for (commands, shown), printed in zip(steps, outputs, strict=True):
        assert shown is None or without_times(printed) == without_times(shown), commands
