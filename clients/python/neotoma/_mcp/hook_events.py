"""The events of each host that `neotoma hook HOST EVENT` answers, for whatever installs it."""

from enum import Enum, auto
from typing import NamedTuple

from neotoma._mcp.hosts import Host

# What a host is told to allow. A hook gives up by itself well before.
TIMEOUT_SECONDS = 10
KEEP_OPTION = "--keep-conversation"


class Occasion(Enum):
    # A session begins, is resumed or cleared, or has been compacted.
    START = auto()
    PROMPT = auto()
    # The agent has answered. There is nothing to do unless the conversation is kept.
    ANSWER = auto()


class HookEvent(NamedTuple):
    """It is installed without a matcher, so that it also fires for causes that a host adds."""

    # As the host spells it, in its configuration and as EVENT.
    name: str
    occasion: Occasion


_AS_IN_CLAUDE_CODE = (
    HookEvent("SessionStart", Occasion.START),
    HookEvent("UserPromptSubmit", Occasion.PROMPT),
    HookEvent("Stop", Occasion.ANSWER),
)
EVENTS = {
    Host.CLAUDE_CODE: _AS_IN_CLAUDE_CODE,
    Host.CODEX: _AS_IN_CLAUDE_CODE,
    Host.CURSOR: (
        HookEvent("sessionStart", Occasion.START),
        HookEvent("beforeSubmitPrompt", Occasion.PROMPT),
        HookEvent("afterAgentResponse", Occasion.ANSWER),
    ),
}


def hook_arguments(host: Host, keeps_conversation: bool) -> dict[str, list[str]]:
    """By event, what follows `neotoma`, before `--as` and the like. Empty for a host without."""
    options = [KEEP_OPTION] if keeps_conversation else []
    return {
        name: ["hook", host.value, name, *options]
        for name, occasion in EVENTS.get(host, ())
        if keeps_conversation or occasion is not Occasion.ANSWER
    }
