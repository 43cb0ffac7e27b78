"""The ways to quantize a linear layer: see docs/extending.md. Nothing here needs torch."""

from collections.abc import Sequence

from foothill.schemes import dual_level, w4a16, w8a8_dynamic
from foothill.schemes.scheme import Scheme

SCHEMES: dict[str, Scheme] = {
    scheme.name: scheme
    for scheme in (
        dual_level.SCHEME,
        w4a16.SCHEME,
        w8a8_dynamic.SCHEME,
    )
}


def scheme_named(name: str) -> Scheme:
    if name not in SCHEMES:
        raise ValueError(f"scheme is {name!r}; it must be one of {', '.join(SCHEMES)}")
    return SCHEMES[name]


def group_sizes(names: Sequence[str], given: int | None) -> dict[str, int]:
    """Each scheme's, or 0 if it has none to choose. One of them must take a given size."""
    schemes = [scheme_named(name) for name in names]
    if given is not None and not any(scheme.group_size for scheme in schemes):
        choosers = " or ".join(name for name, each in SCHEMES.items() if each.group_size)
        raise ValueError(f"the group size is {given}; only {choosers} has one to choose")
    return {scheme.name: scheme.checked_group_size(given) for scheme in schemes}
