"""The agent with which `/ready` shows that a sandbox can start, write a file and answer."""

import tempfile


def process(input: str) -> str:
    with tempfile.TemporaryFile() as file:
        file.write(bytes(2**20))
    return input
