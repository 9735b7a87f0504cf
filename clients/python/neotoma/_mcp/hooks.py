"""`hook`: recall that a host asks for by itself, as a session starts and with each prompt.

The host sends one JSON object on standard input, waits, and reads one from standard output. So a
hook must never keep it waiting or refuse it, whatever goes wrong. The work is done on a thread that
is abandoned at a deadline, failures go to standard error, and `_main` makes every exit status 0.
It runs with every prompt, so whatever is slow to import is imported only where it is needed.
"""

import json
import os
import sys
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import sha256
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neotoma import NeotomaError
from neotoma._documents.recall import local_now, text_and_since
from neotoma._documents.results import printable
from neotoma._mcp.hook_events import EVENTS, KEEP_OPTION, HookEvent, Occasion
from neotoma._mcp.hosts import Host
from neotoma._protocol.errors import excerpt, invalid
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.sections import Commands, Section

if TYPE_CHECKING:
    from neotoma import Client

DEADLINE_SECONDS = 3.0
# Hosts take 10,000 characters, and a token stands for at most four.
_BRIEFING_TOKENS = 1500
_PROMPT_TOKENS = 700
# Of a long prompt, the start and the end are searched for. What lies between is mostly pasted.
_END_CHARACTERS = 495
_MAX_KEPT_CHARACTERS = 50_000
_MAX_INPUT_BYTES = 32 * 1024 * 1024


def hook(
    invocation: Invocation,
    host: Annotated[str, typer.Argument(metavar="HOST", help="claude-code, codex or cursor.")],
    event: Annotated[str, typer.Argument(metavar="EVENT", help="As the host names it.")],
    keeps: Annotated[
        bool, typer.Option(KEEP_OPTION, help="Store prompts and answers, without credentials.")
    ] = False,
) -> None:
    """Answer a host's hook: a briefing at the start, and recall with each prompt.

    `mcp-setup --install --hooks` has the host run this. It always exits with 0.
    """
    from neotoma import Client  # noqa: F401 - on a busy machine, loading it could use up the time.

    call = _Call(invocation, Host.named(host), _event_named(host, event), keeps)
    worker = threading.Thread(target=call.run, daemon=True)
    worker.start()
    worker.join(DEADLINE_SECONDS)
    if is_stuck := worker.is_alive():
        call.fail(f"There was no answer within {DEADLINE_SECONDS:g} seconds.")
    try:
        if output := call.output():
            print(json.dumps(output), flush=True)
    finally:
        if is_stuck:  # An orderly exit would wait for whatever the thread is waiting for.
            os._exit(0)


def _event_named(host: str, name: str) -> HookEvent:
    events = EVENTS.get(Host.named(host))
    if events is None:
        raise invalid("HOST", f"{excerpt(host)} is not one of {', '.join(EVENTS)}.")
    for event in events:
        if event.name.lower() == name.lower().replace("-", "").replace("_", ""):
            return event
    known = ", ".join(event.name for event in events)
    raise invalid("EVENT", f"{excerpt(name)} is not one of {known}.")


class _Call:
    def __init__(self, invocation: Invocation, host: Host, event: HookEvent, keeps: bool) -> None:
        self._invocation = invocation
        self._host = host
        self._event = event
        self._keeps = keeps
        # For the model, and for the person.
        self._context = ""
        self._lines: list[str] = []

    def run(self) -> None:
        try:
            self._answer(_read_input())
        except NeotomaError as error:
            self.fail(error.message)
        except Exception as error:
            self.fail(f"{type(error).__name__}: {error}")

    def fail(self, cause: str) -> None:
        """The person is told once, at the start, and not again with every prompt."""
        print(printable(f"Neotoma: {cause}"), file=sys.stderr, flush=True)
        if self._event.occasion is Occasion.START and not self._context:
            self._lines.append(f"Neotoma gave no briefing. {cause}")

    def output(self) -> dict[str, Any]:
        context, line = self._context, printable(" ".join(self._lines))
        if self._host is Host.CURSOR:  # It shows a hook's message only if the prompt is refused.
            goes_on = {"continue": True} if self._event.occasion is Occasion.PROMPT else {}
            return goes_on | ({"additional_context": context} if context else {})
        output: dict[str, Any] = {"systemMessage": line} if line else {}
        if context:
            specific = {"hookEventName": self._event.name, "additionalContext": context}
            output["hookSpecificOutput"] = specific
        return output

    def _answer(self, given: Mapping[str, Any]) -> None:
        client, occasion = self._invocation.client, self._event.occasion
        # At the start, the host may only just have started the server.
        client.session.may_retry = occasion is Occasion.START
        if occasion is Occasion.START:
            self._recall(client, "", _BRIEFING_TOKENS)
        elif occasion is Occasion.PROMPT:
            prompt = _text_in(given, "prompt")
            if len(prompt) > 2 * _END_CHARACTERS:
                self._recall(client, f"{prompt[:_END_CHARACTERS]} {prompt[-_END_CHARACTERS:]}")
            elif prompt:
                self._recall(client, prompt)
            # Afterwards, or the prompt would recall itself.
            self._keep(client, given, "user", prompt)
        else:
            self._keep(
                client, given, "assistant", _text_in(given, "last_assistant_message", "text")
            )

    def _recall(self, client: "Client", text: str, max_tokens: int = _PROMPT_TOKENS) -> None:
        text, since = text_and_since(text, None)
        recalled = client.recall(
            text, since=since, max_tokens=max_tokens, only_relevant=bool(text), now=local_now()
        )
        if recalled.entity_ids:
            self._context = recalled.text
            self._lines.append(f"Neotoma recalled {recalled.summary}.")

    def _keep(self, client: "Client", given: Mapping[str, Any], speaker: str, text: str) -> None:
        if not (self._keeps and text):
            return
        from neotoma import Turn
        from neotoma._mcp.credentials import without_credentials

        conversation = _text_in(given, "conversation_id", "session_id")
        if not conversation:
            raise invalid("", "The hook's input names no session, so the turn was not kept.")
        # Cut at a space, so that no credential loses the end by which it is known.
        if len(text) > _MAX_KEPT_CHARACTERS:
            text = text[:_MAX_KEPT_CHARACTERS].rpartition(" ")[0] + " [cut]"
        text, now = without_credentials(text), datetime.now(UTC)
        # With the host's own ID for the exchange, a hook that runs twice stores one turn.
        exchange = _text_in(given, "turn_id", "generation_id", "prompt_id") or now.isoformat()
        ref = sha256(f"{exchange} {speaker} {text}".encode()).hexdigest()[:16]
        client.add_turns([Turn(conversation, ref, speaker, text, now)], source=self._host.value)


def _read_input() -> Mapping[str, Any]:
    spelling = sys.stdin.buffer.read(_MAX_INPUT_BYTES).decode("utf-8-sig", errors="replace")
    try:
        given = json.loads(spelling) if spelling.strip() else {}
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise invalid("", "The hook's input is not a JSON object.")
    return given


def _text_in(given: Mapping[str, Any], *names: str) -> str:
    """The first that is text, without what cannot be stored."""
    text = next((given[name] for name in names if isinstance(given.get(name), str)), "")
    return text.encode(errors="replace").decode().replace("\0", " ").strip()


COMMANDS: Commands = {Section.MCP: {"hook": hook}}
