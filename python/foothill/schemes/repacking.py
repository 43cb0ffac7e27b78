"""A layer's tensors in another scheme that multiplies the very same numbers."""

import numpy as np

from foothill.schemes import written_schemes
from foothill.schemes.scheme import Scheme, Sizes, Tensors


def relatives_of(scheme: Scheme) -> list[Scheme]:
    """Those that a layer may be written in, its own first."""
    written = [each for each in written_schemes().values() if each.runs_as == scheme.runs_as]
    return sorted(written, key=lambda each: each is not scheme) or [scheme]


def repacked(packed: Tensors, sizes: Sizes, target: Scheme, name: str) -> Tensors:
    """From what pack() gave, with any `bias` and `mul_scale`. Raises if a value would change."""
    if obstacle := target.obstacle(sizes.n, sizes.k):
        raise ValueError(obstacle)
    if sizes.group_size and not target.group_size:
        raise ValueError(f"{target.name} is written with a scale for each channel")
    if "bias" in packed and target.holds_bias:
        raise ValueError(f"{target.name} would round its bias")
    stored = target.for_servers(target.unpack(packed, sizes), name)
    stored |= {part: packed[part] for part in ("mul_scale",) if part in packed}
    for part in stored.keys() - {*target.parts, *target.optional_parts}:
        if part != "weight_offset" or stored.pop(part).any():
            what = "zero points" if part == "weight_offset" else part
            raise ValueError(f"{target.name} has no {what}")
    _, again = target.pack(stored, sizes.group_size)
    for part in {*target.packed} & {*packed, *again}:
        old, new = packed.get(part, np.empty(0)), again.get(part, np.empty(0))
        if part in target.derived:
            is_kept = np.allclose(old, new, 0, 1e-4 * np.abs(old).max())
        else:
            is_kept = old.shape == new.shape and old.tobytes() == new.astype(old.dtype).tobytes()
        if not is_kept:
            raise ValueError(f"{target.name} cannot hold its {part}")
    return stored | {part: packed[part] for part in ("bias",) if part in packed}
