"""Runs a group of writes in one transaction.

Most refusals are found before a write has changed anything, and its neighbours carry on. A few
can only be found afterwards (a required field that the snapshot would lack); those fail the
transaction, and the committer tries the group again in halves.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.write_service_pb2 import WriteResponse
from neotoma_server.core.errors import Refusal
from neotoma_server.core.limits import MAX_REPLY_BYTES
from neotoma_server.instance import Instance
from neotoma_server.signals.announcements import announcement_of
from neotoma_server.store import replies, tables
from neotoma_server.store.events import EventBatch
from neotoma_server.store.log import Head
from neotoma_server.write.admission import Submission
from neotoma_server.write.appending import accept, record_built_in_schemas, record_if_absent
from neotoma_server.write.planning import Plan, resolve
from neotoma_server.write.preconditions import check_against_log, check_outcomes, named_observations
from neotoma_server.write.replying import fill_result, name_possible_duplicates, replay_of
from neotoma_server.write.workspace import Workspace

Answer = WriteResponse | Refusal
Result = TypeVar("Result")


@dataclass(slots=True)
class Committed(Generic[Result]):
    result: Result
    head_before: Head
    event_batches: list[EventBatch]


def commit_group(
    instance: Instance, space: str, submissions: Sequence[Submission]
) -> Committed[list[Answer]]:
    """Gives one answer for each submission.

    No two submissions may share a replay key. One that `goes_alone` comes alone.
    """
    with instance.database.writing() as connection:
        workspace = Workspace(instance, connection, space)
        steps = _plan(workspace, submissions)
        _prefetch(workspace, [step for step in steps if isinstance(step, Plan)])
        answers = [_carry_out(workspace, s) if isinstance(s, Plan) else s for s in steps]
        stored = [
            (submission, answer)
            for submission, answer in zip(submissions, answers, strict=True)
            if isinstance(answer, WriteResponse) and not answer.replayed
        ]
        _finish_replies(workspace, stored)
        if submissions[0].is_dry_run:
            for _, reply in stored:
                reply.ClearField("receipt")
            return Committed(answers, workspace.first_head, [])
        workspace.commit(announcement_of(space))
        return Committed(answers, workspace.first_head, workspace.event_batches)


def _plan(workspace: Workspace, submissions: Sequence[Submission]) -> list[Plan | Answer]:
    replay_keys = [submission.replay_key for submission in submissions]
    first_replies = replies.first_replies(workspace.connection, workspace.space, replay_keys)
    steps: list[Plan | Answer] = []
    for submission in submissions:
        try:
            if first := first_replies.get(submission.replay_key):
                steps.append(replay_of(first, submission, workspace))
            else:
                steps.append(resolve(submission, workspace.catalog))
        except Refusal as refusal:
            steps.append(refusal)
    return steps


def _prefetch(workspace: Workspace, plans: list[Plan]) -> None:
    """One query for the whole group, instead of one for each write."""
    workspace.load_entities(
        entity_id
        for plan in plans
        for resolution in plan.resolutions
        for entity_id in (resolution.entity_id, resolution.to_entity_id)
        if entity_id
    )
    workspace.observations(
        named
        for plan in plans
        for observation in plan.submission.observations
        for named in named_observations(observation)
    )


def _carry_out(workspace: Workspace, plan: Plan) -> Answer:
    try:
        check_against_log(plan, workspace)
    except Refusal as refusal:
        return refusal
    submission = plan.submission
    for observation in submission.prelude:
        record_if_absent(workspace, observation)
    record_built_in_schemas(workspace, submission.observations)
    if submission.read_back:
        workspace.changes.inserts[tables.read_back_tokens].append(submission.read_back)
    receipt, outcomes = accept(
        workspace,
        submission.signed,
        submission.observations,
        plan.resolutions,
        submission.writer,
        submission.written_at_us,
    )
    check_outcomes(outcomes, workspace)
    reply = WriteResponse(position=workspace.head.position, receipt=receipt)
    for outcome in outcomes:
        fill_result(reply.results.add(), outcome, workspace.catalog, submission.caller)
    return reply


def _finish_replies(workspace: Workspace, stored: list[tuple[Submission, WriteResponse]]) -> None:
    name_possible_duplicates(
        workspace,
        [
            result
            for submission, reply in stored
            for result in reply.results
            if result.created and not submission.caller.is_guest
        ],
    )
    for submission, reply in stored:
        if reply.ByteSize() > MAX_REPLY_BYTES:
            raise Refusal(
                reasons.ERROR_REASON_LIMIT_EXCEEDED,
                "The write sets so many fields that its reply would pass 4 MiB. Split it.",
            )
        row = replies.reply_row(workspace.space, submission.replay_key, reply)
        workspace.changes.inserts[tables.replies].append(row)
