"""The operators that change a tensor's layout or type."""

import functools
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from foothill import _calls, _core
from foothill._calls.backend import Backend
from foothill._calls.view import BITS, NIBBLES, Type, View
from foothill._error import lacking, refusal
from foothill.settings import soc_family
from foothill.torch_npu import _device, _tiles, npu
from foothill.torch_npu._backends import Fake, Torch, backend_for, tensor_of
from foothill.torch_npu._device import plans
from foothill.torch_npu._dispatch.registry import (
    cast_operator,
    composite_operator,
    known_as,
    operator,
)
from foothill.torch_npu.dtypes import SCALAR_TYPES, DType, type_of

__all__ = [
    "Format",
    "_npu_format_cast",
    "empty_with_format",
    "get_npu_format",
    "npu_convert_weight_to_int4pack",
    "npu_dtype_cast",
    "npu_format_cast",
    "npu_format_cast_",
]


class Format(IntEnum):
    """The chip's layouts. Foothill has ND and the FRACTAL_NZ family, and a few others as tags."""

    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    HWCN = 16
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33
    NC = 35
    NCL = 47
    FRACTAL_NZ_C0_16 = 50
    FRACTAL_NZ_C0_32 = 51
    FRACTAL_NZ_C0_2 = 52
    FRACTAL_NZ_C0_4 = 53
    FRACTAL_NZ_C0_8 = 54

    def __str__(self) -> str:
        return self.name


_TAGS = frozenset(map(Format, (0, 3, 4, 30, 32, 33)))


def get_npu_format(self: Tensor) -> Format:
    """A copy of an NZ tensor is ND, and so is a slice of anything but whole matrices."""
    if torch.compiler.is_dynamo_compiling():
        # A traced tensor has no layout, so ask the real one.
        format: Format = torch.compiler.disable(get_npu_format)(self)
        return format
    found = _tiles.find(self)
    format_or_none = _tiles.tag_of(self) if found is None else found.tiling.format
    return Format.ND if format_or_none is None else Format(format_or_none)


def npu_format_cast(
    self: Tensor,
    acl_format: int | Tensor,
    customize_dtype: DType | None = None,
    *,
    input_dtype: DType | None = None,
) -> Tensor:
    """The same values in ND (2) or FRACTAL_NZ (29). `customize_dtype` sets the tile width.

    A tensor in place of the number stands for its format.
    """
    if isinstance(acl_format, Tensor):
        acl_format = get_npu_format(acl_format)
    if not torch.compiler.is_compiling():
        backend_for(self).type_of("self", self)
    if has_known_layout(self) and get_npu_format(self) == acl_format:
        return self
    is_forbidden = acl_format == Format.FRACTAL_NZ and not npu.config.allow_internal_format
    if is_forbidden and has_known_layout(self):
        plans.warn(
            "torch.npu.config.allow_internal_format is False: this tensor becomes NZ, "
            "but older toolkits leave it ND"
        )
    return _cast(self, int(acl_format), customize_dtype=customize_dtype, input_dtype=input_dtype)


@cast_operator
@known_as("npu::npu_format_cast")
def _cast(
    self: Tensor,
    acl_format: int,
    *,
    customize_dtype: DType | None = None,
    input_dtype: DType | None = None,
) -> Tensor:
    if acl_format not in (Format.ND, Format.FRACTAL_NZ, *_TAGS):
        message = f"acl_format is {acl_format}; Foothill has FRACTAL_NZ (29) and ND (2)"
        if acl_format in list(Format) and acl_format != Format.UNDEFINED:
            raise lacking(f"{message}, and {Format(acl_format)}")
        raise refusal(message)
    backend = backend_for(self)
    backend.type_of("self", self)
    plain = self.clone(memory_format=torch.contiguous_format)
    if acl_format in _TAGS and not isinstance(backend, Fake):
        _tiles.tag(plain, acl_format)
    stays_plain = acl_format != Format.FRACTAL_NZ or (self.dim() < 2 and soc_family() != "950")
    if stays_plain or isinstance(backend, Fake):
        return plain

    source = values_view(backend, "self", plain, input_dtype)
    if customize_dtype is not None:
        partner = type_of("customize_dtype", customize_dtype)
    elif BITS[source.type] == 32 and (source.type != Type.int32 or soc_family() == "950"):
        partner = Type.float16  # For the packer, which keeps such a tiling.
    else:
        partner = source.type
    storage, format = _core.tiled_storage(source, partner)
    _calls.to_tiles(Backend(), source._replace(address=0), storage[-1])  # For its refusals.
    width = storage[-1] // (2 if source.type in NIBBLES else 1)
    return _tiles.make_nz(plain, width, _format_like(format, width))


def npu_format_cast_(self: Tensor, src: int | Tensor, **dtypes: Any) -> Tensor:
    """In place: to a format, or to `src`'s values in its own."""
    if isinstance(src, Tensor):
        if (src.shape, src.dtype, src.device) != (self.shape, self.dtype, self.device):
            raise refusal(
                f"src is {src.dtype} {list(src.shape)} on {src.device}; it must be like self, "
                f"{self.dtype} {list(self.shape)} on {self.device}"
            )
        # A parameter may be loaded like this, but no gradient may be lost.
        (self.detach() if self.is_leaf and not src.requires_grad else self).copy_(src)
        return self
    with torch.no_grad():
        cast = npu_format_cast(self, src, **dtypes)
        if cast is self or not has_known_layout(self):
            return self
        return self.set_(cast.untyped_storage(), 0, cast.shape, cast.stride())


def _npu_format_cast(
    self: Tensor,
    acl_format: int,
    customize_dtype: DType | None = None,
    input_dtype: DType | None = None,
) -> Tensor:
    return npu_format_cast(self, acl_format, customize_dtype, input_dtype=input_dtype)


def empty_with_format(
    size: list[int],
    *,
    acl_format: int = 2,
    base_addr_aligned_kb: int | None = None,
    **options: Any,
) -> Tensor:
    """`options` are torch.empty's. The device is "npu" unless they name another."""
    if base_addr_aligned_kb is not None:
        raise lacking(f"base_addr_aligned_kb is {base_addr_aligned_kb}; that")
    if _device.is_installed and options.get("device") is None:
        options["device"] = "npu"
    # Zeros, since tiling would warn of junk in checked mode.
    return npu_format_cast(torch.zeros(size, **options), acl_format)


_DTYPES = "*, int? customize_dtype=None, int? input_dtype=None"
_OPTIONS = "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"
_TO_FORMAT = "Tensor self, int acl_format"
for _name, _function, _schema in (
    ("get_npu_format", lambda self: int(get_npu_format(self)), "(Tensor self) -> int"),
    ("npu_format_cast.Tensor", npu_format_cast, f"(Tensor self, Tensor dst, {_DTYPES}) -> Tensor"),
    (
        "npu_format_cast_",
        npu_format_cast_,
        f"(Tensor(a!) self, Tensor src, {_DTYPES}) -> Tensor(a!)",
    ),
    (
        "npu_format_cast_.acl_format",
        npu_format_cast_,
        f"(Tensor(a!) self, int acl_format, {_DTYPES}) -> Tensor(a!)",
    ),
    ("_npu_format_cast", _npu_format_cast, f"({_TO_FORMAT}) -> Tensor"),
    ("_npu_format_cast.aclnn", _npu_format_cast, f"({_TO_FORMAT}, int customize_dtype) -> Tensor"),
    (
        "_npu_format_cast.input_dtype",
        _npu_format_cast,
        f"({_TO_FORMAT}, int customize_dtype, int input_dtype) -> Tensor",
    ),
    (
        "empty_with_format",
        empty_with_format,
        f"(int[] size, *, {_OPTIONS}, int acl_format=2, int? base_addr_aligned_kb=None) -> Tensor",
    ),
):
    composite_operator(known_as(f"npu::{_name}", _schema)(functools.partial(_function)))


@operator
def npu_convert_weight_to_int4pack(weight: Tensor, inner_k_tiles: int = 0) -> Tensor:
    """int32 or float32 values as words of eight; NZ if `weight` is.

    As on the chip, `inner_k_tiles` is reserved and has no effect.
    """
    backend = backend_for(weight)
    source = _tiles.weight_view(backend, "weight", weight)
    if not source.tiles:
        return tensor_of(_calls.int4_pack(backend, source))

    # A2 and A3 have one layout, 64 values wide. The 950 keeps the tiling of its input.
    width, format = source.tiles[-1], get_npu_format(weight)
    only_950 = source.type == Type.float32 or format == Format.FRACTAL_NZ_C0_32
    if not (soc_family() == "950" or (only_950 and soc_family() is None)):
        width, format = 64, Format.FRACTAL_NZ
    if width < 16:
        raise refusal(f"weight has tiles {width} values wide; they must be 16 or 32 wide")
    plain = tensor_of(_calls.from_tiles(backend, _calls.int4_pack(backend, source, width)))
    return _tiles.make_nz(plain, width // 8, _format_like(format, width // 8))


@cast_operator
def npu_dtype_cast(self: Tensor, dtype: DType, input_dtype: DType | None = None) -> Tensor:
    """Types that torch lacks come as uint8, 4-bit ones in pairs; `input_dtype` reads such bytes."""
    backend = backend_for(self)
    source = values_view(backend, "self", self, input_dtype)
    out = tensor_of(_calls.cast(backend, source, type_of("dtype", dtype)))
    return out.view(torch.float4_e2m1fn_x2) if dtype == _TORCH_FP4 else out


_TORCH_FP4 = SCALAR_TYPES[torch.float4_e2m1fn_x2]
_WORDS = {Type.int4: torch.int32, Type.float4_e2m1fn: torch.float32}


def values_view(backend: Torch, name: str, tensor: Tensor, dtype: DType | None) -> View:
    """The values of `dtype` that a tensor holds, packed along its last axis."""
    type = type_of(f"the dtype of {name}", tensor.dtype if dtype is None else dtype)
    if tensor.dtype == _WORDS.get(type) and tensor.dim() > 0:
        tensor = tensor.contiguous().view(torch.uint8)
    return _calls.holding(backend, name, backend.view(name, tensor), type)


def has_known_layout(tensor: Tensor) -> bool:
    """False while a tracer stands in for the tensor."""
    return not torch.compiler.is_compiling() and type(tensor) in (Tensor, torch.nn.Parameter)


def _format_like(format: int, width: int) -> Format:
    """The tags that name a width count the tensor's own elements; FRACTAL_NZ names none."""
    return Format.FRACTAL_NZ if format == Format.FRACTAL_NZ else Format[f"FRACTAL_NZ_C0_{width}"]
