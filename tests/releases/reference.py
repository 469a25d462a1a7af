"""Read the commands from their reference, which `test_reference.py` holds to the program."""

import re

from support import ROOT

_COMMANDS = (ROOT / "docs/reference/commands.md").read_text()
_OPTIONS = (ROOT / "docs/reference/options.md").read_text()


def _flags_in_tables(text):
    """Return the spellings of each flag in the first column of a text's tables."""
    cells = re.findall(r"^\| (`-[^|]*(?:\\\|[^|]*)*)\|", text, re.M)
    return [re.findall(r"`(-[\w-]+)", cell) for cell in cells]


def commands():
    """Yield each command's name, its usage line without the name, and its flags."""
    sections, _, shared = _COMMANDS.partition("\n## Shared flags")
    spellings = {names[0]: names for names in _flags_in_tables(shared)}
    of_agents = _flags_in_tables(_OPTIONS.partition("End of the generated table")[0])
    for section in re.split(r"^#+ (?=spec27)", sections, flags=re.M)[1:]:
        name, flags = section.partition("\n")[0], _flags_in_tables(section)
        for line in re.findall(r"^\[Shared flags.*", section, re.M):
            flags += [spellings[flag] for flag in re.findall(r"`(-[\w-]+)`", line)]
        if "[agent options]" in section:
            flags += of_agents
        usage = re.search(rf"^Usage: `{name}(.*)`", section, re.M)[1]
        yield name, usage, [flag for names in flags for flag in names]
