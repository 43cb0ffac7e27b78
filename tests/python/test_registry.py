"""What `@operator` makes of a function's annotations."""

from unittest import mock

import pytest
import torch
from torch import Tensor
from torch.overrides import BaseTorchFunctionMode

from foothill import FoothillError
from foothill.torch_npu._device.cuda import CudaIsNpu
from foothill.torch_npu._dispatch.registry import OPERATORS, operator
from foothill.torch_npu._dispatch.signature import InPlace, Signature

CALLS = mock.Mock()


@operator
def example_accumulate(total: InPlace, parts: list[Tensor], *, fail: bool = False) -> Tensor:
    CALLS(parts)
    total.add_(sum(parts))
    if fail:
        raise TypeError("after the change")
    return total * 2


@operator
def example_doubled(parts: list[Tensor]) -> list[Tensor]:
    return [part * 2 for part in parts]


def is_dispatched(parts):
    """The dispatcher makes a list of its own."""
    example_accumulate(torch.zeros(2), parts)
    return CALLS.call_args.args[0] is not parts


def test_the_schema_has_lists_and_says_what_changes():
    schema = Signature(example_accumulate).schema
    assert schema == "(Tensor(total!) total, Tensor[] parts, *, bool fail=False) -> Tensor"
    parts = [torch.ones(2), torch.arange(2.0)]
    for name, arguments in (("accumulate", (torch.ones(2), parts)), ("doubled", (parts,))):
        results = torch.library.opcheck(getattr(torch.ops.foothill, f"example_{name}"), arguments)
        assert set(results.values()) == {"SUCCESS"}


def test_only_foothill_s_own_mode_keeps_the_shortcut():
    parts = [torch.ones(2)]
    assert not is_dispatched(parts)
    with CudaIsNpu():
        assert not is_dispatched(parts)
        with BaseTorchFunctionMode():
            assert is_dispatched(parts)
    with BaseTorchFunctionMode():
        assert is_dispatched(parts)


def test_the_shortcut_looks_at_a_list_s_members():
    class Subclass(Tensor):
        pass

    assert is_dispatched([torch.ones(2), torch.ones(2).as_subclass(Subclass)])
    assert is_dispatched([torch.ones(2, dtype=torch.complex64).conj().imag])
    with pytest.raises(RuntimeError, match="parts"):
        example_accumulate(torch.zeros(2), [1.0])


def test_a_failed_call_is_not_made_again():
    total = torch.zeros(2)
    with pytest.raises(TypeError, match="after the change"):
        example_accumulate(total, [torch.ones(2)], fail=True)
    assert total.tolist() == [1, 1]


@operator
def example_fill(x: InPlace) -> None:
    x.data.fill_(3)  # As the library writes: unseen by autograd.


def test_autograd_learns_of_a_change_in_place():
    x = torch.ones(2)
    y = (torch.ones(2, requires_grad=True) * x).sum()
    example_fill(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [((), {}), ((torch.ones(2),) * 2, {}), ((torch.ones(2),), {"x": torch.ones(2)})],
)
def test_the_dispatcher_refuses_a_malformed_call(args, kwargs):
    with pytest.raises(RuntimeError, match="example_fill"):
        example_fill(*args, **kwargs)


def test_none_for_any_required_tensor_is_refused_by_name():
    plain = {"Tensor": torch.ones(2, 2), "int": 1, "float": 1.0, "bool": False, "str": "BSH"}
    plain |= {f"List[{kind}]": [value] for kind, value in plain.items()}
    tried = 0
    for entry in OPERATORS:
        arguments = entry.op._schema.arguments
        required = {each.name: str(each.type) for each in arguments if not each.has_default_value()}
        for name in (name for name, kind in required.items() if kind == "Tensor"):
            given = {other: plain.get(kind) for other, kind in required.items()} | {name: None}
            with pytest.raises(FoothillError, match=f"{entry.name}: {name} is None"):
                entry.op(**given)
            tried += 1
    assert tried > 100
