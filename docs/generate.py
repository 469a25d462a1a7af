"""Write the reference for commands, spec keys and agent options from their declarations.

Run it with `make docs`. `tests/test_reference.py` fails if its output is out of date.
"""

import inspect
import json
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import typer.main

from spec27_host.cli.app import app
from spec27_host.runtime.agent import OPTIONS
from spec27_host.runtime.options import Option
from spec27_host.specs.forms import Form
from spec27_host.specs.model_form import ModelForm
from spec27_host.specs.schema import Shared, json_schema

DOCS = Path(__file__).parent
START_MARKER = "<!-- Start of the generated table. -->"
END_MARKER = "<!-- End of the generated table. -->"

Schema = dict[str, Any]
"""A JSON Schema, or a part of one."""
Command = Any
"""A command of click's. Some versions of typer have their own private copy of its classes."""


def generated_files() -> dict[Path, str]:
    """Return the text that each generated file should have."""
    schema = json_schema()
    options_page = DOCS / "reference/options.md"
    return {
        DOCS / "reference/commands.md": commands_page(),
        DOCS / "reference/spec-keys.md": spec_keys_page(schema),
        DOCS / "spec.schema.json": schema_file(schema),
        options_page: with_options_table(options_page.read_text(encoding="utf-8"), schema),
    }


def schema_file(schema: Schema) -> str:
    note = {"$comment": "`make docs` writes this file from the forms in spec27_host/specs."}
    return json.dumps(note | schema, indent=2) + "\n"


# Markdown


def page(blocks: Iterable[str]) -> str:
    return "\n\n".join(blocks) + "\n"


def table(headers: list[str], rows: Iterable[list[str]]) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(headers), "|" + "---|" * len(headers), *map(line, rows)])


def link_to(heading: str, text: str) -> str:
    """Return a link to a heading of the same page."""
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{text}](#{anchor})"


def as_markdown(text: str) -> str:
    """Mark the flags and wildcards in a help text as code, unless they are marked already."""
    return re.sub(r"`[^`]*`|(--[a-z][a-z-]*|\*)", lambda m: f"`{m[1]}`" if m[1] else m[0], text)


def default_and_meaning(description: str, declared_default: str) -> list[str]:
    """Return two cells. A `[default: VALUE]` at a description's end overrides the declared one."""
    meaning, has_default, rest = description.partition("[default: ")
    default = declared_default
    if has_default:
        default = rest.removesuffix("]")
        is_a_value = re.fullmatch(r"[\w.-]+", default) and default not in ("all", "any")
        default = f"`{default}`" if is_a_value else as_markdown(default)
    return [default, as_markdown(meaning.strip())]


# Commands

SHARED_FLAGS_HEADING = "Shared flags"


def all_commands() -> Iterator[tuple[str, Command]]:
    """Yield `spec27` and each command under it, with the words that run it."""

    def walk(name: str, command: Command) -> Iterator[tuple[str, Command]]:
        yield name, command
        for word, inner in subcommands(command).items():
            yield from walk(f"{name} {word}", inner)

    return walk("spec27", typer.main.get_command(app))


def subcommands(command: Command) -> dict[str, Command]:
    commands = getattr(command, "commands", {})
    return {word: inner for word, inner in commands.items() if not inner.hidden}


def commands_page() -> str:
    blocks = [
        "# Commands",
        "This page lists every command of `spec27`, with its arguments and flags. `make docs` "
        "writes it from the\ndeclarations in `spec27_host/cli`, so make any change there.",
        "Every command takes `-h` or `--help`. A flag that is followed by … may be given several "
        "times.\n[Options](options.md) has the exit statuses, and the flags that configure an "
        "agent.",
    ]
    shared = shared_flags()
    for name, command in all_commands():
        blocks += command_section(name, command, shared)
    blocks += [f"## {SHARED_FLAGS_HEADING}", table(["Flag", "Default", "Meaning"], shared)]
    return page(blocks)


def own_parameters(command: Command) -> list[Any]:
    return [each for each in command.params if not (each.hidden or is_agent_option(each))]


def shared_flags() -> list[list[str]]:
    """Return the row of each flag that means the same in several commands.

    If a flag has more than one such meaning, the commonest is taken.
    """
    flags = (p for _, command in all_commands() for p in own_parameters(command))
    counts = Counter(tuple(parameter_row(flag)) for flag in flags if not is_argument(flag))
    by_spelling: dict[str, list[str]] = {}
    for row, count in counts.most_common():
        if count > 1:
            by_spelling.setdefault(row[0].split()[0], list(row))
    return sorted(by_spelling.values())


def command_section(name: str, command: Command, shared: list[list[str]]) -> Iterator[str]:
    visible = [parameter for parameter in command.params if not parameter.hidden]
    own = own_parameters(command)
    yield f"{'###' if len(name.split()) > 2 else '##'} {name}"
    yield as_markdown(inspect.cleandoc(command.help or ""))
    yield f"Usage: `{usage(name, command, visible)}`"
    if inner := subcommands(command):
        rows = [[link_to(f"{name} {word}", f"`{word}`"), summary(inner[word])] for word in inner]
        yield table(["Command", "Purpose"], rows)
    if own_rows := [row for row in map(parameter_row, own) if row not in shared]:
        yield table(["Argument or flag", "Default", "Meaning"], own_rows)
    if names := [f"`{each.opts[0]}`" for each in own if parameter_row(each) in shared]:
        yield f"{link_to(SHARED_FLAGS_HEADING, 'Shared flags')}: {', '.join(names)}."
    if len(own) < len(visible):
        yield "It also takes the [agent options](options.md#agent-options)."


def summary(command: Command) -> str:
    first_paragraph = (command.help or "").partition("\n\n")[0]
    return as_markdown(" ".join(first_paragraph.split()))


def is_agent_option(parameter: Any) -> bool:
    """Return whether this parameter is one of the agent options, which commands share."""
    prefix, _, name = parameter.name.partition("_")
    return prefix == "agent" and name in OPTIONS


def is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def usage(name: str, command: Command, parameters: list[Any]) -> str:
    words = [name]
    for parameter in parameters:
        if is_argument(parameter):
            value = value_name(parameter)
            words.append(value if parameter.required else f"[{value}]")
        elif parameter.required:
            words.append(f"{parameter.opts[0]} {value_name(parameter)}")
    if any(not is_argument(each) and not each.required for each in parameters):
        words.append("[FLAGS]")
    if subcommands(command):
        words.append("COMMAND")
    return " ".join(words)


def value_name(parameter: Any) -> str:
    name: str = parameter.metavar or parameter.name.upper()
    return name.strip("[]") if is_argument(parameter) else name


def parameter_row(parameter: Any) -> list[str]:
    if is_argument(parameter):
        spelling = f"`{value_name(parameter)}`"
    else:
        value = "" if parameter.is_flag else f" {value_name(parameter)}"
        spelling = ", ".join(f"`{flag}{value}`" for flag in parameter.opts)
        spelling += "…" if parameter.multiple else ""
    default, meaning = default_and_meaning(parameter.help or "", parameter_default(parameter))
    if parameter.envvar:
        default = f"`{parameter.envvar}`, or else {default}" if default else f"`{parameter.envvar}`"
    return [spelling, default, meaning]


def parameter_default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    if parameter.default in (None, "") or parameter.default is False:
        return ""
    return f"`{parameter.default}`"


# Agent options


def with_options_table(options_page: str, schema: Schema) -> str:
    """Return the page of options with a new table between its two markers."""
    before, rest = options_page.split(START_MARKER)
    _, after = rest.split(END_MARKER)
    note = (
        "`make docs` writes this table from the declaration of `Agent`, so make any change there."
    )
    keys = schema["$defs"]["AgentForm"]["properties"]
    rows = (option_row(option, keys[name]) for name, option in OPTIONS.items())
    options = table(["Flag", "Keyword and key", "Type in a spec", "Default", "Meaning"], rows)
    return before + "\n\n".join([START_MARKER, note, options, END_MARKER]) + after


def option_row(option: Option[Any, Any], key: Schema) -> list[str]:
    if option.flag_type is None:
        flag = ""
    elif option.flag_type is bool:
        flag = f"`{option.flag}`"
    else:
        flag = f"`{option.flag} {option.metavar}`" + ("…" if option.flag_type == list[str] else "")
    default = "off" if option.default is False else ""
    kind = type_in_words(key).replace("](#", "](spec-keys.md#")
    return [flag, f"`{option.name}`", kind, *default_and_meaning(option.help, default)]


# Spec keys


class Section(NamedTuple):
    heading: str
    noun: str
    """What another key's type calls this form, as in "a list of cases"."""
    see_also: str
    """The page that explains it, from the folder of the reference."""


SHARED_HEADING = "Shared keys"
# By the name of each form in the JSON Schema, in the order of the page.
SECTIONS = {
    "SpecForm": Section("Spec", "spec", "specs.md"),
    "CaseForm": Section("Case", "case", "specs.md"),
    "Shared": Section(SHARED_HEADING, "shared keys", "specs.md"),
    "TurnForm": Section("Turn", "turn", "specs.md"),
    "Expect": Section("Expect and never", "set of checks", "checks.md"),
    "ToolForm": Section("Tool call", "tool call", "checks.md"),
    "CallForm": Section("Call in a sequence", "call", "checks.md"),
    "RequestForm": Section("HTTP request", "request", "checks.md"),
    "ExceptionsForm": Section("State exceptions", "set of exceptions", "../guides/worlds.md"),
    "AgentForm": Section("Agent", "agent", "options.md"),
    "ModelForm": Section("Simulator", "model", "models.md"),
    "JudgeForm": Section("Judge", "judge", "models.md"),
    "Price": Section("Price", "price", "models.md"),
    "DatasetForm": Section("Dataset", "dataset", "specs.md"),
    "DatabaseForm": Section("Database", "database", "../guides/worlds.md"),
    "ServiceForm": Section("Service", "service", "../guides/worlds.md"),
    "ReplyForm": Section("Fixed reply", "fixed reply", "../guides/worlds.md"),
    "FaultForm": Section("Fault", "fault", "../guides/gateway.md"),
    "InjectForm": Section("Injection", "injection", "../guides/injection.md"),
    "PerturbationsForm": Section(
        "Perturbations", "set of perturbations", "../guides/regressions.md"
    ),
    "Manifest": Section("User simulator", "user simulator", "specs.md"),
    "PhaseForm": Section("Phase", "phase", "specs.md"),
    "ScriptedTurn": Section("Turn of a phase", "phase turn", "specs.md"),
    "Expects": Section("Check in a phase", "phase check", "specs.md"),
    "Calibration": Section("Calibration", "calibration", "../guides/people.md"),
    "PostRun": Section("Post-run settings", "set of post-run settings", "../guides/people.md"),
    "Arena": Section("Arena", "arena", "../guides/people.md"),
}
# The keys that stand in another section, and the sentence that says so.
_SHARED_KEYS = (Shared.model_fields, f"It also takes the {link_to(SHARED_HEADING, 'shared keys')}.")
INHERITED_KEYS: dict[str, tuple[Container[str], str]] = {
    "SpecForm": _SHARED_KEYS,
    "CaseForm": _SHARED_KEYS,
    "AgentForm": (OPTIONS, "It also takes every [agent option](options.md#agent-options)."),
    "JudgeForm": (
        ModelForm.model_fields,
        f"It also takes the keys of the {link_to('Simulator', 'simulator')}.",
    ),
}


def spec_keys_page(schema: Schema) -> str:
    forms = {"SpecForm": schema, "Shared": Shared.model_json_schema(), **schema["$defs"]}
    if missing := forms.keys() - SECTIONS.keys():
        raise SystemExit(f"Add a section for {', '.join(sorted(missing))} to SECTIONS.")
    blocks = [
        "# Spec keys",
        "This page lists every key of a spec. `make docs` writes it from the declarations in "
        "`spec27_host/specs`, so make any\nchange there. [Specs](specs.md) explains the format, "
        "and [`spec.schema.json`](../spec.schema.json) gives the same\ndescriptions to an editor.",
        "The path of a file is relative to the folder of the spec.",
        " · ".join(link_to(each.heading, each.heading) for each in SECTIONS.values()),
    ]
    for name in SECTIONS:
        blocks += form_section(name, forms[name])
    return page(blocks)


def form_section(name: str, form: Schema) -> Iterator[str]:
    section = SECTIONS[name]
    inherited, note = INHERITED_KEYS.get(name, ({}, ""))
    yield f"## {section.heading}"
    yield f"{form['description']}\nSee also [{Path(section.see_also).name}]({section.see_also})."
    if shorthand := shorthands().get(name):
        yield f"A lone value in place of the mapping stands for `{shorthand}`."
    rows = [
        key_row(key, value, key in form.get("required", []))
        for key, value in form["properties"].items()
        if key not in inherited
    ]
    yield table(["Key", "Type", "Default", "Meaning"], rows)
    if note:
        yield note


def shorthands() -> dict[str, str | None]:
    """Return the key that a lone value stands for, by the name of each form."""
    forms = Form.__subclasses__()
    for form in forms:  # The list grows, so that the loop reaches subclasses at any depth.
        forms += form.__subclasses__()
    return {form.__name__: form.shorthand for form in forms}


def key_row(key: str, schema: Schema, is_required: bool) -> list[str]:
    default = schema.get("default")
    if is_required:
        shown = "required"
    elif default in (None, "", [], {}):
        shown = ""
    else:
        shown = f"`{default if isinstance(default, str) else json.dumps(default)}`"
    cells = default_and_meaning(schema.get("description", ""), shown)
    return [f"`{key}`", type_in_words(schema), *cells]


def type_in_words(schema: Schema, *, plural: bool = False) -> str:
    if "anyOf" in schema:
        return alternatives_in_words([each for each in schema["anyOf"] if each != {"type": "null"}])
    if "$ref" in schema:
        section = SECTIONS[schema["$ref"].rpartition("/")[2]]
        return link_to(section.heading, f"{section.noun}s" if plural else section.noun)
    if "enum" in schema or "const" in schema:
        choices = schema.get("enum") or [schema["const"]]
        return either([f"`{choice}`" for choice in choices if choice])
    match schema.get("type"):
        case "array":
            items = schema["items"]
            return f"list of {type_in_words(items, plural=True)}" if items else "list"
        case "object":
            values = schema.get("additionalProperties")
            if isinstance(values, dict):
                return f"mapping of names to {type_in_words(values, plural=True)}"
            return "mapping"
        case "integer":
            return "whole number" + range_in_words(schema)
        case "number":
            return "number" + range_in_words(schema)
        case "boolean":
            return "true or false"
        case "string":
            return "text"
        case _:
            return "any data"


def alternatives_in_words(alternatives: list[Schema]) -> str:
    # A key that takes text also takes 7 or true, as the text that was typed.
    if {"string", "number", "boolean"} <= {each.get("type") for each in alternatives}:
        alternatives = [one for one in alternatives if one.get("type") not in ("number", "boolean")]
    first, items = alternatives[0], alternatives[-1].get("items")
    if items and type_in_words(items) == type_in_words(first):
        return f"{type_in_words(first)}, or a list of them"
    return ", or ".join(map(type_in_words, alternatives))


def either(words: list[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


def range_in_words(schema: Schema) -> str:
    if "exclusiveMinimum" in schema:
        return f" above {schema['exclusiveMinimum']:,}"
    least, most = schema.get("minimum"), schema.get("maximum")
    if least is None:
        return ""
    if most is None:
        return f", {least:,} or more"
    return f", only {least:,}" if least == most else f", {least:,} to {most:,}"


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
