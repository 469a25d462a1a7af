"""The frames that a sandbox may send. Each is a msgpack array that starts with its name.

The host sends `load` with the settings, then `turn` with an index, text, a moment for a repeatable
agent and whether to stop in the debugger, then `end`. Before `load` it may send `fixture`.
Between turns it may send `call`, with a number, a name and an argument. These are the names:

- `setup` and `state` call that function of a fixture or a service. `early state` is a fixture's
  `state` before the agent has loaded, and gives nothing if it fails.
- `settle` waits for a service's open requests, and gives the reasons to doubt a part's state.
- `was asked` says whether a service has had a request, and `try out` gives it one from the host.
- `moment` sets the time that a repeatable agent's service sees.
- `work left` asks whether an agent has a timer, a thread, a task or a child process.
- `late work` asks how pressing the author's own such work is, and `bring forward` runs it early.
"""

from typing import Annotated, Any, Literal

import msgspec

_Name = Annotated[str, msgspec.Meta(max_length=500)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class _Frame(msgspec.Struct, array_like=True, tag=str.lower, forbid_unknown_fields=True):
    pass


class Loaded(_Frame):
    """The agent, the fixture or the service has loaded."""

    functions: Annotated[list[Literal["setup", "state"]], msgspec.Meta(max_length=2)] = []
    """The functions that a fixture or a service defines."""


class Returned(_Frame):
    """The answer to a `call`. For `state`, the value is JSON text."""

    turn: int
    value: bytes


class Piece(_Frame):
    """A part of a reply that is being streamed."""

    turn: int
    text: str


class Reply(_Frame):
    """The end of a turn. Its text follows any pieces that were streamed."""

    turn: int
    text: str
    seconds: float = 0
    """The turn's time by the guest's clock. It counts only if the host was too busy to time it."""


class Raised(msgspec.Struct):
    """An exception in the sandbox, with the clues that the host makes hints from."""

    type: str
    message: str
    traceback: str
    exit_status: int | None = None
    is_stray: bool = False
    """Whether the exception came from outside the call, which may still be running."""
    missed_variables: list[str] = []
    os_errors: list[tuple[int, str]] = []

    def failed_paths(self, *numbers: int) -> list[str]:
        """Return the path of each OS error that has one of these errnos, or "" if it names none."""
        return [path for number, path in self.os_errors if number in numbers]


class Failed(_Frame):
    """The answer to a load, a turn or a `call` that raised."""

    turn: int
    error: Raised


class Learned(_Frame):
    """What the first conversation imported, and which variables it changed."""

    modules: Annotated[list[_Name], msgspec.Meta(max_length=20_000)]
    variables: Annotated[list[_Name], msgspec.Meta(max_length=5000)]
    work: Annotated[
        list[Annotated[str, msgspec.Meta(max_length=4000)]], msgspec.Meta(max_length=5000)
    ]
    """What its libraries did on first use. `sandbox/spec27/_python/first_uses.py` has the form."""
    is_whole: bool
    """False while it is still importing. `modules` is then the import that it has just begun."""


class Paused(_Frame):
    """The agent is in the debugger, and waits for a `command`."""


class ReadContext(_Frame):
    """The agent has read its context while loading."""


class ReportsTools(_Frame):
    """The agent's loaded code names the function that reports tool calls."""


class Waited(_Frame):
    """A repeatable agent's clock has moved on, as in `Transcript.clock_waits`."""

    moment: Annotated[float, msgspec.Meta(ge=0, le=1e12)]
    reading: _Count
    seconds: Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class Lookup(_Frame):
    """A name that the agent is resolving. It only labels a refusal, and so needs no trust."""

    host: _Name
    port: _Name


class Progress(_Frame):
    text: str


class Outcome(_Frame):
    """The state in which the agent leaves its task, and the artifacts that it made."""

    state: Literal["input-required", "completed", "failed", "rejected"]
    slot: str | None
    artifacts: list[tuple[str, str, Any]]
    """Each has a name, a media type, and text or bytes."""

    def __post_init__(self) -> None:
        if not all(isinstance(content, (str, bytes)) for _, _, content in self.artifacts):
            raise ValueError("an artifact that is neither text nor bytes")


class Tool(_Frame):
    """A tool call that the agent reports."""

    name: str
    arguments: str
    result: str


class FrameworkTools(_Frame):
    """Tools that the agent's framework runs, and whose every run its adapter reports."""

    names: Annotated[list[_Name], msgspec.Meta(max_length=2000)]


class FrameworkRan(Tool):
    """A tool that the agent's framework has run."""


class Used(_Frame):
    """The tokens and the cost that the agent reports for one call to a model."""

    input_tokens: _Count
    output_tokens: _Count
    cost: Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None


Extra = Progress | Outcome | Tool | FrameworkRan | Used
Answer = Loaded | Reply | Returned | Failed
Frame = (
    Answer
    | Piece
    | Learned
    | Paused
    | ReadContext
    | ReportsTools
    | FrameworkTools
    | Lookup
    | Waited
    | Extra
)

_decoder = msgspec.msgpack.Decoder(Frame)


def decode(body: bytes) -> Frame:
    """Decode the body of a frame. Raises ValueError, and nothing else, if it is not a frame."""
    try:
        frame: Frame = _decoder.decode(body)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return frame
