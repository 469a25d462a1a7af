"""Store a log's conversations as a run, and score them as any stored conversation is scored."""

import os
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anyio
import msgspec
from anyio import to_thread
from msgspec.structs import replace

from spec27_host import forks
from spec27_host.authoring.importing.conversations import LoggedConversation
from spec27_host.authoring.importing.log import Log, decoded
from spec27_host.engine.playing import result_of
from spec27_host.log import warn_once
from spec27_host.records.cases import Case
from spec27_host.records.conversation_log import ConversationLog
from spec27_host.records.entries import Answered, Described, Ended
from spec27_host.records.results import Result
from spec27_host.records.transcript import IMPORTED, Ending
from spec27_host.reports.text import counted
from spec27_host.runs import stored_secrets
from spec27_host.runs.planning import Choices, Job, blank_result, jobs, settle
from spec27_host.runs.resources import Evaluation
from spec27_host.runs.runner import Runner, Work
from spec27_host.runs.starting import UNREAD, create_run
from spec27_host.runs.suite import Suite
from spec27_host.specs.model import ImportedLog, Spec
from spec27_host.store.store import Store

_PARTLY_STORED = (
    "The import stopped, so the run {0} has only part of the log. To remove it: spec27 delete {0}"
)
_FEW_CONVERSATIONS = 1000
_LEAST_BYTES = 1000  # A result is never much smaller.
_Batch = list[tuple[Job, tuple[str, bytes]]]
_decode_results = msgspec.json.Decoder(dict[int, Result]).decode


def spec_for(log: Log, shared: Spec | None, choices: Choices) -> Spec:
    """Return the spec of the run that stores a log. `shared` was loaded with `shared_only`."""
    name = log.path.name.split(".")[0] or IMPORTED
    spec = shared or Spec(name=name, cases=[], shared_checks=Case(name=IMPORTED, phases=[]))
    imported = ImportedLog(path=os.path.abspath(log.path), count=log.count, tools=sorted(log.tools))
    return settle(replace(spec, name=name, imported=imported), choices)


async def store_log(store: Store, log: Log, spec: Spec, reports: Sequence[str]) -> Runner:
    """Store each conversation, scored by the checks that need no judge.

    Returns the runner that asks the judge and finishes the run.
    """
    suite = Suite.for_scoring([spec], [stored_secrets.mask_of(spec)])
    run, plans = create_run(store, suite, await suite.check_models(), reports)
    if log.skipped:
        run.skipped, run.is_cut_short = log.skipped, log.is_cut_short
        run.notes.append(f"Of {log.path.name}, {counted(log.skipped, 'record')} {UNREAD}")
    if log.unanswered:
        run.notes.append(
            f"The last message has no reply in {log.unanswered:,} of the conversations."
        )
    (evaluation,) = suite.evaluations.values()
    awaiting = 0

    async def scored(batch: _Batch) -> dict[int, Result]:
        return {j.position: await _scored(j, decoded(*row), evaluation, log) for j, row in batch}

    def score_in_a_fork(batch: _Batch) -> bytes:
        with ThreadPoolExecutor(1) as thread:  # This one is in the middle of its event loop.
            return msgspec.json.encode(thread.submit(anyio.run, scored, batch).result())

    # A Python check may keep state, or have effects, from one conversation to the next.
    may_fork = log.count > _FEW_CONVERSATIONS and not any(c.functions for c in spec.checked_cases)
    batches = forks.in_batches(zip(jobs(spec), log.rows(), strict=True), _size_of)
    try:
        with closing(forks.answers_to(batches, score_in_a_fork if may_fork else None)) as answers:
            for batch, answer in answers:
                results = await scored(batch) if answer is None else _decode_results(answer)
                awaiting += sum(result.awaits_judge for result in results.values())
                await to_thread.run_sync(store.save, run.run_id, results, [])
                await to_thread.run_sync(store.update, run)  # Shows that the run is under way.
    except BaseException:
        warn_once(_PARTLY_STORED.format(run.run_id[:8]))
        await suite.aclose()
        raise

    def work() -> Iterator[Work]:
        stored = store.results(run.run_id) if awaiting else ()
        for job, (_, result) in zip(jobs(spec), stored, strict=False):
            if result.awaits_judge:
                yield Work(job, result)

    return Runner(store, run, plans, suite, work(), awaiting)


def _size_of(item: tuple[Job, tuple[str, bytes]]) -> int:
    return max(len(item[1][1]), _LEAST_BYTES)


async def _scored(job: Job, logged: LoggedConversation, evaluation: Evaluation, log: Log) -> Result:
    """Return the result of one logged conversation, masked, and scored without the judge."""
    own = ConversationLog(str(uuid.uuid4()), evaluation.mask)
    called = {call.name for turn in logged.turns for call in turn.tool_calls}
    known = {*evaluation.spec.tools_of(job.agent)} - called
    gaps = [
        f"The log's span {name} may be a tool's." for name in logged.other_spans if name in known
    ]
    gaps = list(map(evaluation.mask, filter(None, [logged.gap, *gaps])))
    instructions = logged.instructions and evaluation.mask(logged.instructions)
    described = Described(log.shows_tools and not gaps, gaps=gaps, instructions=instructions)
    own.extend(described, *map(Answered, logged.turns), Ended(Ending.FINISHED, IMPORTED))
    name = evaluation.mask(logged.name or "")
    result = result_of(blank_result(job, own.transcript.id), own, case=name, trial=0)
    return await evaluation.grader(job.case, job.agent, own).grade(result)
