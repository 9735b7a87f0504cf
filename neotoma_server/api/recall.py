"""RecallService: what a model should know, as text."""

from functools import partial

from neotoma.v1 import recall_service_pb2 as pb
from neotoma.v1.search_service_pb2 import SEARCH_MODE_KEYWORD, SEARCH_MODE_UNSPECIFIED
from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import Caller
from neotoma_server.parts import Parts
from neotoma_server.recall import answers
from neotoma_server.rpc.service import Service

service = Service(pb.DESCRIPTOR)


@service.unary(pb.RecallRequest, Rule.READER)
async def recall(parts: Parts, caller: Caller, request: pb.RecallRequest) -> pb.RecallResponse:
    if not request.HasField("now"):
        request.now.GetCurrentTime()
    answers.check(request)
    has_words = bool(request.text.strip())
    if not (has_words or request.about):
        return await parts.reader.answer(caller, partial(answers.recall, None), request)
    # Something is always nearest in meaning, so that cannot tell when nothing is relevant.
    mode = (
        SEARCH_MODE_UNSPECIFIED if has_words and not request.only_relevant else SEARCH_MODE_KEYWORD
    )
    return await parts.searching.when_indexed(
        caller, partial(answers.recall, request=request), mode
    )
