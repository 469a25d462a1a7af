"""Remove turns, then words, for as long as a script still fails."""

import re
from collections.abc import Awaitable, Callable, Container, Sequence
from functools import partial

from spec27_host.authoring.shrinking.pinning import Script

_WORD = re.compile(r"(?:[\u3040-\u9fff]|[^\s\u3040-\u9fff]+)\s*")  # CJK has no spaces.


class Reduction:
    """The search for a smaller script that still fails.

    `best` is always a script that was seen to fail, so the search may be stopped at any time.
    """

    def __init__(self, script: Script) -> None:
        self.best = script
        self._tried: set[int] = set()

    async def run(
        self,
        fails: Callable[[Script], Awaitable[bool]],
        required_turns: Container[int],
        verbatim_turns: Container[int],
    ) -> None:
        """Remove turns and words until nothing more can be removed.

        `required_turns` are never removed. No word is removed from `verbatim_turns`.
        """

        async def attempt(script: Script) -> bool:
            if not script or (key := hash(tuple(script.items()))) in self._tried:
                return False
            self._tried.add(key)
            if is_kept := await fails(script):
                self.best = script
            return is_kept

        def with_turns(kept: Sequence[int]) -> Awaitable[bool]:
            return attempt({i: t for i, t in self.best.items() if i in kept or i in required_turns})

        async def with_words(index: int, words: list[str], kept: Sequence[int]) -> bool:
            text = "".join(words[number] for number in kept).strip()
            return bool(text) and await attempt({**self.best, index: text})

        before = None
        while before != self.best:
            before = self.best
            await _remove_chunks(
                [index for index in self.best if index not in required_turns], with_turns
            )
            for index in [index for index in self.best if index not in verbatim_turns]:
                words = _WORD.findall(self.best[index])
                await _remove_chunks(list(range(len(words))), partial(with_words, index, words))


async def _remove_chunks(
    items: list[int], suffices: Callable[[Sequence[int]], Awaitable[bool]]
) -> None:
    """Try removing all the items, then each half, and so on down to each single item.

    A removal is kept if `suffices` accepts the items that remain.
    """
    size = len(items)
    while size:
        end = len(items)
        while end > 0:
            start = max(0, end - size)
            if await suffices(rest := items[:start] + items[end:]):
                items = rest
            end = start
        size = 0 if size == 1 else (size + 1) // 2
