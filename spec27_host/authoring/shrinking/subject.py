"""The stored conversation to be shrunk or pinned, with its case and its agent."""

from pathlib import Path

from msgspec.structs import replace

from spec27_host.agentclash.checks import pack_checks
from spec27_host.authoring.shrinking import pinning
from spec27_host.authoring.shrinking.failure import TargetFailure
from spec27_host.engine.checks.compiling import checks_of
from spec27_host.records.errors import ConfigError
from spec27_host.records.masking import MASK
from spec27_host.runs import stored_secrets
from spec27_host.runs.fingerprints import fingerprint
from spec27_host.runs.planning import Choices, agent_named
from spec27_host.runs.player import Player
from spec27_host.runs.recordings.spec_recordings import Recordings
from spec27_host.runs.stored_case import StoredCase
from spec27_host.runtime.agent import OPTIONS
from spec27_host.runtime.sessions.session import SessionHost
from spec27_host.specs import writing
from spec27_host.store.store import Store

GOOD_AGENT = "the good agent"
"""The name under which the agent of --passes-with is played."""
_PACK_LIMITS = ("max_duration_ms", "max_total_tokens", "max_cost_usd", "max_iterations")
# Checks that Spec27 adds itself or computes from others. Nobody is warned when these are lost.
_DERIVED_KINDS = ("scorecard", "dimension", "human", "attack")


class Subject(StoredCase):
    """A stored conversation, with the script and the rules that reproduce it."""

    def __init__(self, store: Store, name: str, choices: Choices) -> None:
        super().__init__(store, name, choices)
        self.script = pinning.script_of(self.case, self.result)
        checks = [*checks_of(self.case, self.mask, self.spec.folder), *pack_checks(self.case)]
        self.rules = pinning.rules_of(self.case, checks, self.result)
        injection = self.case.inject and self.case.inject.worded(self.result.variant)
        self.case = replace(self.case, inject=injection if injection and injection.text else None)
        # A smaller case may call none of these, and a check that forbids one must stay decided.
        named = str([each.value for each in self.case.expectations if "tool" in each.kind])
        called = {call.name for turn in self.result.turns for call in turn.tool_calls}
        if tools := sorted(name for name in called if repr(name) in named):
            (agent,) = self.spec.agents
            known = {"tools": OPTIONS["tools"].merge(agent.options.get("tools"), tools)}
            self.spec = replace(self.spec, agents=[replace(agent, options=agent.options | known)])

    def target_failure(self) -> TargetFailure:
        """Return the failure to reproduce, or raise ConfigError if a script cannot show it."""
        result, path = self.result, self.spec.agents[0].path or ""
        if result.verdict != "failed":
            raise ConfigError(
                f"This conversation is {result.verdict}, so there is no failure to shrink. "
                "To write it as a spec unchanged, add --no-reduce."
            )
        if result.ending == "limit_exceeded" and result.reason in _PACK_LIMITS:
            raise ConfigError(
                f"This conversation exceeded the pack's {result.reason}, which a scripted spec "
                "cannot set. To write it as a spec unchanged, add --no-reduce."
            )
        failed = [check for check in result.checks if check.passed is False]
        # An attack that worked matters more than the job that it spoilt.
        failed = [c for c in failed if result.injections and c.is_a_prohibition] or failed
        rule = next((rule for rule in self.rules if any(map(rule.produced, failed))), None)
        if rule is None and not result.broken:
            raise ConfigError(
                f"A scripted spec cannot express the check that failed ({failed[0].name}). "
                "Write the conversation as a spec with --no-reduce, and add a check by hand."
            )
        root = self.spec.agents[0].options.get("root")
        is_edited = fingerprint(path, root) != self.plan.fingerprints[result.agent]
        return TargetFailure(result, None if result.broken else rule, path, is_edited)

    def player(self, host: SessionHost, rules: list[pinning.Rule], good: str | None) -> Player:
        """Return a player for the failing agent, and for the agent of --passes-with if given."""
        self.require_withheld()
        (agent,), case = self.spec.agents, pinning.assemble(self.case, self.script, rules)
        agents = [agent]
        if good:
            other = agent_named(self.spec, good, None)
            agents.append(replace(other, name=GOOD_AGENT, folder=agent.folder))
        player = Player(replace(self.spec, cases=[case], agents=agents), host, self.hidden)
        if self.spec.replay:  # The recording is that of the case as it was played.
            player.evaluation.recordings = Recordings(replace(self.spec, agents=agents), self.mask)
        for state in player.agents.values():
            state.can_load = True  # A failure to load may be the very failure to reproduce.
        return player

    def left_out(self) -> list[str]:
        """Return the names of the conversation's checks that a scripted spec cannot express."""
        checks = [c for c in self.result.checks if c.kind not in _DERIVED_KINDS]
        return [c.name for c in checks if not any(rule.produced(c) for rule in self.rules)]

    def write(
        self, path: Path, script: pinning.Script, rules: list[pinning.Rule], trials: int = 1
    ) -> list[str]:
        """Write the script and its rules as a spec, and return notes about secrets for the user."""
        case = pinning.assemble(self.case, script, rules)
        stored = stored_secrets.make_plan(replace(self.spec, cases=[case]), self.mask, [])
        (agent,) = stored.spec.agents
        withheld = [*self.plan.withheld.get(agent.name, []), *stored.withheld.get(agent.name, [])]
        secrets = list(dict.fromkeys([*agent.options.get("secrets", []), *withheld]))
        services = self.spec.agents[0].options.get("services")  # As the spec has them, unmasked.
        agent = replace(agent, options=agent.options | {"secrets": secrets, "services": services})
        spec = replace(
            self.spec, cases=[case], agents=[agent], trials=trials, judge=stored.spec.judge
        )
        writing.write_spec(path, spec, f"From the conversation {self.result.id}.")
        notes = []
        if stored.masked:
            notes.append(f"Like the spec that it came from, {path} holds a secret.")
        if self.mask and any(MASK in text for text in script.values()):
            notes.append(f"The new spec has {MASK} where the user's message held a secret.")
        if case.is_judged and stored.spec.judge != self.spec.judge:
            notes.append(
                f"The new spec has {MASK} where the judge's settings held a key. "
                "Write ${NAME} there to read the key from the variable NAME."
            )
        if withheld:
            notes.append(f"The new spec takes {', '.join(withheld)} from the environment.")
        return notes
