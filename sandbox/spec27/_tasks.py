"""What a skill's handler returns. The states are those of the A2A protocol."""

from __future__ import annotations

import os
from collections.abc import Iterable
from enum import Enum

from spec27._reporting import to_json


class Artifact:
    """A named output of a task, such as a document or some data. Pass it to `Completed`."""

    def __init__(self, name: str, content: str | bytes, media_type: str) -> None:
        if not isinstance(content, (str, bytes)):
            raise TypeError("An artifact holds text or bytes. For data, use Artifact.from_json.")
        self.name = str(name)
        self.content = content
        self.media_type = str(media_type)

    @classmethod
    def from_text(cls, name: str, text: str) -> Artifact:
        """Make an artifact of plain text."""
        return cls(name, text, "text/plain")

    @classmethod
    def from_json(cls, name: str, value: object) -> Artifact:
        """Make an artifact that holds `value` as JSON."""
        return cls(name, to_json(value), "application/json")

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Artifact:
        """Make an artifact with a file's name and bytes.

        The media type is guessed from the name unless it is given.
        """
        from mimetypes import guess_type

        with open(path, "rb") as file:
            kind = media_type or guess_type(path)[0] or "application/octet-stream"
            return cls(os.path.basename(path), file.read(), kind)


class Outcome:
    """The base of what a handler returns. `message` is the agent's reply for the turn."""

    state = ""
    artifacts: tuple[Artifact, ...] = ()

    def __init__(self, message: str) -> None:
        if not isinstance(message, str):
            raise TypeError(f"{type(self).__name__} takes text, not {type(message).__name__}.")
        self.message = message


class InputRequired(Outcome):
    """Returned by a handler to ask the user a question. `on_input_received` gets the answer.

    `slot` names what is being asked for, as `state.set_slot` does.
    """

    state = "input-required"

    def __init__(self, message: str, slot: str | Enum | None = None) -> None:
        super().__init__(message)
        self.slot = slot


class Completed(Outcome):
    """Returned by a handler to end its task with success, with any reply and artifacts."""

    state = "completed"

    def __init__(self, message: str | None = None, artifacts: Iterable[Artifact] = ()) -> None:
        super().__init__("" if message is None else message)
        self.artifacts = tuple(artifacts)
        if not all(isinstance(artifact, Artifact) for artifact in self.artifacts):
            raise TypeError("artifacts must be a list of Artifact, as from Artifact.from_json.")


class Failed(Outcome):
    """Returned by a handler whose task could not be done. The next message starts a new task."""

    state = "failed"


class Rejected(Outcome):
    """Returned by a handler that declines its task. The next message starts a new task."""

    state = "rejected"
