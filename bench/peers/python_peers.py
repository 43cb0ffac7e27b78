"""torch and ONNX Runtime. Making a peer checks its output and the code path that it takes."""

import itertools
from collections.abc import Callable

import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch._inductor import cpu_vec_isa

from timing import NoKernelError, Turn, turn_of

SIDE = 4096


def copies_for(rows: int, weight_bytes: int) -> int:
    return 1 if rows > 16 else (400 << 20) // weight_bytes + 1


def activations(rows: int) -> torch.Tensor:
    x = torch.randn(rows, SIDE)
    x[:, 37::100] *= 50
    return x


def int4_weight(group: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Codes [N, K] stored plus 8, scales [N, K / group], and the values that they mean."""
    draws = torch.distributions.StudentT(4).sample((SIDE, SIDE))
    codes = (2 * draws).clamp(-8, 7).to(torch.int32)
    scales = (0.002 * (1 + torch.rand(SIDE, SIDE // group))).bfloat16().float()
    return codes + 8, scales, codes * scales.repeat_interleave(group, dim=1)


def check_close(peer: str, actual: torch.Tensor, expected: torch.Tensor) -> None:
    if not (actual.float() - expected.float()).norm() <= 0.02 * expected.float().norm():
        raise RuntimeError(f"{peer} gave a wrong result")


def torch_int4_matmul(rows: int, group: int) -> Turn:
    if torch.backends.cpu.get_cpu_capability() == "DEFAULT":
        raise NoKernelError("torch has no vector kernel")
    codes, scales, values = int4_weight(group)
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1)
    table = torch.stack([scales.T, torch.zeros_like(scales.T)], dim=-1).bfloat16().contiguous()
    count = copies_for(rows, packed.nbytes + table.nbytes)
    copies = itertools.cycle([(packed.clone(), table.clone()) for _ in range(count)])
    x = activations(rows).bfloat16()
    multiply = torch.ops.aten._weight_int4pack_mm_for_cpu.default

    def job() -> torch.Tensor:
        weight, scales_and_zeros = next(copies)
        result: torch.Tensor = multiply(x, weight, group, scales_and_zeros)
        return result

    check_close("torch", job(), x.float() @ values.T)
    return turn_of(job)


def onnxruntime_int4_matmul(rows: int, threads: int) -> Turn:
    """Accuracy level 0, group 128. Its float32 kernel is its only vector one on x86."""
    group = 128
    codes, scales, values = int4_weight(group)
    packed = (codes[:, 0::2] | codes[:, 1::2] << 4).to(torch.uint8).reshape(SIDE, -1, group // 2)
    node = helper.make_node(
        "MatMulNBits",
        ["x", "weight", "scales"],
        ["y"],
        domain="com.microsoft",
        K=SIDE,
        N=SIDE,
        bits=4,
        block_size=group,
        accuracy_level=0,
    )
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [rows, SIDE])] for name in "xy"
    )
    weights = [
        numpy_helper.from_array(packed.numpy(), "weight"),
        numpy_helper.from_array(scales.flatten().numpy(), "scales"),
    ]
    model = helper.make_model(
        helper.make_graph([node], "matmul", inputs, outputs, weights),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    x, y = activations(rows).half().float(), torch.empty(rows, SIDE)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", onnxruntime.OrtValue.ortvalue_from_numpy(x.numpy()))
    binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(y.numpy()))

    def job() -> tuple[torch.Tensor, torch.Tensor]:
        session.run_with_iobinding(binding)
        return x, y  # The binding only borrows them.

    check_close("ONNX Runtime", job()[1], x @ values.T)
    return turn_of(job)


Results = tuple[torch.Tensor, ...]


def swiglu(x: torch.Tensor, weight_scale: torch.Tensor, row_scale: torch.Tensor) -> Results:
    gate, linear = (x * weight_scale * row_scale).chunk(2, dim=-1)
    v = torch.nn.functional.silu(gate) * linear
    scale = v.abs().amax(dim=-1, keepdim=True) / 127
    return (v / scale).round().to(torch.int8), scale


def pack(weight: torch.Tensor) -> Results:
    return (((weight[:, 0::2] & 15) | (weight[:, 1::2] & 15) << 4).to(torch.uint8),)


def compiled(function: Callable[..., Results], *arguments: torch.Tensor) -> Turn:
    # torch.compile falls back to scalar code without a word.
    if not cpu_vec_isa.valid_vec_isa_list():
        raise RuntimeError("torch.compile found no vector instruction set")
    fast = torch.compile(function, dynamic=False, fullgraph=True)
    for actual, expected in zip(fast(*arguments), function(*arguments), strict=True):
        check_close("torch.compile", actual, expected)
    return turn_of(lambda: fast(*arguments))


def torch_swiglu(rows: int) -> Turn:
    """Eager for one row, compiled for more."""
    x = (1000 * activations(rows)).to(torch.int32)
    arguments = (x, 0.01 * (1 + torch.rand(SIDE)), 0.05 * (1 + torch.rand(rows, 1)))
    return turn_of(lambda: swiglu(*arguments)) if rows == 1 else compiled(swiglu, *arguments)


def torch_pack() -> Turn:
    return compiled(pack, int4_weight(128)[0] - 8)
