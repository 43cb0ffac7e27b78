"""The exception for a call that the library refuses."""

INVALID_ARGUMENT = 161002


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


def refusal(message: str) -> FoothillError:
    """For the arguments that only Python has."""
    return FoothillError(INVALID_ARGUMENT, f"{message} (status {INVALID_ARGUMENT})")
