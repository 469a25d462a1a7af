"""Write the YAML text of a first spec."""

import json
import re
import shlex
import sys
import textwrap
from typing import Any

import yaml

from spec27_host.authoring.first_spec.settings import Setting

_WIDTH = 100
_CASES = """\
cases:
  - name: answers-a-greeting
    turns: [Hello]
    never: {regex: '^\\s*$'}  # A blank reply. Try `expect: {contains: …}` beside it.

  # A model can play the user, and judge whether the goal was met. It needs --model NAME.
  # - name: gets-help
  #   goal: Find out what the agent can help with
  #   never: {icontains: as an AI language model}
"""
_STATE_CASE = """
  # given goes to setup(). The checks read what state() returns after the last turn.
  # - name: refunds-the-right-order
  #   given: {orders: {A-17: {status: paid}}}
  #   turns: [Refund A-17]
  #   expect: {state: {orders: {A-17: {status: refunded}}}, state_unchanged_elsewhere: true}
"""


def spec_text(settings: list[Setting], file_name: str) -> str:
    command = f"spec27 run {shlex.quote(file_name)}" if file_name.isprintable() else "spec27 run"
    lines = [f"# To run these cases, in this folder: {command}", "agent:"]
    for setting in settings:
        lines += textwrap.wrap(
            setting.comment, _WIDTH, initial_indent="  # ", subsequent_indent="  # "
        )
        if setting.value is not None:
            mark = "" if setting.is_active else "# "
            lines.append(f"  {mark}{setting.key}: {_on_one_line(setting.value)}")
    has_a_world = any(setting.key in ("fixture", "services") for setting in settings)
    return "\n".join([*lines, "", _CASES + (_STATE_CASE if has_a_world else "")])


def _on_one_line(value: Any) -> str:
    """Return a value as YAML that has no line break."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, width=sys.maxsize, allow_unicode=True, sort_keys=False
    )
    inner = text.strip().removeprefix("[").removesuffix("]")
    # JSON is YAML too, and escapes the line breaks that YAML's flow style would keep.
    return json.dumps(value) if re.search(r"[\n\x85\u2028\u2029]", inner) else inner
