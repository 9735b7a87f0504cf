"""The RPCs. Each method is named as in its proto, and is given the caller and the request."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from importlib.metadata import version

from google.protobuf.message import Message

from neotoma.signing import FORMAT_VERSION
from neotoma.v1 import (
    event_service_pb2,
    instance_service_pb2,
    source_service_pb2,
)
from neotoma.v1 import guest_service_pb2 as guest_pb
from neotoma.v1.archive_service_pb2 import ExportRequest, ImportRequest, ImportResponse
from neotoma.v1.entity_service_pb2 import GetEntityRequest, GetEntityResponse
from neotoma.v1.peer_service_pb2 import GetDigestRequest, GetDigestResponse
from neotoma.v1.proof_service_pb2 import VerifyRequest
from neotoma.v1.write_service_pb2 import (
    CheckObservationsRequest,
    CheckObservationsResponse,
    WriteRequest,
    WriteResponse,
)
from neotoma_server.access import agents, peers, policies
from neotoma_server.access.gate import Gate
from neotoma_server.access.grants import Caller
from neotoma_server.access.settings import Directory, Settings
from neotoma_server.guests import submissions
from neotoma_server.guests.service import Guests
from neotoma_server.instance import Instance
from neotoma_server.proofs import archives, checkpoints, verification
from neotoma_server.proofs import checkpoints as evidence
from neotoma_server.read import (
    access,
    digests,
    entities,
    erasures,
    graph,
    history,
    identifiers,
    listing,
    messages,
    schemas,
    sources,
    subscriptions,
)
from neotoma_server.read import graph as timeline
from neotoma_server.read import history as differences
from neotoma_server.read import history as explanations
from neotoma_server.read.reader import Reader, Replica
from neotoma_server.read.view import Request, Response, View, scan
from neotoma_server.signals import scopes
from neotoma_server.signals.feed import LogReader
from neotoma_server.signals.streams import Receiver, Watches
from neotoma_server.write.admission import admit
from neotoma_server.write.commit import Committer
from neotoma_server.write.sources import upload_source
from neotoma_server.write.validation import check_observations

# Checking a larger write takes long enough to hold up other calls, so it leaves the event loop.
_LARGE_WRITE_BYTES = 64 * 1024


def _reading(
    answer: Callable[[View, Request], Response],
) -> Callable[["Servicer", Caller, Request], Awaitable[Response]]:
    def method(self: "Servicer", caller: Caller, request: Request) -> Awaitable[Response]:
        return self.reader.answer(caller, answer, request)

    return method


def _reading_state(
    answer: Callable[[View, Request], Response],
) -> Callable[["Servicer", Caller, Request], Awaitable[Response]]:
    """For what follows from the log alone, so that a position says how current a replica is."""

    def method(self: "Servicer", caller: Caller, request: Request) -> Awaitable[Response]:
        return self.read_state(
            caller, request, lambda reader: reader.answer(caller, answer, request)
        )

    return method


def _check(view: View, request: CheckObservationsRequest) -> CheckObservationsResponse:
    return check_observations(view.caller, view.catalog, view.instance.clock.now_us(), request)


def _scanning(
    steps: Callable[[View, Request], Iterator[Message]],
) -> Callable[["Servicer", Caller, Request, Receiver], Awaitable[None]]:
    async def method(self: "Servicer", caller: Caller, request: Request, to: Receiver) -> None:
        async with scan(self.instance, caller, steps, request) as responses:
            async for response in responses:
                await to.send(response)

    return method


def _changing(
    change: Callable[[Instance, Caller, Request], Response],
) -> Callable[["Servicer", Caller, Request], Awaitable[Response]]:
    def method(self: "Servicer", caller: Caller, request: Request) -> Awaitable[Response]:
        return self.change(change, caller, request)

    return method


def _showing_settings(
    answer: Callable[[Settings, View, Request], Response],
) -> Callable[["Servicer", Caller, Request], Awaitable[Response]]:
    async def method(self: "Servicer", caller: Caller, request: Request) -> Response:
        await self.directory.refresh()
        with_settings = partial(answer, self.directory.settings)
        return await self.reader.answer(caller, with_settings, request)

    return method


class Servicer:
    def __init__(
        self,
        instance: Instance,
        directory: Directory,
        gate: Gate,
        committer: Committer,
        watches: Watches,
        replica: Replica | None,
    ) -> None:
        self.instance = instance
        self.directory = directory
        self.reader = Reader(instance)
        self._replica = replica
        self._watches = watches
        self._committer = committer
        self._guests = Guests(instance, directory, gate, self._committer, watches)
        self._server_version = version("neotoma")

    def GetEntity(self, caller: Caller, request: GetEntityRequest) -> Awaitable[GetEntityResponse]:
        return self.read_state(caller, request, lambda reader: reader.get(caller, request))

    BatchGetEntities = _reading_state(entities.batch_get_entities)
    ListEntities = _reading_state(listing.list_entities)
    CountEntities = _reading_state(listing.count_entities)
    ListEntityTypes = _reading_state(listing.list_entity_types)
    LookUpEntities = _reading_state(identifiers.look_up_entities)
    ListDuplicates = _reading_state(identifiers.list_duplicates)
    GetObservation = _reading_state(history.get_observation)
    ListObservations = _reading_state(history.list_observations)
    DiffEntity = _reading_state(differences.diff_entity)
    ExplainField = _reading_state(explanations.explain_field)
    ListLinks = _reading_state(graph.list_links)
    Traverse = _reading_state(graph.traverse)
    ListTimeline = _reading_state(timeline.list_timeline)
    ListMessages = _reading_state(messages.list_messages)
    GetSource = _reading(sources.get_source)
    ListSources = _reading(sources.list_sources)
    GetSubmission = _reading(submissions.get_submission)
    GetSchema = _reading_state(schemas.get_schema)
    ListSchemas = _reading_state(schemas.list_schemas)

    ListAuditEntries = _reading(access.list_audit_entries)
    WhoAmI = _showing_settings(access.who_am_i)
    ListKeys = _showing_settings(access.list_keys)
    ListPolicies = _showing_settings(access.list_policies)
    ListSpaces = _showing_settings(access.list_spaces)
    ListGuestTypes = _showing_settings(access.list_guest_types)

    RegisterKey = _changing(agents.register_key)
    SetKeyStatus = _changing(agents.set_key_status)
    RotateKey = _changing(agents.rotate_key)
    UpdateGrants = _changing(agents.update_grants)
    SetPolicy = _changing(policies.set_policy)
    SetGuestLimits = _changing(policies.set_guest_limits)
    RevokeReadBack = _changing(policies.revoke_read_back)
    CreateSpace = _changing(policies.create_space)
    AddPeer = _changing(peers.add_peer)
    UpdatePeer = _changing(peers.update_peer)
    RemovePeer = _changing(peers.remove_peer)

    GetCheckpoint = _reading(checkpoints.get_checkpoint)
    ProveObservation = _reading(checkpoints.prove_observation)
    GetEvidence = _scanning(evidence.get_evidence)
    PreviewErasure = _scanning(erasures.preview_erasure)

    async def Verify(self, caller: Caller, _request: VerifyRequest, receiver: Receiver) -> None:
        # Not through a View, which could not be made of a damaged head or schema.
        steps = verification.verify(self.instance, caller.space)
        async with self.instance.database.scanning(steps) as responses:
            async for response in responses:
                await receiver.send(response)

    async def Export(self, caller: Caller, request: ExportRequest, receiver: Receiver) -> None:
        async for response in archives.export(self.instance, caller, request):
            await receiver.send(response)

    async def Import(self, caller: Caller, request: ImportRequest) -> ImportResponse:
        arrivals = await asyncio.to_thread(archives.arrivals_of, caller, request)
        commit = partial(archives.commit_import, self.instance, caller.space, arrivals)
        return await self._committer.commit_alone(caller.space, commit)

    async def GetDigest(self, caller: Caller, request: GetDigestRequest) -> GetDigestResponse:
        async with scan(self.instance, caller, digests.get_digest, request) as steps:
            while not (response := await anext(steps)).digest:
                pass
            return response

    async def Submit(
        self, caller: Caller, request: guest_pb.SubmitRequest
    ) -> guest_pb.SubmitResponse:
        return await self._guests.submit(caller, request)

    async def Reply(self, caller: Caller, request: guest_pb.ReplyRequest) -> guest_pb.ReplyResponse:
        return await self._guests.reply(caller, request)

    async def WatchSubmission(
        self, caller: Caller, request: guest_pb.WatchSubmissionRequest, receiver: Receiver
    ) -> None:
        await self._guests.watch(caller, request, receiver)

    async def GetInfo(
        self, caller: Caller | None, request: instance_service_pb2.GetInfoRequest
    ) -> instance_service_pb2.GetInfoResponse:
        info = instance_service_pb2.GetInfoResponse(
            instance_id=self.instance.instance_id,
            public_key=self.instance.key.public_key,
            server_version=self._server_version,
            format_version=FORMAT_VERSION,
        )
        if caller and caller.types_by_action:
            info.position = (await LogReader(self.instance, caller.space).head()).position
        return info

    CheckObservations = _reading(_check)

    async def Write(self, caller: Caller, request: WriteRequest) -> WriteResponse:
        self._committer.check_room(caller.space)  # Before the cost of checking it.
        if request.ByteSize() > _LARGE_WRITE_BYTES:
            submission = await asyncio.to_thread(admit, self.instance, caller, request)
        else:
            submission = admit(self.instance, caller, request)
        return await self._committer.submit(submission)

    async def Watch(
        self, caller: Caller, request: event_service_pb2.WatchRequest, receiver: Receiver
    ) -> None:
        await self._watches.serve(caller, request, receiver)

    async def CreateSubscription(
        self, caller: Caller, request: event_service_pb2.CreateSubscriptionRequest
    ) -> event_service_pb2.CreateSubscriptionResponse:
        created = await self.change(scopes.create_subscription, caller, request)
        return event_service_pb2.CreateSubscriptionResponse(subscription=created)

    async def ListSubscriptions(
        self, caller: Caller, request: event_service_pb2.ListSubscriptionsRequest
    ) -> event_service_pb2.ListSubscriptionsResponse:
        answer = partial(
            subscriptions.list_subscriptions, self._watches.presence.here(caller.space)
        )
        return await self.reader.answer(caller, answer, request)

    async def DeleteSubscription(
        self, caller: Caller, request: event_service_pb2.DeleteSubscriptionRequest
    ) -> event_service_pb2.DeleteSubscriptionResponse:
        await self.change(scopes.delete_subscription, caller, request)
        return event_service_pb2.DeleteSubscriptionResponse()

    async def UploadSource(
        self,
        caller: Caller,
        first: source_service_pb2.UploadSourceRequest,
        rest: AsyncIterator[source_service_pb2.UploadSourceRequest],
    ) -> source_service_pb2.UploadSourceResponse:
        return await upload_source(self.instance, caller, first, rest)

    async def DownloadSource(
        self, caller: Caller, request: source_service_pb2.DownloadSourceRequest, receiver: Receiver
    ) -> None:
        async for response in sources.download_source(self.instance, caller, request):
            await receiver.send(response)

    async def read_state(
        self, caller: Caller, request: object, read: Callable[[Reader], Awaitable[Response]]
    ) -> Response:
        response = await self._replica.read(caller, request, read) if self._replica else None
        return await read(self.reader) if response is None else response

    async def change(
        self,
        change: Callable[[Instance, Caller, Request], Response],
        caller: Caller,
        request: Request,
    ) -> Response:
        """Change a setting, and have it in force on this server before answering."""
        response = await self.instance.database.write(change, self.instance, caller, request)
        await self.directory.refresh()
        return response
