"""The ways to quantize a linear layer: see docs/extending.md. Nothing here needs torch."""

from collections.abc import Sequence

from foothill.schemes import awq, dual_level, mx, per_token, w4a8, w4a16, w8a8, w8a8_dynamic, w8a16
from foothill.schemes.scheme import Scheme

SCHEMES: dict[str, Scheme] = {
    scheme.name: scheme
    for family in (w8a8_dynamic, w8a8, w8a16, w4a8, w4a16, awq, mx, dual_level, per_token)
    for scheme in family.FORMS
}
FLOAT = "float"
"""In place of a scheme's name, for layers that are not quantized."""


def written_schemes() -> dict[str, Scheme]:
    return {name: scheme for name, scheme in SCHEMES.items() if scheme.is_written}


def scheme_named(name: str) -> Scheme:
    if name not in SCHEMES:
        raise ValueError(f"scheme is {name!r}; it must be one of {', '.join(written_schemes())}")
    return SCHEMES[name]


def group_sizes(names: Sequence[str], given: int | None) -> dict[str, int]:
    """Each scheme's, or 0 if it has none to choose. One of them must take a given size."""
    schemes = [scheme_named(name) for name in names]
    if given is not None and not any(scheme.group_size for scheme in schemes):
        choosers = " or ".join(name for name, each in written_schemes().items() if each.group_size)
        raise ValueError(f"the group size is {given}; only {choosers} has one to choose")
    return {scheme.name: scheme.checked_group_size(given) for scheme in schemes}
