"""ErasureService: what an erasure would reach, and has. The erasure itself is a write."""

from collections.abc import Iterator

from neotoma.v1 import erasure_service_pb2 as pb
from neotoma.v1.access_pb2 import ACTION_ERASE
from neotoma.v1.peer_pb2 import PEER_STATE_LIVE
from neotoma_server.access.gate import Rule
from neotoma_server.access.settings import Settings
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.names import EVERYTHING
from neotoma_server.read import erasures
from neotoma_server.read.view import View
from neotoma_server.rpc.service import Service
from neotoma_server.store import erasures as stored_erasures
from neotoma_server.sync.status import status_of

service = Service(pb.DESCRIPTOR)

service.scan(pb.PreviewErasureRequest, Rule.READER)(erasures.preview_erasure)


@service.read_settings(pb.GetErasureStatusRequest, Rule.MEMBER)
def get_erasure_status(
    settings: Settings, view: View, request: pb.GetErasureStatusRequest
) -> pb.GetErasureStatusResponse:
    if not (view.caller.is_admin or view.caller.types_by_action.get(ACTION_ERASE)):
        view.caller.require(ACTION_ERASE, EVERYTHING)
    names = sorted(name for space, name in settings.peers if space == view.space)
    peers = [_place_of(view, settings.peer_named(name, view.space)) for name in names]
    if not view.caller.is_admin:  # Who the peers are, and how many, is for admins to know.
        for peer in peers:
            peer.ClearField("name")
        peers = list({peer.state: peer for peer in sorted(peers, key=_is_awaited)}.values())
    return pb.GetErasureStatusResponse(places=[*_own_places(view), *peers])


def _is_awaited(place: pb.ErasurePlace) -> bool:
    return place.is_on_its_way


def _own_places(view: View) -> Iterator[pb.ErasurePlace]:
    # An erasure clears these two in its own transaction.
    for kind in (pb.ERASURE_PLACE_KIND_TABLES, pb.ERASURE_PLACE_KIND_INDEXES):
        yield pb.ErasurePlace(kind=kind, state=pb.ERASURE_STATE_DONE)
    if stored_erasures.count(view.connection, view.space):
        yield from view.instance.database.erasure_places(view.connection)
    else:
        yield pb.ErasurePlace(kind=pb.ERASURE_PLACE_KIND_FILES, state=pb.ERASURE_STATE_DONE)


def _place_of(view: View, grant: PeerGrant) -> pb.ErasurePlace:
    status = status_of(view.connection, view.head, grant)
    place = pb.ErasurePlace(kind=pb.ERASURE_PLACE_KIND_PEER, name=grant.peer.name)
    if not status.unapplied_erasure_count:
        place.state = pb.ERASURE_STATE_DONE
    elif status.lag_out:
        place.state, place.is_on_its_way = pb.ERASURE_STATE_PENDING, status.state == PEER_STATE_LIVE
        place.detail = "It has yet to report that it has applied every erasure. See `peer status`."
    else:
        place.state = pb.ERASURE_STATE_BEYOND_REACH
        place.detail = (
            "It has not applied every erasure. Its operator must give this instance "
            "`--allow erase`, and the grants on both sides must let them pass."
        )
    return place
