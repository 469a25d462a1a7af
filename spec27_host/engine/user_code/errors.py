"""The error of a spec's Python function."""


class FunctionError(Exception):
    """A spec's function raised, or took too long. The message completes "The check …"."""

    def __init__(self, message: str, raised: BaseException | None = None) -> None:
        super().__init__(message)
        self.raised = raised
