"""A session's use of the gateway: it attaches each sandbox, and puts what was seen in the turns."""

from collections.abc import Callable
from typing import Any

import anyio
from msgspec.structs import replace

from spec27_host.gateway import outages, steps
from spec27_host.gateway.gateway import Gateway
from spec27_host.gateway.ingress import ProxyIngress, WardenIngress
from spec27_host.gateway.reading import ParsedExchange
from spec27_host.gateway.recordings import loose_tape
from spec27_host.gateway.recordings.redaction import is_credential, without_credentials
from spec27_host.gateway.responders.services import Services
from spec27_host.gateway.rewinder import Rewinder
from spec27_host.gateway.rules import Rules
from spec27_host.gateway.stop import GATEWAY_ERROR
from spec27_host.gateway.traffic import Traffic
from spec27_host.records.past import Past
from spec27_host.records.repeats import Shortener
from spec27_host.records.traffic import FAULT_NOT_FIRED, REPLAY_MISS, Origin, Recorded, TrafficPlan
from spec27_host.records.transcript import (
    AnyStep,
    DeniedStep,
    Ending,
    Failure,
    HttpStep,
    ModelStep,
    ToolCall,
    ToolStep,
    Transcript,
)
from spec27_host.runtime.agent import world_of
from spec27_host.runtime.masking import MASK, mask_data
from spec27_host.runtime.sessions.diagnosis import Breakdown
from spec27_host.runtime.sessions.request import Request

_BY_PROXY = "This machine has no supervisor, so only clients that follow proxy variables were seen."
_NEEDS_A_SUPERVISOR = (
    "{} needs a sandbox that sees every connection, or a request could reach a real service by "
    "mistake. This machine has no seccomp supervisor. Run `spec27 doctor` for the details."
)
_LATE_REQUEST_SECONDS = 2
_MAX_DEPTH = 50
_TOO_DEEP = "(left out: it is nested too deep)"


class Observation:
    """Connects one session to the gateway, and turns the traffic that it sees into steps."""

    def __init__(self, request: Request, plan: TrafficPlan, gateway: Gateway) -> None:
        agent = request.agent
        rules = Rules(
            conversation_id=request.conversation_id,
            open_network=agent.network == "open",
            allow_hosts=agent.allow_hosts,
            keys=request.keys,
            token_limit=agent.token_limit,
            ignore=agent.replay_ignore,
            may_restart=agent.restarts > 0,
            may_branch=request.may_branch,
            authority_files=request.authority_files,
            max_turn_bytes=request.limit,
            mask=request.mask,
        )
        self.traffic = Traffic(rules, plan)
        self.rewinder = Rewinder(self.traffic)
        self._gateway = gateway
        self._outages = outages.OutageWatch(agent.env, plan.turns_with_a_model)
        self._replies = world.replies if (world := world_of(agent)) else {}
        self._mask = request.mask
        self._shortener = Shortener()
        self._detach: Callable[[], object] = lambda: None
        self._is_replayed = False
        self.differing_requests = 0
        """How many requests of an edited agent differed from the recorded ones in its replay."""

    def attach(
        self, channel: int | None, of_services: dict[Origin, int]
    ) -> dict[str, str] | Breakdown:
        """Have the gateway serve a new sandbox, and return the variables that the sandbox needs.

        Returns a Breakdown if the options need a supervisor and this machine has none.
        """
        traffic, services = self.traffic, Services(of_services, self._replies)
        ingress: WardenIngress | ProxyIngress
        if channel is not None:
            ingress = WardenIngress(channel)
        else:
            needs_a_supervisor = {
                "--replay": traffic.plan.replay is not None,
                "A fault": traffic.plan.faults,
                "A service": of_services or self._replies,
                "--token-limit": traffic.rules.token_limit,
                "--restarts under the gateway": traffic.rules.may_restart,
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
        if not past.is_exact:
            return  # The branch's turns get steps of their own.
        shown = Transcript(id=past.id, turns=[turn.shown for turn in past.turns])
        for request in shown.model_requests():  # Later requests refer to the parts of these.
            self._shortener.shorten(request)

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
        if past.is_exact and (
            difference := rewinder.first_difference_for_services(past.service_requests)
        ):
            return difference
        self.differing_requests = rewinder.differing_requests
        if past.is_exact:
            traffic.take()
        rewinder.resume()
        return None

    async def unanswered(self) -> str | None:
        """Wait briefly for the requests under way. Returns the URL of one that has no answer."""

        def waiting() -> list[str]:
            # An event stream may stay open for as long as the agent lives.
            under_way = self.traffic.under_way()
            return [each.url for each in under_way if each.method != "GET" or each.status is None]

        with anyio.move_on_after(_LATE_REQUEST_SECONDS):
            while waiting():
                await anyio.sleep(0.005)
        return next((self._mask(url.partition("?")[0])[:200] for url in waiting()), None)

    def stored_answers(self) -> list[Recorded]:
        """Return the whole conversation's traffic, in the form that answers an edited agent."""
        own = loose_tape.as_stored(self.traffic.tape, self.rewinder.for_a_branch())
        return self.rewinder.inherited + own

    def stopped(self) -> Breakdown | None:
        """Return why the gateway has ended the conversation, if it has."""
        self.traffic.settle()
        if (stop := self.traffic.stop) is None:
            return None
        if stop.reason == REPLAY_MISS:
            return Breakdown(
                Ending.HOST_ERROR, stop.reason, Failure("ReplayMiss", stop.message, hint=stop.hint)
            )
        if stop.reason == GATEWAY_ERROR:
            return Breakdown(Ending.HOST_ERROR, stop.reason, Failure("HostError", stop.message))
        return Breakdown(Ending.LIMIT_EXCEEDED, stop.reason, Failure("LimitExceeded", stop.message))

    def unfired_fault(self) -> Breakdown | None:
        """Return a Breakdown if one of the case's `faults` matched no request."""
        if not (unfired := self.traffic.faults.unfired()):
            return None
        message = f"The fault for {unfired[0].url} never fired, so the case tested nothing of it."
        hint = "The agent made no such request. Compare the fault's url with those of its steps."
        return Breakdown(
            Ending.HOST_ERROR,
            FAULT_NOT_FIRED,
            Failure("FaultNotFired", self._mask(message), hint=hint),
        )

    def add_to_turn(self, reported: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Merge the observed steps into the unmasked fields of a Turn that the agent reported.

        Returns the merged fields twice: masked, and unmasked.
        """
        readings, denials = self.traffic.take()
        seen, tools = self._as_steps(readings, denials)
        if outage := self._outages.in_turn(
            self.traffic.turn, readings, self.traffic.findings.unreached
        ):
            outage = replace(outage, message=without_credentials(self._mask(outage.message)))
        earlier: list[AnyStep] = reported.get("steps", [])
        tools = steps.merge_tools(tools, [s for s in earlier if isinstance(s, ToolStep)])
        others = [*seen, *map(self._masked, (s for s in earlier if isinstance(s, DeniedStep)))]
        calls = [s.usage for s in seen if isinstance(s, ModelStep) and s.usage]
        usage = steps.merge_usage(calls, reported.get("usage"))

        def fields(tools: list[Any]) -> dict[str, Any]:
            in_order = sorted([*others, *tools], key=lambda step: step.started)
            called = [
                ToolCall(s.name, s.arguments, s.result) for s in in_order if isinstance(s, ToolStep)
            ]
            return {"steps": in_order, "tool_calls": called, "usage": usage, "outage": outage}

        return fields(list(map(self._masked, tools))), fields(tools)

    def take_rest(self) -> list[AnyStep]:
        """Return the steps that came after the last turn."""
        seen, tools = self._as_steps(*self.traffic.take())
        if tools:
            self.traffic.findings.add_gap("A model called a tool after the last turn.")
        return [*seen, *map(self._masked, tools)]

    def _as_steps(
        self, readings: list[ParsedExchange], denials: list[DeniedStep]
    ) -> tuple[list[AnyStep], list[ToolStep]]:
        """Return the steps of requests and denials, masked, and of tool calls, unmasked."""
        seen: list[AnyStep] = []
        for reading in readings:
            step = self._masked(reading.step)
            if isinstance(step, ModelStep):
                step = replace(step, request=self._shortener.shorten(step.request))
            self._is_replayed |= reading.step.replayed
            seen.append(step)
        return [*seen, *map(self._masked, denials)], steps.tool_steps(readings)

    def _masked(self, step: AnyStep) -> AnyStep:
        mask = self._mask
        if isinstance(step, DeniedStep):
            return replace(step, target=mask(step.target), hint=mask(step.hint))
        if isinstance(step, ToolStep):
            clean = _without_keys if step.source == "observed" else mask_data
            arguments, result = (
                _or_too_deep(clean, mask, v) for v in (step.arguments, step.result)
            )
            return replace(step, name=mask(step.name), arguments=arguments, result=result)
        request, response = (
            _or_too_deep(_without_keys, mask, v) for v in (step.request, step.response)
        )
        url, error = without_credentials(mask(step.url)), step.error and mask(step.error)
        step = replace(step, url=url, request=request, response=response, error=error)
        if isinstance(step, HttpStep):
            return step
        return replace(step, model=step.model and mask(step.model))

    def describe_view(self, transcript: Transcript) -> None:
        """Note in the transcript how much of the agent's traffic the gateway could see."""
        transcript.gaps = self.traffic.findings.gaps.copy()
        transcript.view = "partial" if transcript.gaps else "whole"
        transcript.replayed = self._is_replayed

    def recording(self) -> tuple[list[Recorded], list[Recorded]]:
        """Return the exchanges to store, and the recorded ones that the agent did not ask for."""
        traffic, tape = self.traffic, self.traffic.tape
        kept = (
            traffic.kept.exchanges[self.rewinder.first_own_index :] if traffic.plan.records else []
        )
        return [tape.normalise(each) for each in kept if not each.is_fault], tape.unused()


def _or_too_deep(clean: Callable[..., Any], mask: Callable[[str], str], value: Any) -> Any:
    """Return `clean(mask, value)`, or a note if the value is nested too deep."""
    try:
        return clean(mask, value)
    except RecursionError:
        return _TOO_DEEP


def _without_keys(mask: Callable[[str], str], value: Any, depth: int = 0) -> Any:
    """Mask the secrets in JSON data, and also anything that looks like a credential.

    A server may hand out tokens that the host was never told of.
    """
    if depth > _MAX_DEPTH:
        raise RecursionError
    if isinstance(value, str):
        return without_credentials(mask(value))
    if isinstance(value, list):
        return [_without_keys(mask, item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return mask_data(mask, value)
    return {
        mask(name): MASK
        if isinstance(item, str) and is_credential(name)
        else _without_keys(mask, item, depth + 1)
        for name, item in value.items()
    }
