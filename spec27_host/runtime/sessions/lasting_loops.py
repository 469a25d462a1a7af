"""Tell from its source whether an agent's lasting loop only tidies the agent's own memory.

A server's sweep of expired sessions does, and so can make no request however long it runs. A call
that is not known to be harmless counts against the loop.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from anyio import to_thread

from spec27_host.runtime import source_code
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.entry_point import SUFFIXES

_UNKNOWN = "unknown"  # The sandbox also writes a call of this for code that it cannot show.
_MAX_FUNCTIONS, _MAX_CHARACTERS = 50, 20_000
_LOOP = re.compile(r"(?:^|\0)loop -?(\d{1,18}) (\.py|\.js) ([^\0]*)")
_KEYWORDS_AND_BUILT_INS = re.compile(
    r"if|elif|for|while|in|not|and|or|is|of|return|del|with|await|async|function|catch|except|len"
    r"|list|tuple|dict|set|sorted|any|all|min|max|sum|int|float|str|round|abs|print|Number"
)
_HARMLESS = re.compile(
    r"items|keys|values|entries|from|forEach|filter|time|monotonic|now|utcnow|Date|getTime"
    r"|timedelta|timestamp|total_seconds|sleep|wait|wait_for|is_set|Event|Timer|setTimeout|unref"
    r"|call_later|get_running_loop|debug|info|warn|warning|error|exception|log|collect"
)
# A client has such methods too, so they are harmless only for what the loop iterates over.
_OF_COLLECTIONS = re.compile(
    r"get|has|copy|delete|clear|pop(item|left)?|discard|remove|splice|shift"
)
_CALL = re.compile(r"(?:(\b\w+)?(\.))?(\b\w+|[)\]]|\?\.)\s*\(")
_CALLBACK = re.compile(r"\b(?:forEach|filter|setTimeout)\(\s*(?:\w+\.)*(\w+)\s*[,)]")
_SHOWN = re.compile(r"\b(?:def|function) (\w+)")
_ITERATED = re.compile(
    r"\b(?:of|in) (?:list\()?(?:\w+\.)*(\w+)\s*[):\]]|(\w+)\.(?:items|keys|entries|forEach)\("
)
_READS_A_FIELD = re.compile(r"""\.get\((["'])\w+\1""")
_QUOTED = r"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_PROSE = {
    ".py": re.compile(r'''#.*|"""(?s:.*?)"""''' + _QUOTED),
    ".js": re.compile(r"//.*|/\*(?s:.*?)\*/|`[^`]*`" + _QUOTED),
}
_DEFINITIONS = {
    ".py": r"\bdef NAME\b|\bNAME *= *lambda\b",
    ".js": r"\bfunction\*? NAME\b|(?<![.\w])NAME *\([^()]*\) *\{"
    r"|\bNAME *[:=] *(async\b|function\b|(\([^()]*\)|\w+) *=>)",
}


class Loop(NamedTuple):
    seconds: int
    """How long it waits between two rounds."""
    doubtful_call: str | None
    """A call of its own that may reach beyond the agent's memory."""


class LoopReader:
    """Reads the loops in an agent's statuses, which `late_work.py` in the sandbox describes."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._calls: dict[tuple[str, str], str | None] = {}

    async def loops_in(self, status: bytes) -> list[Loop]:
        loops = []
        for seconds, language, source in _LOOP.findall(status.decode(errors="replace")):
            if (key := (source, language)) not in self._calls:
                self._calls[key] = await to_thread.run_sync(self._doubtful_call_in, *key)
            loops.append(Loop(int(seconds), self._calls[key]))
        return loops

    def _doubtful_call_in(self, source: str, language: str) -> str | None:
        endings = tuple(each for each in SUFFIXES if (each == ".py") == (language == ".py"))
        files = map(source_code.written_text_of, source_code.files_of(self._agent, endings))
        return doubtful_call_in(source, language, list(files))


def doubtful_call_in(source: str, language: str, files: Sequence[str]) -> str | None:
    """Follow a loop's calls into every function of their names in the agent's `files`."""
    texts, followed = [source], set[str]()
    for text in texts:  # The list grows as functions are found.
        code = _without_prose(text if len(text) < _MAX_CHARACTERS else f"{_UNKNOWN}()", language)
        collections = {name for names in _ITERATED.findall(code) for name in names if name}
        shown = set(_SHOWN.findall(code))
        for owner, dot, name in _calls_in(code):
            is_shown = name in shown and (not dot or owner in ("self", "this"))
            if is_shown or (not dot and _KEYWORDS_AND_BUILT_INS.fullmatch(name)):
                continue
            own = list(_definitions_of(name, language, files)) if name.isidentifier() else []
            texts += own * (name not in followed)
            followed.add(name)
            is_known = owner in collections if _OF_COLLECTIONS.fullmatch(name) else own
            is_harmless = is_known or _HARMLESS.fullmatch(name)
            if not is_harmless or len(texts) > _MAX_FUNCTIONS:
                return name if name.isidentifier() and name != _UNKNOWN else "other code"
    return None


def _calls_in(code: str) -> list[tuple[str, str, str]]:
    """Return the owner, the dot and the name of each call, apart from the start of a Timer."""
    for timer in re.findall(r"(\w+) *= *[\w.]*Timer\(", code):
        code = code.replace(f"{timer}.start()", "")
    code = re.sub(r"(Timer\([^()]*\))\.start\(\)", r"\1", code)
    return [*_CALL.findall(code), *(("", "", name) for name in _CALLBACK.findall(code))]


def _without_prose(source: str, language: str) -> str:
    """Leave out comments and strings, apart from the code in a string's braces."""

    def code_in(prose: re.Match[str]) -> str:
        is_a_comment = prose[0].startswith(("#", "/"))
        return "" if is_a_comment else f"'{' '.join(re.findall('{(.*?)}', prose[0]))}'"

    return _PROSE[language].sub(code_in, _READS_A_FIELD.sub(".keys(", source))


def _definitions_of(name: str, language: str, files: Sequence[str]) -> Iterator[str]:
    """Yield each function of this name: its first line, and those indented under it."""
    start = _DEFINITIONS[language].replace("NAME", name)
    pattern = re.compile(rf"(?m)^([ \t]*)(?=\S).*?(?:{start}).*(?:\n(?:\1[ \t)}}].*|(?=\n)))*")
    for found in (each for file in files if name in file for each in pattern.finditer(file)):
        is_whole = found[0].count("{") <= found[0].count("}")
        yield f"def {name}\n{found[0]}" + f" {_UNKNOWN}()" * (not is_whole)
