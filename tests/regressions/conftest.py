import json

import pytest

from support import spec27


@pytest.fixture
def ask(run, write):
    """Run the command in the project's folder, on the store that `run` fills."""

    def ask(*arguments, status=0, **options):
        store = write("", ".keep").parent.parent / ".spec27"
        done = spec27(*arguments, "--store", store, cwd=store.parent / "project", **options)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr

    return ask
