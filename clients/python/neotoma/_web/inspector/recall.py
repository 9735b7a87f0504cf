"""What `recall` would give an agent.

It asks without a record of briefings and keeps none, so looking changes nobody's next one.
"""

from starlette.responses import Response

from neotoma._client import recall
from neotoma._documents.recall import local_now, text_and_since
from neotoma._protocol.errors import NeotomaError
from neotoma._web.inspector.visit import Visit

_BUDGETS = {"Short": 500, "Usual": recall.DEFAULT_TOKENS, "Long": 5000}
_MOST_LINKED = 60


async def preview(visit: Visit) -> Response:
    asked = visit.text("ask").strip()
    budget = visit.number("tokens") or recall.DEFAULT_TOKENS
    found, complaint = None, ""
    try:
        text, since = text_and_since(asked, None)
        request = recall.request_for(visit.caller.session, text, [], since, budget, now=local_now())
        found = await visit.ask(recall.ask, request)
    except NeotomaError as error:
        if error.code != "INVALID_ARGUMENT":
            raise
        complaint = error.message
    return await visit.page(
        "recall",
        asked=asked,
        budget=budget,
        budgets=_BUDGETS,
        found=found,
        linked=found.entity_ids[:_MOST_LINKED] if found else [],
        complaint=complaint,
    )
