import os

import pytest


@pytest.fixture(autouse=True)
def _environment(model, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "none.invalid")  # Without one, macOS reads its own settings.
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def paths(model):
    """The path and query of each request that the model server gets."""
    seen = []

    class Recording(model.RequestHandlerClass):
        def do_POST(self):
            seen.append(self.path)
            super().do_POST()

    model.RequestHandlerClass = Recording
    return seen
