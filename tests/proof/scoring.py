"""Score a transcript that a test has built, as a stored conversation is scored."""

import json

import anyio

from spec27_host.loading import load_spec
from spec27_host.records.masking import Masker
from spec27_host.records.results import Result
from spec27_host.records.state import WorldRecord
from spec27_host.records.transcript import Ending, Turn
from spec27_host.runs.resources import Evaluation


def world(before, after, **more):
    return WorldRecord.between(json.dumps(before).encode(), json.dumps(after).encode(), **more)


def score(checks, *replies, steps=(), **fields):
    """Return the verdict and the reasons. The steps are those of the first turn."""
    replies = replies or ["Done."]
    spec = load_spec({"cases": [{"turns": ["hi"] * len(replies), **checks}]})
    (case,) = spec.cases
    turns = [
        Turn(index=n, user="hi", reply=reply, phase=case.phases[0].id, steps=[*steps] * (n == 0))
        for n, reply in enumerate(replies)
    ]
    fields = {"ending": Ending.FINISHED, "reports_tools": True} | fields
    result = Result(id="c", agent="a", case=case.name, trial=0, turns=turns, **fields)
    grader = Evaluation(spec, Masker([]), plays=False).grader(case, "a", None)
    found = anyio.run(grader.grade, result)
    return found.verdict, " ".join(check.reason for check in found.checks)
