"""Give a conversation's recording what a session has played, without its credentials."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from spec27_host.gateway.recordings.pacing import with_lasting_order
from spec27_host.gateway.recordings.stand_ins import StandIns
from spec27_host.gateway.recordings.writes import with_places
from spec27_host.gateway.traffic import Traffic
from spec27_host.records.conversation_log import ConversationLog
from spec27_host.records.spellings import Swap, spellings
from spec27_host.records.traffic import Checked, Played, Recorded
from spec27_host.records.transcript import HttpStep
from spec27_host.runtime.entry_point import source_files
from spec27_host.runtime.sessions.request import Request


def hand_over(request: Request, traffic: Traffic, own: list[Recorded]) -> None:
    """Hand over the exchanges that are a session's `own`, once it has ended."""
    opening, log, tape, plan = request.opening, request.log, traffic.tape, traffic.plan
    assert opening.recording is not None

    @cache
    def sources() -> list[str]:
        texts = [turn.user for turn in log.turns]
        for file in source_files(str(request.agent.path), request.agent.root):
            with suppress(OSError):
                texts.append(Path(file).read_text(errors="replace"))
        return texts

    def is_written(value: str) -> bool:
        return any(value in text for text in sources())

    made = [each for each in own if not each.is_fault] if plan.records else []
    if plan.records:
        tape.stand_ins.cover(made, is_written)
    issued = [each for each in tape.stand_ins.all.values() if each.is_issued]
    # The agent may compute with a value that it was handed, and a password may be any word.
    code = _hash(log.mask("\0".join(sources()))) if issued else ""
    evidence = _hash_of_the_evidence(log, tape.stand_ins)
    if (checked := plan.checked) is not None:
        if checked.evidence == evidence:
            log.append(replace(log.described, recorded_checks=checked.passed))
        unrestored = [each.kind for each in issued if each.value in ("", each.text)]
        if unrestored and (checked.code == code or "password" in unrestored):
            log.append(replace(log.described, expected_checks=checked.passed))
    played = Played(
        made=with_lasting_order(with_places(list(map(tape.for_storage, made)))),
        unused=tape.unused(),
        stand_ins=list(tape.stand_ins.all.values()),
        moments=log.transcript.clock[len(opening.past.clock) if opening.past else 0 :],
        zone=request.zone,
        waits=log.transcript.clock_waits,
        checked=Checked(evidence or "", code=code) if evidence or code else None,
    )
    opening.recording.add(played, continues=opening.is_exact_branch)


def _hash_of_the_evidence(log: ConversationLog, stand_ins: StandIns) -> str | None:
    """Hash all that a check can read, with stand-ins. Returns None if it has none."""
    if not stand_ins.all:
        return None
    requests = (s for turn in log.turns for s in turn.steps if isinstance(s, HttpStep))
    evidence = (
        [(turn.reply, turn.tool_calls, turn.task) for turn in log.turns],
        sorted(msgspec.json.encode([s.method, s.url, s.request]).decode() for s in requests),
        log.last_state and log.last_state.changes,
    )
    text = stand_ins.hide(msgspec.json.encode(evidence, enc_hook=str).decode())
    if not any(form and form in text for each in stand_ins.all for form in spellings(each)):
        return None
    text += stand_ins.hide(log.last_state.initial_json.decode()) if log.last_state else ""
    # Any other credential is masked, since a short one could be found from its hash.
    numbered = {each: f"\0{number}" for number, each in enumerate(sorted(stand_ins.all))}
    return _hash(log.mask(Swap(numbered)(text)))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
