"""The generated reference is current, and every flag and key is described where it is declared."""

import runpy
import subprocess
import sys

from spec27_host.specs.schema import json_schema
from support import ROOT

generator = runpy.run_path(str(ROOT / "docs/generate.py"))


def is_described(text):
    """A default alone is not a description."""
    return bool((text or "").partition("[default:")[0].strip())


def test_the_generated_files_are_current():
    stale = [
        path.name
        for path, text in generator["generated_files"]().items()
        if path.read_text(encoding="utf-8") != text
    ]
    assert not stale, "Run: make docs"


def test_every_command_and_flag_is_described():
    commands = dict(generator["all_commands"]())
    undescribed = [name for name, command in commands.items() if not is_described(command.help)]
    undescribed += [
        f"{name} {parameter.opts[0]}"
        for name, command in commands.items()
        for parameter in command.params
        if not (parameter.hidden or is_described(parameter.help))
    ]
    assert not undescribed


def test_every_key_of_a_spec_is_described():
    schema = json_schema()
    undescribed = [
        f"{name}.{key}"
        for name, form in {"SpecForm": schema, **schema["$defs"]}.items()
        for key, value in form["properties"].items()
        if not is_described(value.get("description"))
    ]
    assert not undescribed


def test_loading_a_spec_reads_no_descriptions():
    """They are read from source files, which would slow every run."""
    code = (
        "import sys; from spec27_host.loading import load_spec; "
        "load_spec({'cases': [{'turns': ['hi']}]}); "
        "assert 'spec27_host.specs.descriptions' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
