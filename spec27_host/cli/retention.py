"""`spec27 delete` and `prune`."""

import math
from typing import TYPE_CHECKING

from spec27_host.cli import flags, output
from spec27_host.cli.flags import argument, option, switch
from spec27_host.records.errors import ConfigError, HostError
from spec27_host.reports.text import counted

if TYPE_CHECKING:
    from spec27_host.store.store import Store

_OWN_WORKSPACE = option(
    "NAME", "Delete only runs of this workspace. [default: default]", envvar="SPEC27_WORKSPACE"
)
_ALL_WORKSPACES = switch("--all-workspaces", "Reach the runs of every workspace in the store.")


def delete(
    names: list[str] = argument(
        "RUN...",
        "The runs to delete. Give each as its id, the first characters of its id, or `last`.",
    ),
    workspace: str | None = _OWN_WORKSPACE,
    all_workspaces: bool = _ALL_WORKSPACES,
    as_json: bool = flags.JSON,
    store: str | None = flags.STORE,
) -> None:
    """Delete runs, with their conversations, reviews and votes."""
    from spec27_host.store import retention

    own = workspace or "default"
    with flags.open_store(store, workspace) as opened:
        if all_workspaces:
            opened.place.workspace = None
        # A name means the same run as in every other command, and is refused if that is not ours.
        found = {run.run_id: run for run in map(opened.run, names)}
        for run in found.values():
            if run.workspace != own and not all_workspaces:
                raise ConfigError(
                    f"The run {run.run_id[:8]} is in the workspace {run.workspace}, not {own}. To "
                    f"delete it, add --workspace {run.workspace} or --all-workspaces."
                )
        run_ids = list(found)
        retention.delete(opened, *run_ids)
        _report(run_ids, [], as_json=as_json)
        _compact(opened)


def prune(
    older_than: float = option(
        "DAYS", "Delete the runs that began more than this many days ago.", default=..., min=0
    ),
    workspace: str | None = _OWN_WORKSPACE,
    all_workspaces: bool = _ALL_WORKSPACES,
    dry_run: bool = switch("--dry-run", "List the runs that would be deleted, and delete nothing."),
    as_json: bool = flags.JSON,
    store: str | None = flags.STORE,
) -> None:
    """Delete old runs, except those that are still under way."""
    from spec27_host.store import retention
    from spec27_host.store.store import NotFound, RunIsBusy

    if not math.isfinite(older_than):
        raise ConfigError("--older-than takes a number of days, such as 30.")
    deleted, under_way = [], []
    with flags.open_store(store) as opened:
        own = None if all_workspaces else workspace or "default"
        for run_id in retention.older_than(opened, older_than, own):
            try:
                if not dry_run:
                    retention.delete(opened, run_id)
                elif opened.run(run_id).status == "running":
                    raise RunIsBusy
                deleted.append(run_id)
            except RunIsBusy:
                under_way.append(run_id)
            except NotFound:
                continue  # Another command has just deleted it.
        _report(deleted, under_way, as_json=as_json, is_done=not dry_run)
        if not dry_run:
            _compact(opened)


def _report(
    deleted: list[str], under_way: list[str], *, as_json: bool, is_done: bool = True
) -> None:
    verb = "Deleted" if is_done else "Would delete"
    lines = [f"{verb} {counted(len(deleted), 'run')}.", *(f"  {run_id}" for run_id in deleted)]
    lines += [f"The run {run_id} is under way, and was kept." for run_id in under_way]
    value = {"deleted": deleted, "under_way": under_way, "dry_run": not is_done}
    output.answer(as_json, value, lines)


def _compact(store: "Store") -> None:
    """Compact the store's file, so that it keeps none of the deleted text."""
    try:
        store.compact()
    except HostError as error:
        raise HostError(
            f"{error} The file may still hold the deleted text. `spec27 prune` compacts it, even "
            "when it deletes nothing."
        ) from None
