"""The public names that `public.txt` does not list. Each file in `surfaces/` has one kind.

A new name fails its test until you add it to the file. Never change or remove a line, except to
make a required input optional.
"""

import enum
import inspect
import json
import re
from importlib import import_module

import pytest
from pinned_project import HERE
from reference import commands

from spec27_host import Agent
from spec27_host.server import create_app
from support import ECHO, ROOT, needs_node, replies
from support import spec27 as run_command


def check(name, lines):
    assert set(lines) == set((HERE / f"surfaces/{name}.txt").read_text().splitlines())


def schema_lines(schema, path, definitions):
    """Yield each key of a JSON Schema, whether it is required, and each value of an enum.

    A reference is followed only if it is among `definitions`.
    """
    if not isinstance(schema, dict):
        return
    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        if name in definitions:
            yield from schema_lines(definitions[name], path, definitions)
        else:
            yield f"{path} has {name}"
    for value in [*schema.get("enum", []), *([schema["const"]] if "const" in schema else [])]:
        yield f"{path} = {json.dumps(value)}"
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}.{key}" + (" (required)" if key in schema.get("required", []) else "")
        yield from schema_lines(inner, f"{path}.{key}", definitions)
    for inner in [*schema.get("anyOf", []), *schema.get("oneOf", []), schema.get("items")]:
        yield from schema_lines(inner, path, definitions)
    yield from schema_lines(schema.get("additionalProperties"), f"{path}.*", definitions)


def test_the_keys_and_values_of_a_spec():
    schema = json.loads(run_command("schema").stdout)
    check("spec", schema_lines(schema, "spec", schema["$defs"]))


@pytest.fixture
def served():
    served = create_app(tokens={"made-up": "default"}, store=":memory:")
    yield served
    served.state.service.store.close()


def test_the_operations_parameters_and_bodies_of_the_api(served):
    def lines(api):
        for path, methods in api["paths"].items():
            for method, operation in methods.items():
                route = f"{method.upper()} {path.removeprefix('/v1/workspaces/{workspace}')}"
                yield f"{route} is {operation['operationId']}"
                for parameter in operation.get("parameters", []):
                    if parameter["in"] != "path":
                        name = f"{route} {parameter['in']} {parameter['name']}"
                        yield name + (" (required)" if parameter["required"] else "")
                        yield from schema_lines(parameter["schema"], name, {})
                answers = {k: v for k, v in operation["responses"].items() if k.startswith("2")}
                for part, body in ({"body": operation.get("requestBody", {})} | answers).items():
                    for media_type, content in body.get("content", {}).items():
                        yield f"{route} {part} {media_type}"
                        yield from schema_lines(content["schema"], f"{route} {part}", {})
        for name, schema in api["components"]["schemas"].items():
            yield from schema_lines(schema, name, {})

    check("api", lines(served.openapi()))


def test_the_names_types_and_labels_of_metrics(served):
    registry = served.state.service.metrics.registry
    labels = {
        name: getattr(c, "_labelnames", ()) for name, c in registry._names_to_collectors.items()
    }
    check(
        "metrics",
        (
            " ".join([metric.name, metric.type, *labels[metric.name]])
            for metric in registry.collect()
            if not metric.name.startswith("spec27_process_")  # These depend on the platform.
        ),
    )


def parameter_lines(name, function):
    """Yield the place of each parameter that a caller can or must pass."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        required = " (required)" if parameter.default is parameter.empty else ""
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{name}({parameter.name}) at {place}{required}"
        elif parameter.kind is parameter.KEYWORD_ONLY and required:
            yield f"{name}({parameter.name}){required}"
    if inspect.iscoroutinefunction(function):
        yield f"{name} is async"


def class_lines(name, value, exported):
    yield from (f"{name} extends {base.__name__}" for base in value.__mro__[1:] if base in exported)
    if issubclass(value, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in value)
        return
    ours = [base for base in value.__mro__ if base.__module__.startswith("spec27")]
    for base in ours:
        for key, member in vars(base).items():
            if (not key.startswith("_") and key not in vars(value)) or key in (
                "__enter__",
                "__aenter__",
            ):
                yield f"{name}.{key}"
            function = getattr(member, "__func__", member)
            made_by_us = name.endswith(("Conversation", "State", "Progress"))
            is_public = not key.startswith("_") or (key == "__init__" and not made_by_us)
            if is_public and inspect.isfunction(function):
                yield from parameter_lines(f"{name}.{key}", getattr(value, key))


def test_what_python_classes_inherit_and_how_functions_are_called():
    modules = map(import_module, ["spec27", "spec27_host", "spec27_host.server"])
    exports = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    lines = []
    for name, value in exports.items():
        if inspect.isclass(value):
            lines += class_lines(name, value, list(exports.values()))
        elif inspect.isfunction(value):
            lines += parameter_lines(name, value)
    check("python", lines)


def test_the_arguments_of_commands():
    def lines(name, usage):
        yield from (f"{name} {flag} (required)" for flag in re.findall(r"--[\w-]+", usage))
        arguments = re.sub(r"--\S+ \S+|\[FLAGS\]|COMMAND", "", usage).split()
        for place, argument in enumerate(arguments):
            many = " and the rest" if "..." in argument else ""
            yield f"{name} argument {place}{many}" + ("" if "[" in argument else " (required)")

    check("arguments", (line for name, usage, _ in commands() for line in lines(name, usage)))


def test_the_options_marker_and_fixture_of_the_pytest_plugin(pytestconfig, spec27):
    parser = pytest.Parser(_ispytest=True)
    pytestconfig.pluginmanager.get_plugin("spec27").pytest_addoption(parser)
    lines = [name for option in parser.getgroup("spec27").options for name in option.names()]
    markers = [line.partition(":")[0] for line in pytestconfig.getini("markers")]
    lines += [f"marker {marker}" for marker in markers if marker.startswith("spec27")]
    for name, method in inspect.getmembers(spec27, inspect.ismethod):
        if name == "__call__" or not name.startswith("_"):
            lines.append(f"spec27.{name}")
            lines += [f"spec27.{name}({key})" for key in inspect.signature(method).parameters]
    check("pytest", lines)


@needs_node
def test_the_javascript_kit(host, write):
    agent = """
        const names = (prefix, object) => Object.getOwnPropertyNames(object)
            .filter((name) => name !== "constructor").map((name) => `${prefix}.${name}`);
        export default () => [
            ...names("spec27", spec27),
            ...names("spec27.context", spec27.context),
            ...names("spec27.Inbox", spec27.Inbox.prototype),
        ].join(" ");
    """
    (reply,) = replies(host, write(agent, "agent.mjs"))
    check("javascript", reply.split())


def test_the_environment_variables_that_the_docs_name_are_read():
    docs = "".join(path.read_text() for path in (ROOT / "docs").rglob("*.md"))
    code = "".join(path.read_text() for path in (ROOT / "spec27_host").rglob("*.py"))
    read = re.findall(r'(?:environ\.get\(|environ\[|envvar=)"(SPEC27_\w+)"', code)
    check("variables", set(re.findall(r"SPEC27_\w+", docs)) & set(read))


def test_the_defaults_of_agent_options(write):
    agent = Agent(write(ECHO))
    values = {name: getattr(agent, name) for name in inspect.signature(Agent).parameters}
    # The interpreter, for one, is found on the machine, and so has no fixed default.
    fixed = {name: v for name, v in values.items() if isinstance(v, bool | int | float | str)}
    check("defaults", (f"{name} = {json.dumps(value)}" for name, value in fixed.items()))


def test_the_documented_error_codes_of_the_api_are_in_use():
    page = (ROOT / "docs/reference/server.md").read_text()
    code = "".join(path.read_text() for path in (ROOT / "spec27_host").rglob("*.py"))
    rows = re.findall(r"^\| (\d{3}) \| (.*?) \|", page, re.M)
    documented = [(status, name) for status, cell in rows for name in re.findall(r"`(\w+)`", cell)]
    check("errors", (f"{status} {name}" for status, name in documented if f'"{name}"' in code))


def test_the_types_of_turn_events():
    source = (ROOT / "spec27_host/agentclash/events.py").read_text()
    check("events", re.findall(r'"((?:turn|conversation)\.[\w.]+)"', source))
