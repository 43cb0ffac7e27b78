"""Which schemes the user asked for, and for which layers."""

from collections.abc import Iterable
from dataclasses import dataclass

from foothill.arrays._backend import Array
from foothill.schemes import FLOAT, group_sizes, scheme_named, written_schemes
from foothill.schemes.scheme import Scheme, Surroundings, Tensors, half_for


@dataclass(frozen=True)
class Recipe:
    linear: Scheme | None
    """None for float."""
    experts: Scheme | None
    skip: tuple[str, ...]
    group_size: int | None
    names_experts: bool

    @classmethod
    def of(
        cls,
        scheme: str,
        expert_scheme: str | None,
        skip: str | Iterable[str],
        group_size: int | None,
        is_calibrated: bool,
    ) -> "Recipe":
        linear = _written(scheme)
        experts = _written(expert_scheme or (linear and linear.for_experts) or scheme)
        recipe = cls(
            linear,
            experts,
            (skip,) if isinstance(skip, str) else tuple(skip),
            group_size,
            expert_scheme is not None,
        )
        if not recipe.schemes:
            raise ValueError(f"the scheme is {FLOAT}, so the experts' scheme must be another")
        group_sizes([each.name for each in recipe.schemes], group_size)
        if experts and experts.for_experts:
            raise ValueError(
                f"the experts' scheme is {experts.name}; for experts use {experts.for_experts}"
            )
        if linear and linear.needs_calibration and not is_calibrated:
            raise ValueError(
                f"{linear.name} stores its inputs' range, so it needs calibration text; give "
                f"--calibration FILE, or take {linear.wider}, which scales each token as it runs"
            )
        return recipe

    @property
    def schemes(self) -> list[Scheme]:
        return [each for each in dict.fromkeys((self.linear, self.experts)) if each]

    def group_size_of(self, scheme: Scheme) -> int:
        """A repacked source may have 0, for a scale for each channel."""
        return 0 if self.group_size == 0 else scheme.checked_group_size(self.group_size)

    def rounded(self, scheme: Scheme, name: str, weight: Array, bias: Array | None) -> Tensors:
        """A layer's tensors, without calibration."""
        stored = scheme.quantize(weight, self.group_size_of(scheme))
        return scheme.completed(stored, Surroundings(name, half_for(weight.dtype), bias))


def _written(name: str) -> Scheme | None:
    if name == FLOAT:
        return None
    if not scheme_named(name).is_written:
        raise ValueError(
            f"scheme is {name!r}, which is only read; use one of {', '.join(written_schemes())}"
        )
    return scheme_named(name)
