"""The ranks that torchrun started for one command, or a single process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

_MARK = "TORCHELASTIC_RUN_ID"


class Team:
    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size = rank, size

    def owns(self, number: int) -> bool:
        return number % self.size == self.rank

    def each(self, work: Callable[[], Result]) -> list[Result]:
        """Every rank's result. If one fails, all raise its error."""
        if self.size == 1:
            return [work()]
        import torch.distributed as dist

        outcomes: list[Any] = [None] * self.size
        try:
            own: tuple[Result | None, Exception | None] = work(), None
        except Exception as error:
            own = None, error
        dist.all_gather_object(outcomes, own)
        for _, failure in outcomes:
            if failure is not None:
                raise failure
        return [result for result, _ in outcomes]

    def first(self, work: Callable[[], Result]) -> Result:
        """Only rank 0 does it, and all get the result."""
        result: Any = self.each(lambda: work() if self.rank == 0 else None)[0]
        return result  # type: ignore[no-any-return]


@contextmanager
def _printing_to_standard_error() -> Iterator[None]:
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(output, 1)
        os.close(output)


@contextmanager
def launched_team() -> Iterator[Team]:
    """A command that one rank starts inherits the variables, and must not wait for the others."""
    size = int(os.environ.get("WORLD_SIZE", "1")) if _MARK in os.environ else 1
    if size == 1 or f"{_MARK}=".encode() in Path(f"/proc/{os.getppid()}/environ").read_bytes():
        yield Team()
        return
    import torch.distributed as dist

    with _printing_to_standard_error():  # Gloo greets on standard output, where the report goes.
        dist.init_process_group("gloo", timeout=timedelta(days=7))
    try:
        yield Team(dist.get_rank(), size)
    finally:
        dist.destroy_process_group()
