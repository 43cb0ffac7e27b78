"""A quantized layer in a checkpoint, checked against its scheme's types and shapes."""

from dataclasses import dataclass

import numpy as np

from foothill.arrays._backend import Array
from foothill.checkpoint.files.shards import Entry
from foothill.checkpoint.files.text import CheckpointError
from foothill.schemes import scheme_named
from foothill.schemes.scheme import FLOATS, Form, Header, PartError, Scheme, Sizes, Tensors


@dataclass(frozen=True)
class StoredLayer:
    name: str
    scheme: str
    n: int
    k: int
    """As far as the headers tell, so it may include a word's padding."""
    group_size: int
    parts: dict[str, Entry]

    @property
    def sizes(self) -> Sizes:
        return Sizes(self.n, self.k, self.group_size)

    @property
    def weight(self) -> Entry:
        return self.parts[scheme_named(self.scheme).parts[0]]

    def require_fit(self, n: int, k: int, has_bias: bool) -> None:
        if self.n != n or self.k not in (k, k + -k % 4, k + -k % 8):  # Words have padding.
            cause = f"has {self.k} inputs and {self.n} outputs; config.json needs {k} and {n}"
            raise self.weight.error(cause)
        if has_bias and "bias" not in self.parts and not scheme_named(self.scheme).holds_bias:
            raise CheckpointError(self.weight.path, f"the tensor {self.name}.bias is missing")

    def has_zero_points(self) -> bool:
        def read(part: str) -> Array:
            return self.parts[part].read() if part in self.parts else np.zeros(1)

        return scheme_named(self.scheme).has_zero_points(read)

    def read(self) -> Tensors:
        """The tensors in the form that Foothill writes."""
        tensors = {part: entry.read() for part, entry in self.parts.items()}
        for part, entry in self.parts.items():
            if entry.dtype in FLOATS and np.isinf(tensors[part]).any():
                raise entry.error("holds Inf")
        scheme = scheme_named(self.scheme)
        if scheme.holds_bias:
            tensors.pop("bias", None)
        try:
            return scheme.checked(tensors, self.sizes)
        except PartError as error:
            raise self.parts.get(error.part, self.weight).error(error.cause) from error


def headers_of(parts: dict[str, Entry]) -> dict[str, Header]:
    return {part: Header(entry.dtype, entry.shape) for part, entry in parts.items()}


def find_layer(
    entries: dict[str, Entry], weight: Entry, scheme: Scheme, group_sizes: tuple[int, ...] = ()
) -> StoredLayer:
    """Gathers the tensors that go with a weight. Its container names the `group_sizes`."""
    prefix = name = weight.name.rpartition(".")[0]
    for part in scheme.parts:
        if f"{prefix}.{part}" not in entries:
            cause = f"the tensor {prefix}.{part} is missing; a {scheme.name} layer needs it"
            raise CheckpointError(weight.path, cause)
    known = (*scheme.parts, "bias", *scheme.optional_parts)
    parts = {part: entries[f"{prefix}.{part}"] for part in known if f"{prefix}.{part}" in entries}

    # A smoothed layer wraps its own tensors in `.linear`, unless a converter has undone that.
    if f"{prefix.removesuffix('.linear')}.div.mul_scale" in entries:
        name = prefix.removesuffix(".linear")
    for smoothing in (f"{name}.div.mul_scale", f"{name}.mul_scale"):
        if smoothing in entries and "mul_scale" in known:
            parts["mul_scale"] = entries[smoothing]

    if len(weight.shape) != 2 or 0 in weight.shape:
        raise weight.error(f"has shape {list(weight.shape)}; a {scheme.name} weight is a matrix")
    sizes = scheme.sizes_of(headers_of(parts), group_sizes)
    _check_parts(scheme, sizes, parts)
    return StoredLayer(name, scheme.name, *sizes, parts)


def _check_parts(scheme: Scheme, sizes: Sizes, parts: dict[str, Entry]) -> None:
    n, k, _ = sizes
    forms = {"bias": Form(FLOATS, [(n,)]), "mul_scale": Form(FLOATS, [(k,), (1, k)])}
    forms |= scheme.forms(sizes)
    for part, entry in parts.items():
        dtypes, shapes = forms[part]
        if entry.dtype not in dtypes:
            raise entry.error(
                f"is {entry.dtype}; for {scheme.name} it must be {' or '.join(dtypes)}"
            )
        if entry.shape not in shapes:
            raise entry.error(
                f"has shape {list(entry.shape)}; for a {scheme.name} layer of {k} inputs and "
                f"{n} outputs it must be {list(shapes[0])}"
            )
