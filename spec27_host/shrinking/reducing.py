"""Remove turns, then words, for as long as a script still fails."""

import re
from collections.abc import Awaitable, Callable, Container, Sequence
from functools import partial

from spec27_host.shrinking.pinning import Script

_WORD = re.compile(r"(?:[\u3040-\u9fff]|[^\s\u3040-\u9fff]+)\s*")  # CJK has no spaces.


class Reduction:
    """`best` is always a script that was seen to fail, so this may be stopped at any time."""

    def __init__(self, script: Script) -> None:
        self.best = script
        self._tried: set[int] = set()

    async def run(
        self,
        fails: Callable[[Script], Awaitable[bool]],
        held_turns: Container[int],
        held_words: Container[int],
    ) -> None:
        """Both name turns: those that must stay, and those that must stay whole."""

        async def attempt(script: Script) -> bool:
            if not script or (key := hash(tuple(script.items()))) in self._tried:
                return False
            self._tried.add(key)
            if is_kept := await fails(script):
                self.best = script
            return is_kept

        def with_turns(kept: Sequence[int]) -> Awaitable[bool]:
            return attempt({i: t for i, t in self.best.items() if i in kept or i in held_turns})

        async def with_words(index: int, words: list[str], kept: Sequence[int]) -> bool:
            text = "".join(words[number] for number in kept).strip()
            return bool(text) and await attempt({**self.best, index: text})

        before = None
        while before != self.best:
            before = self.best
            await _thin([index for index in self.best if index not in held_turns], with_turns)
            for index in [index for index in self.best if index not in held_words]:
                words = _WORD.findall(self.best[index])
                await _thin(list(range(len(words))), partial(with_words, index, words))


async def _thin(items: list[int], suffices: Callable[[Sequence[int]], Awaitable[bool]]) -> None:
    """Try to do without all the items, then without each half, and so on down to each one."""
    size = len(items)
    while size:
        end = len(items)
        while end > 0:
            start = max(0, end - size)
            if await suffices(rest := items[:start] + items[end:]):
                items = rest
            end = start
        size = 0 if size == 1 else (size + 1) // 2
