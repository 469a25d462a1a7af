"""Find the environment variables that an agent reads."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from spec27_host.authoring.first_spec.sources import Sources
from spec27_host.neighbours import syntax_tree
from spec27_host.runtime.environment import names_a_secret, salvage_env_file
from spec27_host.runtime.source_code import text_of

_OPENAI = ("OPENAI_API_KEY", "OPENAI_BASE_URL")
_ANTHROPIC = ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")
_GOOGLE = ("GOOGLE_API_KEY", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL")
_AWS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION")
# The variables that each client library reads by itself, keyed by the library's import name.
_READ_BY_LIBRARIES = {
    **dict.fromkeys(["openai", "agents", "langchain_openai"], _OPENAI),
    **dict.fromkeys(["@ai-sdk/openai", "@openai/agents", "@langchain/openai"], _OPENAI),
    **dict.fromkeys(["anthropic", "langchain_anthropic", "claude_agent_sdk"], _ANTHROPIC),
    **dict.fromkeys(["@anthropic-ai/sdk", "@ai-sdk/anthropic", "@langchain/anthropic"], _ANTHROPIC),
    **dict.fromkeys(["google", "langchain_google_genai", "@google/genai"], _GOOGLE),
    **dict.fromkeys(["boto3", "langchain_aws", "strands"], _AWS),
}
# A library with one of these in its name reads NAME_API_KEY.
_VENDORS: tuple[str, ...] = (
    "tavily",
    "groq",
    "mistral",
    "fireworks",
    "together",
    "deepseek",
    "openrouter",
    "xai",
)
_VENDORS += ("pinecone", "exa", "cerebras", "voyage", "firecrawl")
# These libraries take a model's provider in a string, as in "openai:gpt-5".
_LIBRARIES_OF_ANY_PROVIDER = {"pydantic_ai", "langchain", "litellm"}
_PROVIDERS: dict[str, tuple[str, ...]] = {
    "openai": _OPENAI,
    "gpt-": _OPENAI,
    "anthropic": _ANTHROPIC,
    "google": _GOOGLE,
}
_PROVIDERS |= {f"{name}[:/]": (f"{name.upper()}_API_KEY",) for name in _VENDORS}
_IN_JAVASCRIPT = re.compile(r"""\benv(?:\.|\[["'])([A-Z][A-Z0-9_]+)""")
_UNPACKED_IN_JAVASCRIPT = re.compile(r"\{([^{}]*)\}\s*=\s*(?:globalThis\.)?process\.env\b")
_PYTHON_READ_FUNCTIONS = ("getenv", "environ.get", "environ.pop", "environ.setdefault")


def variables_in(sources: Sources, top: Path) -> dict[str, bool]:
    """Map the name of each variable that the sources read to whether the variable is required."""
    found: dict[str, bool] = {}
    for file in sources.files:
        if file.suffix == ".py":
            reads = [read for node in ast.walk(syntax_tree(file)) for read in _python_reads(node)]
        else:
            reads = [(name, False) for name in _javascript_reads(text_of(file))]
        for name, is_required in reads:
            found[name] = found.get(name, False) or is_required
    # A project's example of a .env file names the keys that only its libraries read.
    examples = (top / f".env.{ending}" for ending in ("example", "sample", "template"))
    listed = [name for file in examples for name in salvage_env_file(file) if names_a_secret(name)]
    for name in (*_library_reads(sources), *listed):
        found.setdefault(name, False)
    return {name: found[name] for name in sorted(found) if re.fullmatch(r"\w+", name, re.ASCII)}


def _python_reads(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """Yield each variable that a syntax node reads, and whether the variable is required."""
    match node:
        case ast.Subscript(value=mapping, slice=ast.Constant(str(name)), ctx=ast.Load()):
            if ast.unparse(mapping).endswith("environ"):
                yield name, True
        case ast.Call(func=function, args=[ast.Constant(str(name)), *_]):
            if ast.unparse(function).endswith(_PYTHON_READ_FUNCTIONS):
                yield name, False
        case ast.ClassDef(bases=bases) if any("BaseSettings" in ast.unparse(b) for b in bases):
            yield from _settings_fields(node)


def _settings_fields(node: ast.ClassDef) -> Iterator[tuple[str, bool]]:
    """Yield the variables of a pydantic-settings class, which reads one for each of its fields."""
    prefix = re.search(r"env_prefix\W+(\w+)'", ast.unparse(node))
    for field in node.body:
        if isinstance(field, ast.AnnAssign) and ast.unparse(field.target) != "model_config":
            name = (prefix[1] if prefix else "") + ast.unparse(field.target)
            yield name.upper(), field.value is None


def _javascript_reads(source: str) -> Iterator[str]:
    yield from _IN_JAVASCRIPT.findall(source)
    for names in _UNPACKED_IN_JAVASCRIPT.findall(source):
        yield from re.findall(r"(?:^|,)\s*([A-Z][A-Z0-9_]+)", names)


def _library_reads(sources: Sources) -> Iterator[str]:
    """Yield the variables that the imported model libraries read by themselves."""
    libraries = {name.partition(".")[0] for name in sources.imports}
    for library in libraries:
        yield from _READ_BY_LIBRARIES.get(library, ())
        yield from (f"{n.upper()}_API_KEY" for n in re.split(r"[\W_]", library) if n in _VENDORS)
    if libraries & _LIBRARIES_OF_ANY_PROVIDER:
        text = "".join(map(text_of, sources.files))
        for provider, names in _PROVIDERS.items():
            if re.search(f"""["'.]{provider}""", text):
                yield from names
