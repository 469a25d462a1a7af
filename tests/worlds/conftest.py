import json

import pytest
from backends import CALLER, ORIGIN, SHOP, play, shop_spec


@pytest.fixture
def shop(host, write):
    """Hold a conversation of the calling agent with a service beside it."""

    def shop(*messages, source=SHOP, service=None, **options):
        entry = {"path": write(source, "shop.py"), **(service or {})}
        return play(host, write(CALLER), *messages, services={ORIGIN: entry}, **options)

    return shop


@pytest.fixture
def spec_file(write):
    """Write the calling agent, the shop, and a spec of these cases."""

    def spec_file(*cases, source=SHOP, **more):
        write(CALLER)
        write(source, "shop.py")
        return write(json.dumps(shop_spec(*cases, **more)), "shop.spec27.json")

    return spec_file


@pytest.fixture
def run_shop(run, spec_file):
    return lambda *cases, **more: run(spec_file(*cases, **more), None)
