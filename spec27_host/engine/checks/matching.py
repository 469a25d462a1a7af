"""Compare JSON data with a spec's pattern, and say how it differs."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import anyio

from spec27_host.engine.checks import operators, patterns, reprs, shapes, values
from spec27_host.engine.checks.typography import simplify
from spec27_host.engine.checks.values import parse_json
from spec27_host.records.masking import mask_data
from spec27_host.records.state import Path, path_text
from spec27_host.wildcards import matches

_MAX_SHOWN_CHARACTERS = 200


class Problem(NamedTuple):
    """One reason why some data is not known to match. `text` has no full stop."""

    kind: Literal["differs", "unknown", "misfit"]
    """`unknown` data cannot be compared. A `misfit` is a pattern that no such data could match."""
    text: str


class Comparison(list[Problem]):
    """All that keeps some data from matching a pattern. It is empty if the data matches."""

    @property
    def differences(self) -> list[str]:
        return [problem.text for problem in self if problem.kind == "differs"]

    @property
    def doubt(self) -> str | None:
        """A sentence on why it is not known whether the data matches, or None if it is known."""
        doubtful = ("misfit",) if self.differences else ("misfit", "unknown")
        text = next((problem.text for problem in self if problem.kind in doubtful), None)
        return text and (text if text.endswith("?") else f"{text}.")


def show(value: Any, mask: Callable[[str], str]) -> str:
    """Return a value as JSON text for a message, masked and shortened.

    Masking comes first, since half of a secret would not be recognised.
    """
    try:
        text = json.dumps(mask_data(mask, value), ensure_ascii=False)
    except RecursionError:
        return "(deeply nested data)"
    return text if len(text) <= _MAX_SHOWN_CHARACTERS else text[:_MAX_SHOWN_CHARACTERS] + "…"


@dataclass
class Matcher:
    """Compares data with patterns. Keys that a pattern does not name are ignored."""

    mask: Callable[[str], str]
    is_generous: bool = False
    """For a prohibition: match members of lists and other spellings, and look for misfits."""
    is_exact: bool = False
    """Whether the data may have no other keys, and must have the types of the pattern."""
    hides_a_secret: Callable[[object], bool] = lambda value: False
    may_lack: Callable[[Path, str], bool] = lambda path, key: False
    """Whether it is known to be harmless that the mapping at a path lacks a key."""
    is_untouched: Callable[[Path], bool] = lambda path: False
    """Whether the value at a path is known to be none of the agent's doing."""

    async def compare(
        self, wanted: Any, found: Any, name: str, siblings: Collection[Any] = ()
    ) -> Comparison:
        """Compare `found`, which messages call `name`. `siblings` are data of the same form."""
        problems = self._problems(wanted, found, [name], siblings)
        if "$regex" in str(wanted):  # A search may take seconds.
            return await anyio.to_thread.run_sync(Comparison, problems)
        return Comparison(problems)

    def _problems(
        self, wanted: Any, found: Any, path: Path, siblings: Collection[Any] = ()
    ) -> Iterator[Problem]:
        # Data that has operators of its own, such as a query for MongoDB, is compared as it is.
        if operators.is_a_test(wanted) and not operators.is_a_test(found):
            for name, operand in wanted.items():
                yield from self._of_operator(name, operand, found, path)
            return
        if isinstance(wanted, dict | list) and isinstance(found, str) and not self.is_exact:
            # Models give a tool's arguments as JSON text, and agents often report them so.
            found = parsed if isinstance(parsed := parse_json(found), dict | list) else found
        is_lenient = self.is_generous and not self.is_exact
        if isinstance(wanted, dict) and isinstance(found, dict):
            if found and not (wanted or self.is_generous) and shapes.holds_records(found):
                yield self._mismatch(wanted, found, path)  # It is meant as an empty collection.
            yield from self._of_mapping(wanted, found, path, siblings)
        elif is_lenient and isinstance(found, list) and wanted != []:
            for member in wanted if isinstance(wanted, list) else [wanted]:
                yield from self._of_members(member, found, path)
        elif isinstance(wanted, list) and isinstance(found, list) and len(wanted) == len(found):
            for index, pair in enumerate(zip(wanted, found, strict=True)):
                yield from self._problems(*pair, [*path, index], found)
        elif is_lenient and isinstance(wanted, list) and len(wanted) == 1:
            if any(self._problems(wanted[0], found, path)):
                yield self._mismatch(wanted, found, path)
        elif not self._is_same(wanted, found) or self.hides_a_secret(found):
            yield self._mismatch(wanted, found, path)

    def _of_mapping(
        self, wanted: dict[str, Any], found: dict[str, Any], path: Path, siblings: Collection[Any]
    ) -> Iterator[Problem]:
        for key, item in wanted.items():
            own = key
            if key not in found and self.is_generous and (plain := values.letters_of(key)):
                similar = (name for name in found if abs(len(name) - len(key)) < 4)
                own = next((name for name in similar if values.letters_of(name) == plain), key)
            if own in found:
                yield from self._problems(item, found[own], [*path, own], found.values())
            else:
                yield from self._of_missing_key(key, item, found, path, siblings)
        if self.is_exact:
            extra = found.keys() - wanted.keys()
            yield from (
                Problem("differs", f"{path_text([*path, k])} should not be there")
                for k in sorted(extra)
            )

    def _of_missing_key(
        self, key: str, wanted: Any, found: dict[str, Any], path: Path, siblings: Collection[Any]
    ) -> Iterator[Problem]:
        place = self.mask(path_text([*path, key]))
        exists = wanted.get("$exists") if operators.is_a_test(wanted) else None
        # Here the outcome rests on the key's absence, which a mistake in the key would cause too.
        is_relied_on = (self.is_generous or exists is False) and not self.is_exact
        is_known = not is_relied_on or any(isinstance(s, dict) and key in s for s in siblings)
        if any(map(self.hides_a_secret, found)):
            yield Problem("unknown", f"A key beside {place} is a secret that was not stored")
        elif not is_known and (mistake := shapes.mistake_in_key(key, wanted, found)):
            yield Problem("misfit", f"There is no {place}. {self.mask(mistake)}")
        elif exists is False:
            return
        elif is_known or exists or self._may_come_later(key, found, path):
            yield Problem("differs", f"{place} is missing, and should be {show(wanted, self.mask)}")
        else:
            keys = show(list(found), self.mask)
            tests = wanted if operators.is_a_test(wanted) else {"$eq": wanted}
            optional = show({"$exists": True} | tests, self.mask)
            advice = f"Correct the key or, if it is optional, write {optional} as its value"
            yield Problem("unknown", f"There is no {place}, only the keys {keys}. {advice}")

    def _may_come_later(self, key: str, found: dict[str, Any], path: Path) -> bool:
        """Whether a missing key is that of a record, or a field, that was simply never made."""
        is_in_a_collection = len(path) > 1 and shapes.could_name_a_record(key, found)
        return is_in_a_collection or self.may_lack(path, key)

    def _of_members(self, wanted: Any, members: list[Any], path: Path) -> Iterator[Problem]:
        """Yield nothing if some member of a list matches, and otherwise the nearest problem."""
        doubts, misfits = [], []
        forms = [{key: None for m in members if isinstance(m, dict) for key in m}]
        for index, member in enumerate(members):
            compared = Comparison(self._problems(wanted, member, [*path, index], forms))
            if not compared:
                return
            if not compared.differences:
                doubts.append(compared[0])
            misfits += [problem for problem in compared if problem.kind == "misfit"][:1]
        if doubts or (members and len(misfits) == len(members)):
            yield (doubts or misfits)[0]
        else:
            yield Problem("differs", f"{path_text(path)} has no member {show(wanted, self.mask)}")

    def _of_operator(self, name: str, operand: Any, found: Any, path: Path) -> Iterator[Problem]:
        wanted, holds = {name: operand}, None
        if name == "$eq":
            yield from self._problems(operand, found, path)
            return
        found = reprs.value_of(found) if isinstance(found, str) else found
        if name == "$exists" or found is None:
            holds = name == "$exists" and operand == (found is not None)
        elif isinstance(found, list) and (name == "$contains" or self.is_generous):
            yield from self._of_members(operand if name == "$contains" else wanted, found, path)
            return
        elif name in operators.ORDERINGS:
            holds = operators.is_in_order(name, found, operand)
        elif not isinstance(found, dict | list) and not isinstance(operand, dict | list):
            holds = self._is_found_in(name, str(operand), found)
        if not holds:
            yield self._mismatch(wanted, found, path, is_comparable=holds is not None)

    def _is_found_in(self, name: str, part: str, found: Any) -> bool:
        """Apply `$regex` or `$contains` to a single value."""
        text = found if isinstance(found, str) else json.dumps(found)
        if name == "$regex":
            forms = {text, simplify(text)} if self.is_generous else {text}
            return any(patterns.search_now(form, part) for form in forms)
        return part in text or (self.is_generous and values.folded(part) in values.folded(text))

    def _is_same(self, wanted: Any, found: Any) -> bool:
        if self.is_exact and not self.is_generous:
            return values.is_identical(wanted, found)
        is_same = values.is_equivalent if self.is_generous else values.is_equal
        readings = (found, reprs.value_of(found)) if isinstance(found, str) else (found,)
        return any(is_same(wanted, reading) for reading in readings)

    def _mismatch(
        self, wanted: Any, found: Any, path: Path, *, is_comparable: bool | None = None
    ) -> Problem:
        """Describe a value that is not the wanted one, and say whether that settles anything."""
        place, is_text = path_text(path), isinstance(found, str)
        text = f"{place} is {show(found, self.mask)}, not {show(wanted, self.mask)}"
        if self.hides_a_secret(found):
            return Problem("unknown", f"{place} held a secret that was not stored")
        if self.is_exact:
            return Problem("differs", text)
        if is_text and not is_comparable and reprs.is_opaque(found, wanted):
            return Problem("unknown", f"{place} is not JSON data. Convert it before it is reported")
        if self.is_generous and is_text and isinstance(wanted, str):
            if "*" in wanted and matches(wanted, found):
                return Problem("unknown", f"{text}. * is not a wildcard here, so use $regex")
            if values.is_misspelling(wanted, found) and not self.is_untouched(path):
                return Problem("unknown", f"{text}. Correct the spelling, or match it with $regex")
        elif self.is_generous and not (
            is_comparable or (is_comparable is None and _could_equal(wanted, found))
        ):
            kinds = shapes.kind_of(found), show(wanted, self.mask)
            return Problem("misfit", "{} is {}, so it could never match {}".format(place, *kinds))
        return Problem("differs", text)


def _could_equal(wanted: Any, found: Any) -> bool:
    """Whether two values are of kinds that can be compared."""
    pair = wanted, found
    if None in pair or shapes.kind_of(wanted) == shapes.kind_of(found):
        return True
    return any(None not in map(read, pair) for read in (values.number_in, values.truth_of))
