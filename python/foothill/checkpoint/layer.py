"""A quantized layer in a checkpoint, checked against its scheme's types and shapes."""

from dataclasses import dataclass

import numpy as np

from foothill._calls import BLOCK, LEVEL0_BLOCK
from foothill._error import FoothillError
from foothill._view import ceil_div
from foothill.checkpoint.files import CheckpointError
from foothill.checkpoint.schemes import DUAL_LEVEL, W4A16, W8A8, Tensors
from foothill.checkpoint.shards import FLOATS, Entry
from foothill.formats import cast, pack_fp4

_Form = tuple[tuple[str, ...], list[tuple[int, ...]]]
"""The dtypes and the shapes that a tensor may have."""

_PARTS = {
    DUAL_LEVEL: ("weight", "weight_scale", "weight_dual_scale"),
    W4A16: ("weight_packed", "weight_scale", "weight_shape"),
    W8A8: ("weight", "weight_scale"),
}
_OPTIONAL_PARTS = {DUAL_LEVEL: ("bias",), W4A16: ("bias",), W8A8: ("bias", "weight_offset")}


@dataclass(frozen=True)
class StoredLayer:
    name: str
    scheme: str
    n: int
    k: int
    """For w4a16 rounded up to whole words, as only the data has the exact value."""
    group_size: int
    """For w4a16; 0 means a scale for each channel."""
    parts: dict[str, Entry]

    @property
    def weight(self) -> Entry:
        return self.parts[_PARTS[self.scheme][0]]

    def read(self) -> Tensors:
        """The tensors in the form that Foothill writes."""
        tensors = {part: entry.read() for part, entry in self.parts.items()}
        for part, entry in self.parts.items():
            if entry.dtype in FLOATS and np.isinf(tensors[part]).any():
                raise entry.error("holds Inf")
        if self.scheme == DUAL_LEVEL:
            self._normalize_dual_level(tensors)
        elif self.scheme == W4A16:
            n, k = tensors["weight_shape"].tolist()
            if n != self.n or 8 * ceil_div(k, 8) != self.k:
                cause = f"is {[n, k]}, but weight_packed has shape {list(self.weight.shape)}"
                raise self.parts["weight_shape"].error(cause)
        elif "weight_offset" in tensors and tensors["weight_offset"].any():
            raise self.parts["weight_offset"].error(f"is not zero; {W8A8} is symmetric")
        return tensors

    def _normalize_dual_level(self, tensors: Tensors) -> None:
        if self.weight.dtype == "F8_E4M3":
            try:
                tensors["weight"] = pack_fp4(cast(tensors["weight"], np.float32))
            except FoothillError as error:
                raise self.weight.error(f"cannot be packed as FP4: {error}") from error
        exponents = tensors["weight_scale"].view(np.uint8).reshape(self.n, -1)
        tensors["weight_scale"] = exponents[:, : ceil_div(self.k, BLOCK)]
        if (tensors["weight_scale"] == 0xFF).any():
            raise self.parts["weight_scale"].error("holds the byte 255, which is NaN")


def find_layer(
    entries: dict[str, Entry], weight: Entry, scheme: str, group_sizes: tuple[int, ...] = ()
) -> StoredLayer:
    """Gathers the tensors that go with a weight. A w4a16 layer has one of `group_sizes`."""
    prefix = name = weight.name.rpartition(".")[0]
    for part in _PARTS[scheme]:
        if f"{prefix}.{part}" not in entries:
            cause = f"the tensor {prefix}.{part} is missing; a {scheme} layer needs it"
            raise CheckpointError(weight.path, cause)
    known = _PARTS[scheme] + _OPTIONAL_PARTS[scheme]
    parts = {part: entries[f"{prefix}.{part}"] for part in known if f"{prefix}.{part}" in entries}

    # A smoothed layer wraps its own tensors in `.linear`, unless a converter has undone that.
    if f"{prefix.removesuffix('.linear')}.div.mul_scale" in entries:
        name = prefix.removesuffix(".linear")
    for smoothing in (f"{name}.div.mul_scale", f"{name}.mul_scale"):
        if smoothing in entries and scheme != W4A16:
            parts["mul_scale"] = entries[smoothing]

    if len(weight.shape) != 2 or 0 in weight.shape:
        raise weight.error(f"has shape {list(weight.shape)}; a {scheme} weight is a matrix")
    per_element = (
        8 if scheme == W4A16 else 2 if weight.dtype in ("U8", "I8") and scheme == DUAL_LEVEL else 1
    )
    n, k = weight.shape[0], weight.shape[1] * per_element
    columns = parts["weight_scale"].shape[-1:]
    fitting = [size for size in group_sizes if (ceil_div(k, size or k),) == columns]
    layer = StoredLayer(name, scheme, n, k, (*fitting, *group_sizes, 0)[0], parts)
    _check_parts(layer)
    return layer


def _check_parts(layer: StoredLayer) -> None:
    n, k = layer.n, layer.k
    forms: dict[str, _Form] = {"bias": (FLOATS, [(n,)]), "mul_scale": (FLOATS, [(k,), (1, k)])}
    if layer.scheme == DUAL_LEVEL:
        pairs, groups = ceil_div(k, 2 * BLOCK), ceil_div(k, LEVEL0_BLOCK)
        blocks = [(n, ceil_div(k, BLOCK)), (n, 2 * pairs), (n, pairs, 2)]
        forms["weight"] = ("U8", "I8", "F8_E4M3"), [(n, k // 2), (n, k - k % 2)]
        forms["weight_scale"] = ("U8", "F8_E8M0"), blocks
        forms["weight_dual_scale"] = FLOATS, [(n, groups, 1), (n, groups)]
    elif layer.scheme == W4A16:
        forms["weight_packed"] = ("I32",), [(n, k // 8)]
        forms["weight_scale"] = FLOATS, [(n, ceil_div(k, layer.group_size or k))]
        forms["weight_shape"] = ("I32", "I64"), [(2,)]
    else:
        forms["weight"] = ("I8",), [(n, k)]
        forms["weight_scale"] = forms["weight_offset"] = FLOATS, [(n, 1), (n,)]

    for part, entry in layer.parts.items():
        dtypes, shapes = forms[part]
        if entry.dtype not in dtypes:
            raise entry.error(
                f"is {entry.dtype}; for {layer.scheme} it must be {' or '.join(dtypes)}"
            )
        if entry.shape not in shapes:
            raise entry.error(
                f"has shape {list(entry.shape)}; for a {layer.scheme} layer of {k} inputs and "
                f"{n} outputs it must be {list(shapes[0])}"
            )
