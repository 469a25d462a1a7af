"""What an agent's first conversations went on to import, for its templates to learn."""

from __future__ import annotations

_MAX_PARTS = 100


class Lesson:
    """Grows as a scout reports. A template is given all of it, and skips what it already has."""

    def __init__(self) -> None:
        self.modules: list[str] = []
        self.changed: list[str] = []
        """The environment variables that the conversation changed."""
        self.work: list[str] = []
        """What its libraries did on first use."""
        self.is_whole = False
        self.is_new = False
        """Whether it has grown since a template was last given it."""

    def add(self, modules: list[str], changed: list[str], work: list[str], is_whole: bool) -> None:
        new = [name for name in modules[:1] if name not in self.modules]
        if is_whole or (new and len(self.modules) < _MAX_PARTS):
            self.modules += modules if is_whole else new
            self.changed = sorted({*self.changed, *changed})
            self.work, self.is_whole, self.is_new = work, is_whole, True

    @property
    def size(self) -> int:
        return len(self.modules) + len(self.work)

    def give_up(self) -> None:
        self.modules, self.changed, self.work, self.is_whole = [], [], [], True

    def for_a_template(self) -> list[object] | None:
        self.is_new = False
        is_begun = self.is_whole or self.modules
        return [self.modules, self.changed, self.work, self.is_whole] if is_begun else None
