"""Find out whether an author's function has read a list of evidence that may be incomplete."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any


def _noting(name: str) -> Callable[..., Any]:
    def note_and_call(items: "NotedList", *arguments: Any) -> Any:
        items.reads.add(name)
        return getattr(list, name)(items, *arguments)

    return note_and_call


class NotedList(list[Any]):
    """A list that adds the name of each method which reads it to `reads`. So do its deep copies."""

    def __init__(self, items: list[Any], reads: set[str]) -> None:
        super().__init__(items)
        self.reads = reads

    def __deepcopy__(self, memo: dict[int, Any]) -> "NotedList":
        return NotedList(deepcopy(self.copy(), memo), self.reads)


for _name in ("iter", "reversed", "len", "getitem", "contains", "eq", "ne", "repr", "add"):
    setattr(NotedList, f"__{_name}__", _noting(f"__{_name}__"))
