"""Small AgentClash packs, as mappings."""

ALWAYS = {"key": "v", "type": "contains", "target": "final_output", "expected_from": "literal:"}
GATED = {"dimensions": [{"key": "correctness", "gate": True, "pass_threshold": 1}]}


def say(message, contains=None):
    expects = [{"key": "k", "kind": "contains", "value": contains}] if contains else []
    return {"message": message, "expects": expects}


def scripted(*turns, **more):
    turns = [say(turn) if isinstance(turn, str) else turn for turn in turns]
    return {"actor": "scripted", "turns": turns, **more}


def llm(**more):
    return {"actor": "llm", "persona": "Cross", "model": "m", **more}


def human(**more):
    return {"actor": "human", **more}


def validator(key, expected, type="contains", target="final_output", **config):
    found = {"key": key, "type": type, "target": target, "config": config}
    return found | {"expected_from": f"literal:{expected}"}


def manifest(*phases, **more):
    numbered = [
        {"id": f"p{number}", **({"trigger": "manual"} if number else {}), **phase}
        for number, phase in enumerate(phases or [scripted("hi")])
    ]
    return {"schema_version": 1, "kind": "hybrid", "phases": numbered, **more}


def pack(*phases, case=None, simulator=None, **evaluation):
    scoring = {
        "name": "e",
        "version_number": 1,
        "judge_mode": "hybrid" if "llm_judges" in evaluation else "deterministic",
        "validators": [ALWAYS],
        "scorecard": GATED,
    }
    only = {
        "challenge_key": "c",
        "case_key": "one",
        "user_simulator": manifest(*phases, **simulator or {}),
    }
    return {
        "pack": {"slug": "p", "name": "A pack", "family": "support"},
        "version": {
            "number": 1,
            "execution_mode": "multi_turn",
            "evaluation_spec": scoring | evaluation,
        },
        "challenges": [{"key": "c", "title": "C", "category": "help", "difficulty": "easy"}],
        "input_sets": [{"key": "s", "name": "S", "cases": [only | (case or {})]}],
    }


def only(run):
    (conversation,) = run["conversations"]
    return conversation


def checks(run):
    return {check["name"]: check for check in only(run)["checks"]}
