"""A large state is written in parts, which are reused only while they are the same."""

import json
import random
from collections import OrderedDict, defaultdict

import pytest

from spec27._world.state_json import StateWriter

LOOKALIKES = [1, 1.0, True, "1", None, [1], (True,), {1: "é"}, defaultdict(list, a=[])]


def test_the_text_is_always_that_of_json():
    chance, write = random.Random(27), StateWriter()
    orders, log = {f"R-{n}": {"total": 1} for n in range(700)}, [[1] for _ in range(600)]
    state = {"shop": OrderedDict(orders=orders, tables=[log, []]), 7: {}, None: 1}
    for number in range(60):
        orders[chance.choice(list(orders))]["total"] = chance.choice(LOOKALIKES)
        chance.choice(log)[0] = chance.choice(LOOKALIKES)
        if number % 10 == 9:
            del orders[chance.choice(list(orders))], log[chance.randrange(len(log))]
        assert write(state).decode() == json.dumps(state, ensure_ascii=False, separators=(",", ":"))


@pytest.mark.parametrize("value", [b"bytes", {1}, float("nan")])
def test_what_is_not_json_is_refused_each_time(value):
    write = StateWriter()
    for _ in range(2):
        with pytest.raises((TypeError, ValueError)):
            write({"rows": [value] * 300})
