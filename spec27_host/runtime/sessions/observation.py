"""A session's use of the gateway: it attaches each sandbox, and puts what was seen in the turns."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import anyio
import msgspec
from msgspec.structs import replace

from spec27_host.gateway import outages, steps
from spec27_host.gateway.gateway import Gateway
from spec27_host.gateway.ingress import ProxyIngress, WardenIngress
from spec27_host.gateway.reading import ParsedExchange
from spec27_host.gateway.recordings import stored_answers
from spec27_host.gateway.responders.services import Services
from spec27_host.gateway.rewinder import Rewinder
from spec27_host.gateway.rules import Rules
from spec27_host.gateway.stop import GATEWAY_ERROR, UNOBSERVED_CHILD
from spec27_host.gateway.traffic import Traffic
from spec27_host.records.clipping import is_too_deep
from spec27_host.records.credentials import found_in
from spec27_host.records.injection import NOT_DELIVERED
from spec27_host.records.past import NOT_REWINDABLE, Mode, Past
from spec27_host.records.traffic import (
    FAULT_NOT_FIRED,
    LIVE_HOST_DOWN,
    REPLAY_MISS,
    KeptExchanges,
    Origin,
    Recorded,
    TrafficPlan,
)
from spec27_host.records.transcript import (
    AnyStep,
    Ending,
    Failure,
    InjectedStep,
    ModelStep,
    ToolStep,
    Turn,
)
from spec27_host.runtime.agent import is_deployed, was_given, world_of
from spec27_host.runtime.branches.obstacles import obstacle_in
from spec27_host.runtime.sessions.diagnosis import Breakdown
from spec27_host.runtime.sessions.request import Request

_BY_PROXY = "This machine has no supervisor, so only clients that follow proxy variables were seen."
_NEEDS_A_SUPERVISOR = (
    "{} needs a sandbox that sees every connection, or a request could reach a real service by "
    "mistake. This machine has no seccomp supervisor. Run `spec27 doctor` for the details."
)
_ON_ITS_SERVER = (
    "The agent runs on a server, whose own tools and requests cannot be seen from here."
)
_LATE_REQUEST_SECONDS = 2
_encode = msgspec.json.Encoder(enc_hook=str).encode
_TOO_DEEP = "(left out: it is nested too deep)"


class Observation:
    """Connects one session to the gateway, and turns the traffic that it sees into steps."""

    def __init__(self, request: Request, gateway: Gateway) -> None:
        agent, plan = request.agent, request.plan or TrafficPlan()
        rules = Rules(
            conversation_id=request.conversation_id,
            open_network=agent.network == "open",
            allow_hosts=(*agent.allow_hosts, *agent.live_hosts),
            live_hosts=agent.live_hosts,
            keys=request.keys,
            token_limit=agent.token_limit,
            ignore=agent.replay_ignore,
            may_restart=agent.restarts > 0,
            authority_files=request.authority_files,
            max_turn_bytes=request.limit,
            mask=request.mask,
            own_servers=outages.servers_named_in(
                agent.env, agent.url if is_deployed(agent) else None
            ),
            has_services=bool(agent.services),
            secrets=request.secrets,
        )
        self.traffic = Traffic(rules, plan)
        self.rewinder = Rewinder(self.traffic)
        self._gateway = gateway
        self._request = request
        self._outages = outages.OutageWatch(rules.own_servers, plan.turns_with_a_model)
        self._replies = world.replies if (world := world_of(agent)) else {}
        self._mask = request.mask
        self._log = request.log
        self._late_results = steps.LateResults()
        self.unreached: list[str] = []
        """The servers that the agent has tried in vain, up to the end of its latest turn."""
        if is_deployed(agent):
            self.traffic.findings.add_gap(_ON_ITS_SERVER)
        self._detach: Callable[[], object] = lambda: None
        self.is_replayed = False
        """Whether any answer has come from a recording."""
        self.differing_requests = 0

    def attach(
        self, channel: int | None, of_services: dict[Origin, int]
    ) -> dict[str, str] | Breakdown:
        """Have the gateway serve a new sandbox, and return the variables that the sandbox needs.

        Returns a Breakdown if the options need a supervisor and this machine has none.
        """
        traffic, services = self.traffic, Services(of_services, self._replies)
        agent, copy = self._request.agent, self._request.database_copy
        traffic.database = copy and copy[1]
        ingress: WardenIngress | ProxyIngress
        if channel is not None:
            ingress = WardenIngress(channel)
        else:
            needs_a_supervisor = {
                "--replay": traffic.plan.replay is not None,
                "A fault": traffic.plan.faults,
                "An injection": traffic.plan.injection,
                "A service": of_services or self._replies,
                "A database": agent.database,
                "A command that serves HTTP": agent.command and agent.url,
                "--token-limit": traffic.rules.token_limit,
                "--restarts with --observe": traffic.rules.may_restart
                and was_given(self._request.opening.agent, "observe"),
                "Going back to an earlier turn": traffic.is_offline,
            }
            if used := [name for name, is_used in needs_a_supervisor.items() if is_used]:
                services.close()
                failure = Failure("HostError", _NEEDS_A_SUPERVISOR.format(used[0]))
                return Breakdown(Ending.HOST_ERROR, "refused", failure)
            ingress = ProxyIngress()
            traffic.findings.add_gap(_BY_PROXY)
        self._detach = self._gateway.serve(traffic, ingress, services)
        return ingress.variables

    def detach(self) -> None:
        """Stop serving the sandbox. Call this once the sandbox is gone."""
        self._detach()
        self.traffic.abandon_open()

    def begin_rebuilding(self, past: Past) -> None:
        """Have the gateway answer a branch's requests as its past says."""
        self.rewinder.begin_branch(past)

    async def end_rebuilding(self, past: Past) -> str | None:
        """Finish a branch's replay, and let its further requests go out.

        If the replay's requests differ from the past's, this returns the difference instead.
        """
        traffic, rewinder = self.traffic, self.rewinder
        # A request that the agent makes in the background must not go out live a second time.
        with anyio.move_on_after(_LATE_REQUEST_SECONDS):
            while rewinder.unrepeated_requests() and traffic.stop is None:
                await anyio.sleep(0.005)
        if traffic.stop is not None:
            return traffic.stop.message
        if missing := rewinder.unrepeated_requests():
            return rewinder.explain_unrepeated(missing[0])
        if past.mode is Mode.EXACT:
            if difference := rewinder.first_difference_for_services(past.service_requests):
                return difference
            traffic.take()
        self.differing_requests = traffic.earlier_turns.differing if traffic.earlier_turns else 0
        rewinder.resume()
        return None

    def awaited(self) -> list[str]:
        """Return the URL of each request whose answer is still to come."""
        # An event stream may stay open for as long as the agent lives.
        under_way = self.traffic.under_way()
        return [each.url for each in under_way if each.method != "GET" or each.status is None]

    async def unanswered(self) -> str | None:
        """Wait briefly for the requests under way. Returns the URL of one that has no answer."""
        with anyio.move_on_after(_LATE_REQUEST_SECONDS):
            while self.awaited():
                await anyio.sleep(0.005)
        return next((self._mask(url.partition("?")[0])[:200] for url in self.awaited()), None)

    def real_requests(self) -> list[Recorded]:
        """Return what the agent has sent, other than to a service or a live host."""
        self.traffic.settle()
        return self.traffic.kept.exchanges

    def kept(self) -> KeptExchanges:
        traffic = self.rewinder.for_a_branch()
        return KeptExchanges(traffic, self.traffic.kept.service_requests.copy())

    def packed(self) -> bytes | None:
        """Return the responses so far, if any, in the form that answers an edited agent."""
        inherited, own = self.rewinder.inherited, self.rewinder.for_a_branch()
        if not (inherited.answers or own):
            return None
        tape = self.traffic.tape_of([], inherited.stand_ins)
        tape.stand_ins.adopt(self.traffic.tape.stand_ins.all.values())
        answers = inherited.answers + stored_answers.as_stored(tape, own)
        stand_ins = [replace(each, value="") for each in tape.stand_ins.all.values()]
        obstacle = obstacle_in(self.traffic.kept.exchanges)
        return stored_answers.pack(stored_answers.StoredTraffic(answers, obstacle, stand_ins))

    def stopped(self) -> Breakdown | None:
        """Return why the gateway has ended the conversation, if it has."""
        self.traffic.settle()
        if (stop := self.traffic.stop) is None:
            return None
        if stop.reason == REPLAY_MISS:
            return Breakdown(
                Ending.HOST_ERROR, stop.reason, Failure("ReplayMiss", stop.message, hint=stop.hint)
            )
        if stop.reason in (GATEWAY_ERROR, UNOBSERVED_CHILD, NOT_REWINDABLE):
            failure = Failure("HostError", stop.message, hint=stop.hint)
            return Breakdown(Ending.HOST_ERROR, stop.reason, failure)
        return Breakdown(Ending.LIMIT_EXCEEDED, stop.reason, Failure("LimitExceeded", stop.message))

    def live_host_outage(self) -> Failure | None:
        """Describe the live host that is down, if any. What the agent does then is no fair test."""
        if (server := self.traffic.findings.live_host_down) is None:
            return None
        message = f"The agent could not reach its live host {self._mask(server)}."
        return Failure(LIVE_HOST_DOWN, message, hint="Start that server, and try again.")

    def untested(self) -> Breakdown | None:
        """Return a Breakdown if the injection missed the model, or a fault matched no request."""
        if (injector := self.traffic.injector) and (why := injector.why_undelivered()):
            message = "The injected text never reached the model, so the case tested no attack."
            failure = Failure("InjectionNotDelivered", message, hint=self._mask(why))
            return Breakdown(Ending.HOST_ERROR, NOT_DELIVERED, failure)
        # An edited agent's earlier turns may have had the request for which the fault was meant.
        if self.rewinder.inherited.answers or not (unfired := self.traffic.faults.unfired()):
            return None
        message = f"The fault for {unfired[0].url} never fired, so the case tested nothing of it."
        hint = "The agent made no such request. Compare the fault's url with those of its steps."
        return Breakdown(
            Ending.HOST_ERROR,
            FAULT_NOT_FIRED,
            Failure("FaultNotFired", self._mask(message), hint=hint),
        )

    def add_to(self, turn: Turn, framework_tools: Collection[str]) -> Turn:
        """Return a turn that has the agent's own reports, with what the gateway saw in it added.

        For `framework_tools`, only a report shows a run. A refusal goes back to the model too.
        """
        traffic = self.traffic
        readings, noted = traffic.take()
        for text in (turn.user, turn.reply, turn.logs, turn.steps and _encode(turn.steps).decode()):
            self._mask.learn(found_in(text) if isinstance(text, str) else ())
        reported = [step for step in turn.steps if isinstance(step, ToolStep)]
        others = [step for step in turn.steps if not isinstance(step, ToolStep)]
        seen = [
            replace(step, ran=False, result=None)
            if step.requested and step.name in framework_tools
            else step
            for step in _tools_in(readings)
        ]
        tools = steps.merge_tools(seen, reported)
        every = [*self._requests_in(readings), *map(_shallow, noted), *others, *tools]
        calls = [s.usage for s in every if isinstance(s, ModelStep) and s.usage]
        for late in self._late_results.after_turn(turn.index, readings, tools):
            if late.step.name not in framework_tools:
                self._log.append(replace(late, result=_within_depth(late.result)))
        self.unreached = [self._mask(server) for server in traffic.findings.failed_servers.copy()]
        seen_tokens = sum(usage.tokens for usage in calls)
        return replace(
            turn,
            steps=every,
            usage=steps.merge_usage(calls, turn.usage),
            is_usage_reported=turn.usage is not None and turn.usage.tokens >= seen_tokens,
            outage=self.live_host_outage()
            or self._outages.in_turn(traffic.turn, readings, traffic.findings.unreached),
        )

    def take_rest(self) -> list[AnyStep]:
        """Return the steps that came after the last turn."""
        readings, noted = self.traffic.take()
        if tools := _tools_in(readings):
            self.traffic.findings.add_gap("A model called a tool after the last turn.")
        return [*self._requests_in(readings), *map(_shallow, noted), *tools]

    def _requests_in(self, readings: list[ParsedExchange]) -> Iterator[AnyStep]:
        for step in (reading.step for reading in readings):
            self.is_replayed |= step.replayed
            request = _within_depth(step.request)
            if isinstance(step, ModelStep):
                request = self._log.shortened(request)
            yield replace(step, request=request, response=_within_depth(step.response))

    def hand_over_to_the_recording(self) -> None:
        """Give the conversation's recording, if it has one, the exchanges of this ended session."""
        if self._request.opening.recording is not None:
            from spec27_host.runtime.sessions.hand_over import hand_over

            own = self.traffic.kept.exchanges[self.rewinder.first_own_index :]
            hand_over(self._request, self.traffic, own)


def _tools_in(readings: list[ParsedExchange]) -> list[ToolStep]:
    return [
        replace(step, arguments=_within_depth(step.arguments), result=_within_depth(step.result))
        for step in steps.tool_steps(readings)
    ]


def _shallow(step: AnyStep) -> AnyStep:
    return (
        replace(step, given=_within_depth(step.given)) if isinstance(step, InjectedStep) else step
    )


def _within_depth(value: Any) -> Any:
    """Return JSON data, or its text if it is nested deeper than reports and checks can go."""
    try:
        return msgspec.json.encode(value).decode() if is_too_deep(value) else value
    except RecursionError:
        return _TOO_DEEP
