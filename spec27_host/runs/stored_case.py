"""A stored conversation, with its case and its agent as they are needed to play it again."""

import os

from msgspec.structs import replace

from spec27_host.records.errors import ConfigError
from spec27_host.records.masking import Masker
from spec27_host.records.results import Result
from spec27_host.runs import stored_secrets
from spec27_host.runs.answer_files import of_other_specs
from spec27_host.runs.fingerprints import edited_files
from spec27_host.runs.openings import agents_of, opening_for
from spec27_host.runs.planning import Choices, Job, replay_flag, settle, with_current_options
from spec27_host.runs.recordings.names import with_folders
from spec27_host.runtime.branches import pasts
from spec27_host.runtime.opening import Opening
from spec27_host.specs.model import Spec
from spec27_host.store import browsing
from spec27_host.store.store import NotFound, Store


class StoredCase:
    """Finds a stored conversation, and restores its case and its spec.

    `name` is the id of a conversation or of a run. `spec` has only that conversation's agent. With
    `follows_edits`, the agent has the options that its spec's file has now, and `note` says so.
    """

    def __init__(
        self, store: Store, name: str, choices: Choices, *, follows_edits: bool = False
    ) -> None:
        run_id, self.result = _find(store, name)
        self.plan = plan = store.plan(run_id, self.result.spec)
        if plan.spec.imported is not None:
            raise ConfigError(
                "This conversation was imported, so it has no agent to replay. To make a case of "
                f"it, run: spec27 import {plan.spec.imported.path} --output FILE"
            )
        self.hidden = [*store.files, *plan.reports, *of_other_specs([plan.spec])]
        own = [agent for agent in with_folders(plan.spec.agents) if agent.name == self.result.agent]
        # The conversation is played live, unless the caller names recordings.
        live = replace(plan.spec, agents=own, record=None, replay=None, prunes=False)
        self.note: str | None = None
        if follows_edits and plan.spec.path and os.path.isfile(plan.spec.path):
            mask = stored_secrets.mask_of(live)
            if os.path.basename(plan.spec.path) in edited_files(plan, mask):
                live = self._as_edited(live, mask)
        self.mask = stored_secrets.mask_of(settle(live, choices))
        whole = stored_secrets.restored(live, plan.masked, self.mask)
        self.case = next(case for case in whole.cases if case.name == self.result.case)
        self.spec = settle(whole, choices)
        self.spec.agents[0].name, self.spec.agents[0].folder = own[0].name, own[0].folder

    def _as_edited(self, stored: Spec, mask: Masker) -> Spec:
        """Return the stored spec with its agent's current options, and note what has changed."""
        from spec27_host.loading import load_spec

        current, (old,) = load_spec(stored.path or ""), stored.agents
        spec = replace(
            stored,
            agents=[with_current_options(old, current)],
            world=current.world,
            replay_ignore=current.replay_ignore,
            files=list(dict.fromkeys([*stored.files, *current.files])),
        )
        # Compared as they would be stored, without their secrets.
        (new,) = stored_secrets.make_plan(settle(spec, Choices()), mask, []).spec.agents
        if changed := [
            n for n in old.options | new.options if old.options.get(n) != new.options.get(n)
        ]:
            self.note = (
                f"{os.path.basename(stored.path or '')} has changed since the run, so the agent "
                f"now has its current {', '.join(sorted(changed))}."
            )
        return spec

    @property
    def replay_advice(self) -> str | None:
        """A warning, if the conversation was replayed and will now call the real servers."""
        flag = replay_flag(self.plan.spec)
        if flag is None or self.spec.replay:
            return None
        return (
            "this conversation was replayed, but the agent will now call the real servers. To use "
            f"the recordings again, add {flag}"
        )

    def opening(self, turn: int | None, *, live: bool, how_to_ask: str) -> Opening:
        """Return the opening of a branch that stands just before `turn`. Raises ConfigError.

        The default is the turn that failed or, if none failed, the end of the conversation.
        """
        self.require_withheld()
        result, recording = self.result, None
        (agent,) = agents_of(self.spec, self.hidden).values()
        past = pasts.for_an_edited_agent(agent, result, result.packed_traffic)
        if (count := result.turn_to_reopen if turn is None else turn) > len(past.turns):
            raise ConfigError(
                f"--turn {count} is past the end of this conversation. Give 0 to {len(past.turns)}."
            )
        past = pasts.to_keep(past, count, live=live, how_to_ask=how_to_ask)
        if self.spec.replay:
            from spec27_host.runs.recordings.spec_recordings import Recordings

            job = Job(0, self.case, result.trial, result.agent, result.variant)
            recording = Recordings(self.spec, self.mask).read(job)
        return opening_for(agent, self.case, result, recording).branch(past)

    def require_withheld(self) -> None:
        """Raises ConfigError unless the variables that were not stored have been given again."""
        stored_secrets.require_withheld(self.plan, self.spec)


def _find(store: Store, name: str) -> tuple[str, Result]:
    """Find a conversation and its run's id. A run means its first failure or only conversation."""
    try:
        return store.conversation(name)
    except NotFound as error:
        try:
            run = store.run(name)
        except NotFound:
            raise error from None
    filters = browsing.Filters(verdict="failed" if run.total > 1 else "")
    if found := browsing.page(store, run.run_id, filters, limit=1):
        _, result = found[0]
        return run.run_id, result
    raise ConfigError(f"Nothing failed in the run {run.run_id[:8]}. Name a conversation.")
