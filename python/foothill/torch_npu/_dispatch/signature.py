"""What an operator's annotations say: its schema, and which calls need no conversion."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Annotated, NamedTuple

import torch
from torch import Tensor

from foothill.torch_npu.dtypes import SCALAR_TYPES, DType

InPlace = Annotated[Tensor, "changed in place"]
Lengths = Annotated[list[int], "symbolic, so that other lengths need no other compiled graph"]

_STRIDED = torch.strided
_TENSORS = frozenset({Tensor, torch.nn.Parameter})


class _Kind(NamedTuple):
    schema: str
    types: frozenset[type]
    """Those that the dispatcher would pass on as they are, or to the same effect."""
    members: frozenset[type] = frozenset()


_REQUIRED: dict[object, _Kind] = {
    Tensor: _Kind("Tensor", _TENSORS),
    list[Tensor]: _Kind("Tensor[]", frozenset({list}), _TENSORS),
    bool: _Kind("bool", frozenset({bool})),
    list[bool]: _Kind("bool[]", frozenset({list}), frozenset({bool})),
    int: _Kind("int", frozenset({int})),
    list[int]: _Kind("int[]", frozenset({list}), frozenset({int})),
    Lengths: _Kind("SymInt[]", frozenset({list}), frozenset({int})),
    DType: _Kind("int", frozenset({int, torch.dtype})),
    float: _Kind("float", frozenset({float, int})),
    str: _Kind("str", frozenset({str})),
}
_KINDS = (
    _REQUIRED
    | {InPlace: _Kind("Tensor({name}!)", _TENSORS)}
    | {
        annotation | None: _Kind(f"{kind.schema}?", kind.types | {NoneType}, kind.members)  # type: ignore[operator]
        for annotation, kind in _REQUIRED.items()
    }
)


def is_plain(tensor: Tensor) -> bool:
    """Whether its memory and strides say all about its values, and it needs no gradient."""
    return (
        type(tensor) in _TENSORS
        and tensor.layout is _STRIDED
        and not tensor.is_neg()
        and not (tensor.requires_grad and torch.is_grad_enabled())
    )


class Signature:
    def __init__(self, function: Callable[..., object]) -> None:
        self._signature = signature = inspect.signature(function)
        parameters = signature.parameters.values()
        self._kinds = {each.name: _KINDS[each.annotation] for each in parameters}
        self._positional = [each.name for each in parameters if each.kind != each.KEYWORD_ONLY]
        self._required = {each.name for each in parameters if each.default is each.empty}
        self.defaults = {
            each.name: each.default for each in parameters if each.name not in self._required
        }
        self.in_place = [each.name for each in parameters if each.annotation == InPlace]

    @property
    def schema(self) -> str:
        # torch.library.infer_schema refuses keyword-only tensors, which the vendor's have.
        words: list[str] = []
        for name, parameter in self._signature.parameters.items():
            if parameter.kind == parameter.KEYWORD_ONLY and "*" not in words:
                words.append("*")
            words.append(f"{self._kinds[name].schema.format(name=name)} {name}")
            if parameter.default is not parameter.empty:
                words[-1] += f"={SCALAR_TYPES.get(parameter.default, parameter.default)!r}"
        returned = self._signature.return_annotation
        parts = () if returned is None else (returned,) if returned in _KINDS else returned.__args__
        results = ", ".join(_KINDS[part].schema for part in parts)
        return f"({', '.join(words)}) -> {results if len(parts) == 1 else f'({results})'}"

    def named(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
        return dict(zip(self._positional, args, strict=False), **kwargs)

    def takes_as_is(self, args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
        """False if the dispatcher would convert, differentiate or refuse an argument."""
        given = self.named(args, kwargs)
        if len(given) != len(args) + len(kwargs) or not self._required <= given.keys():
            return False
        for name, value in given.items():
            kind = self._kinds.get(name)
            if kind is None or type(value) not in kind.types:
                return False
            if isinstance(value, Tensor):
                if not is_plain(value):
                    return False
            elif isinstance(value, list) and not all(
                type(member) in kind.members and (isinstance(member, int) or is_plain(member))
                for member in value
            ):
                return False
        return True
