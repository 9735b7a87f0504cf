"""The RPCs: one module for each proto service, in which each handler stands beside its rule.

How a call is served:

1. `rpc.dispatcher` parses the request, and `access.gate` turns its token into a `Caller`, or
   refuses it under the handler's `Rule`. The rule says only who may begin the call. Which types
   and fields the call may then see or change is answered by the `Caller`.
2. The handler runs in the way that it was declared: on one moment of a space, as a change of
   settings, as a stream and so on. `rpc.service` has the ways.
3. Its response is sent. A `Refusal`, raised anywhere, becomes a status in `rpc.statuses`.

Handlers translate between messages and the packages below, which they reach through `Parts`. What
two services share belongs in those packages, so no module here imports another.

To add an RPC, add it to its proto, run `scripts/generate.py`, and declare its handler:

    @service.read(pb.GetThingRequest, Rule.READER)
    def get_thing(view: View, request: pb.GetThingRequest) -> pb.GetThingResponse: ...

Then give it a row in `tests/access/test_every_rpc.py`. A new service also joins the list below.
The server does not start unless a service's methods and its handlers pair off exactly.
"""

from neotoma_server.api import (
    access,
    archives,
    conversations,
    entities,
    erasures,
    events,
    graph,
    guests,
    history,
    instance,
    peers,
    proofs,
    recall,
    replication,
    reverts,
    schemas,
    search,
    sources,
    writes,
)

SERVICES = (
    access.service,
    archives.service,
    conversations.service,
    entities.service,
    erasures.service,
    events.service,
    graph.service,
    guests.service,
    history.service,
    instance.service,
    peers.service,
    proofs.service,
    recall.service,
    replication.service,
    reverts.service,
    schemas.service,
    search.service,
    sources.service,
    writes.service,
)
