"""A stored conversation, with its case and its agent as they are needed to play it again."""

from msgspec.structs import replace

from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Result
from spec27_host.runs import keeping
from spec27_host.runs.planning import Choices, replay_flag, settle
from spec27_host.runs.recording_names import with_folders
from spec27_host.store import browsing
from spec27_host.store.store import NotFound, Store


class StoredCase:
    """Finds a stored conversation, and restores its case and its spec.

    `name` is the id of a conversation or of a run. `spec` has only that conversation's agent.
    """

    def __init__(self, store: Store, name: str, choices: Choices) -> None:
        run_id, self.result = _find(store, name)
        self.plan = plan = store.plan(run_id, self.result.spec)
        if plan.spec.log is not None:
            raise ConfigError(
                "This conversation was imported, so it has no agent to replay. To make a case of "
                f"it, run: spec27 import {plan.spec.log} --output FILE"
            )
        self.hidden = [*store.files, *plan.reports]
        own = [agent for agent in with_folders(plan.spec.agents) if agent.name == self.result.agent]
        # The conversation is played live, unless the caller names recordings.
        live = replace(plan.spec, agents=own, record=None, replay=None, prunes=False)
        live = keeping.with_model_keys(live)
        self.mask = keeping.mask_without_agents(settle(live, choices))
        self.spec = settle(keeping.with_services(live, self.mask), choices)
        self.spec.agents[0].name, self.spec.agents[0].folder = own[0].name, own[0].folder
        self.case = next(
            case
            for case in keeping.unmasked_cases(plan, self.mask)
            if case.name == self.result.case
        )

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

    def require_withheld(self) -> None:
        """Raises ConfigError unless the variables that were not stored have been given again."""
        keeping.require_withheld(self.plan, self.spec)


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
