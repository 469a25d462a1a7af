"""Find a value in JSON data by its path. The host reads its users' paths with this too."""

import re
from typing import Any


def at_path(data: Any, path: str, missing: Any = None) -> Any:
    """Return the value at a path such as `choices[0].text` or `messages.-1.content`."""
    for key in re.findall(r"[^.\[\]]+", path.removeprefix("$.")):
        if isinstance(data, dict) and key in data:
            data = data[key]
        elif isinstance(data, list) and re.fullmatch(r"-?\d{1,9}", key):
            if not -len(data) <= int(key) < len(data):
                return missing
            data = data[int(key)]
        else:
            return missing
    return data
