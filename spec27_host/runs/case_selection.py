"""Choose among the cases of a run's specs, by name and by tag."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from spec27_host.records.cases import Case
from spec27_host.records.errors import ConfigError
from spec27_host.specs.model import Spec
from spec27_host.specs.problems import suggest

_MAX_SUGGESTED = 50


def choose_cases(specs: Sequence[Spec], patterns: Sequence[str], tags: Sequence[str]) -> list[Spec]:
    """Return the specs with only the cases that match any pattern and have any of the tags.

    A pattern or a tag that matches nothing raises ConfigError, so that a typo cannot skip a test.
    """
    if not (patterns or tags):
        return list(specs)
    every = [(spec, case) for spec in specs for case in spec.cases]
    for pattern in patterns:
        if not any(_matches(pattern, spec, case) for spec, case in every):
            advice = suggest(pattern, [case.name for _, case in every[:_MAX_SUGGESTED]], "cases")
            raise ConfigError(f"--case {pattern} matches no case. {advice}")
    known = dict.fromkeys(tag for _, case in every for tag in case.tags)
    for tag in tags:
        if tag not in known:
            advice = suggest(tag, list(known)[:_MAX_SUGGESTED], "tags")
            raise ConfigError(f"No case has the tag {tag}. {advice}")

    def is_chosen(spec: Spec, case: Case) -> bool:
        is_named = not patterns or any(_matches(pattern, spec, case) for pattern in patterns)
        return is_named and (not tags or any(tag in case.tags for tag in tags))

    chosen = [replace(spec, cases=[c for c in spec.cases if is_chosen(spec, c)]) for spec in specs]
    if not any(spec.cases for spec in chosen):
        raise ConfigError("No case matches both --case and --tag. Leave one of them out.")
    return [spec for spec in chosen if spec.cases]


def _matches(pattern: str, spec: Spec, case: Case) -> bool:
    """Whether a pattern matches a case's name or, if the pattern has a slash, SPEC/CASE."""
    names = [case.name, f"{spec.name}/{case.name}"] if "/" in pattern else [case.name]
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)
