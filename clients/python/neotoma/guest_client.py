"""The clients for strangers: callers that the server has no key for."""

from neotoma.async_client import AsyncRunner
from neotoma.binding import paged, single, streamed
from neotoma.client import BlockingRunner
from neotoma.endpoint import Endpoint
from neotoma.operations import entities, events, instance, queries, read_back, submitting


class GuestCalls(Endpoint):
    _is_guest = True

    info = single(instance.info)
    trust = single(instance.trust)
    types = paged(submitting.guest_types)
    field_settings = single(submitting.guest_field_settings)

    submit = single(submitting.submit)
    submission = single(read_back.submission)
    watch_submission = streamed(read_back.watch_submission)
    reply = single(submitting.reply)

    # For the types that guests may read.
    get = single(entities.get)
    get_many = single(entities.get_many)
    list = paged(queries.list_entities)
    count = single(queries.count)
    watch = streamed(events.watch)


class GuestClient(GuestCalls, BlockingRunner):
    """A guest of one space. It has no key unless it is given one, which then signs its writes."""


class AsyncGuestClient(GuestCalls, AsyncRunner):
    """The calls of `GuestClient`, to be awaited."""
