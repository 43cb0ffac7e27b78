"""The warning of native/in_flight.h. From C++, torch's waits would print it past any filter."""

import warnings

import torch

_LIBRARY = torch.library.Library("foothill", "FRAGMENT")


def register() -> None:
    _LIBRARY.define("warn_of_rewrite(str copy) -> ()")
    _LIBRARY.impl("warn_of_rewrite", _warn_of_rewrite, "CompositeExplicitAutograd")


def _warn_of_rewrite(copy: str) -> None:
    warnings.warn(
        f"a pinned tensor was rewritten while {copy} may not have run yet, so a chip could copy "
        "the later values; synchronize that stream, or an event after the copy, first",
        stacklevel=2,
    )
