"""Have the gateway answer from a conversation's earlier turns, for a restart or a branch."""

from spec27_host.gateway.outages import codecs_of
from spec27_host.gateway.recordings.stored_answers import StoredTraffic
from spec27_host.gateway.responders.replaying import AlreadySent, EarlierTurns, EditedTurns
from spec27_host.gateway.traffic import Traffic
from spec27_host.records.past import Mode, Past
from spec27_host.records.traffic import SAFE_METHODS, Recorded

_NOT_REQUESTS = ("LOOKUP", "CONNECT")


class Rewinder:
    """Takes a conversation's traffic back to its start, and checks what is then requested again.

    Only the session's thread uses it.
    """

    def __init__(self, traffic: Traffic) -> None:
        self.first_own_index = 0
        """In a branch, the index among the kept exchanges of the first that the branch made."""
        self.inherited = StoredTraffic([])
        """In a branch of an edited agent, the stored responses of the earlier turns."""
        self._traffic = traffic
        self._ids_from_failed_attempts: set[int] = set()

    def begin_restart(self) -> None:
        """Until `resume`, answer from the earlier turns, and add no steps."""
        traffic, kept = self._traffic, self._traffic.kept
        with traffic.lock:
            traffic.abandon_open()
            failed = (id(each) for each in kept.exchanges if each.turn == traffic.turn)
            self._ids_from_failed_attempts.update(failed)
            kept.service_requests = [e for e in kept.service_requests if e.turn != traffic.turn]
            traffic.earlier_turns = EarlierTurns(traffic.tape_of(self._without_failed_attempts()))
            traffic.has_steps_already = True
            traffic.repeats_turns = traffic.turn > 0
            traffic.requests_by_port.clear()

    def begin_branch(self, past: Past) -> None:
        """Until `resume`, answer only from the traffic of `past`, unless that is live."""
        traffic, earlier = self._traffic, past.traffic or []
        unsafe = (e for e in past.later_traffic if e.method not in (*SAFE_METHODS, *_NOT_REQUESTS))
        sent = [e for e in unsafe if not (e.is_fault or codecs_of(e))]
        traffic.repeats_turns = bool(past.turns) and not past.mode.is_live
        if past.mode is Mode.EXACT:
            traffic.has_steps_already = True
            traffic.findings.tokens = sum(turn.usage.tokens for turn in past.turns if turn.usage)
            traffic.findings.gaps += past.gaps
            traffic.earlier_turns = EarlierTurns(traffic.tape_of(earlier), traffic.faults)
            traffic.kept.begin_with(earlier)
            self.first_own_index = len(earlier)
            traffic.already_sent = AlreadySent(traffic.tape_of(sent).take) if sent else None
        elif past.mode is Mode.EDITED:
            tape = traffic.tape_of([], past.stand_ins)
            traffic.earlier_turns = EditedTurns(earlier, tape, traffic.faults, lambda: traffic.turn)
            later = EditedTurns(sent, tape, traffic.faults, lambda: traffic.turn)
            traffic.already_sent = AlreadySent(later.take_identical) if sent else None
            self.inherited = StoredTraffic(earlier, stand_ins=past.stand_ins)
            for each in traffic.plan.replay or []:  # Use up the recording's earlier turns too.
                if each.turn < len(past.turns) and each.method not in _NOT_REQUESTS:
                    traffic.tape.take(each)

    def resume(self) -> None:
        """Stop answering from the earlier turns."""
        traffic = self._traffic
        with traffic.lock:
            traffic.settle()
            traffic.earlier_turns, traffic.has_steps_already = None, False
            traffic.repeats_turns = False

    def for_a_branch(self) -> list[Recorded]:
        """Return the exchanges that a branch replays.

        They include the requests that are under way, which a branch must not send again either.
        """
        with self._traffic.lock:
            unfinished = [each.as_recorded() for each in self._traffic.under_way()]
            return self._without_failed_attempts() + unfinished

    def _without_failed_attempts(self) -> list[Recorded]:
        """Return the kept exchanges, except those of attempts that ended in a restart."""
        self._traffic.settle()
        failed = self._ids_from_failed_attempts
        return [each for each in self._traffic.kept.exchanges if id(each) not in failed]

    def unrepeated_requests(self) -> list[Recorded]:
        """Return the earlier turns' requests that their replay has not made."""
        earlier = self._traffic.earlier_turns
        return [e for e in earlier.unused() if e.method not in _NOT_REQUESTS] if earlier else []

    def first_difference_for_services(self, earlier: list[Recorded]) -> str | None:
        """Describe how the replay's requests to services differ from `earlier`, or return None."""
        traffic = self._traffic
        with traffic.lock:
            traffic.settle()
            tape = traffic.tape_of(earlier)
            for each in traffic.kept.service_requests:
                if tape.take(each) is None:
                    return f"In turn {each.turn}: {tape.explain_miss(each)[0]}"
        return next(map(self.explain_unrepeated, tape.unused()), None)

    def explain_unrepeated(self, request: Recorded) -> str:
        """Return the message for a request that the replay of the earlier turns did not make."""
        what = self._traffic.tape.describe_loosely(request).partition("\n")[0][:200]
        when = f"In turn {request.turn}" if request.turn >= 0 else "While loading"
        return f"{when}, the request {what} was not made again."
