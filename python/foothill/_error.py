"""The exception for a call that the library refuses."""

INVALID_ARGUMENT = 161002
NOT_IMPLEMENTED = 561003


class FoothillError(ValueError, RuntimeError):
    """A refusal, with the C API's status and message.

    NumPy's users expect a ValueError and torch_npu's a RuntimeError, so it is both.
    """

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message


class LackingError(FoothillError, NotImplementedError):
    """A call that a chip may take, and that Foothill cannot run."""


def error_for(status: int, message: str) -> FoothillError:
    return (LackingError if status == NOT_IMPLEMENTED else FoothillError)(status, message)


def lacking(what: str) -> FoothillError:
    message = f"{what} is not implemented in Foothill; a chip may take it"
    return LackingError(NOT_IMPLEMENTED, f"{message} (status {NOT_IMPLEMENTED})")


def refusal(message: str) -> FoothillError:
    """For the arguments that only Python has."""
    return FoothillError(INVALID_ARGUMENT, f"{message} (status {INVALID_ARGUMENT})")
