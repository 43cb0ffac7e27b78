"""The attention for inference."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from foothill._calls.view import Type, View
from foothill.settings import soc_family
from foothill.torch_npu._backends import Torch, backend_for, tensor_of
from foothill.torch_npu._dispatch.operands import require
from foothill.torch_npu._dispatch.registry import (
    Result,
    composite_operator,
    inner_operator,
    known_as,
    operator,
)
from foothill.torch_npu._dispatch.signature import InPlace, Lengths, Signature
from foothill.torch_npu.ops.attention._sequences import UNLIMITED

__all__ = [
    "_npu_fused_infer_attention_score_get_max_workspace",
    "_npu_fused_infer_attention_score_v2_get_max_workspace",
    "npu_attention_update",
    "npu_fused_infer_attention_score",
    "npu_fused_infer_attention_score_v2",
]

_TARGETS = ["attention_out", "softmax_lse"]
_LENGTHS = "actual_seq_lengths", "actual_seq_lengths_kv", "actual_seq_qlen", "actual_seq_kvlen"
# The library's parameters between the value and the results, under the first version's names.
_OPERANDS = """pse_shift atten_mask actual_seq_lengths actual_seq_lengths_kv dequant_scale1
    quant_scale1 dequant_scale2 quant_scale2 quant_offset2 antiquant_scale antiquant_offset
    block_table query_padding_size kv_padding_size key_antiquant_scale key_antiquant_offset
    value_antiquant_scale value_antiquant_offset key_shared_prefix value_shared_prefix
    actual_shared_prefix_len query_rope key_rope key_rope_antiquant_scale dequant_scale_query
    learnable_sink""".split()  # noqa: SIM905
_OPTIONS = """num_heads scale pre_tokens next_tokens input_layout num_key_value_heads sparse_mode
    inner_precise block_size antiquant_mode softmax_lse_flag key_antiquant_mode value_antiquant_mode
    query_quant_mode""".split()  # noqa: SIM905
# The second version's names for the first's arguments.
_RENAMED = {
    "actual_seq_qlen": "actual_seq_lengths",
    "actual_seq_kvlen": "actual_seq_lengths_kv",
    "dequant_scale_key": "key_antiquant_scale",
    "dequant_offset_key": "key_antiquant_offset",
    "dequant_scale_value": "value_antiquant_scale",
    "dequant_offset_value": "value_antiquant_offset",
    "dequant_scale_key_rope": "key_rope_antiquant_scale",
    "quant_scale_out": "quant_scale2",
    "quant_offset_out": "quant_offset2",
    "num_query_heads": "num_heads",
    "softmax_scale": "scale",
    "key_quant_mode": "key_antiquant_mode",
    "value_quant_mode": "value_antiquant_mode",
    "return_softmax_lse": "softmax_lse_flag",
}


def _taking_tensors_as_lengths(function: Callable[..., Result]) -> Callable[..., Result]:
    @functools.wraps(function)
    def converting(*args: Any, **options: Any) -> Result:
        for name in _LENGTHS:
            if isinstance(options.get(name), Tensor):
                options[name] = options[name].tolist()
        return function(*args, **options)

    return converting


@_taking_tensors_as_lengths
@operator
def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Lengths | None = None,
    actual_seq_lengths_kv: Lengths | None = None,
    dequant_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    dequant_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    key_antiquant_scale: Tensor | None = None,
    key_antiquant_offset: Tensor | None = None,
    value_antiquant_scale: Tensor | None = None,
    value_antiquant_offset: Tensor | None = None,
    block_table: Tensor | None = None,
    query_padding_size: Tensor | None = None,
    kv_padding_size: Tensor | None = None,
    key_shared_prefix: Tensor | None = None,
    value_shared_prefix: Tensor | None = None,
    actual_shared_prefix_len: Lengths | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    key_rope_antiquant_scale: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    antiquant_mode: int = 0,
    key_antiquant_mode: int = 0,
    value_antiquant_mode: int = 0,
    softmax_lse_flag: bool = False,
) -> tuple[Tensor, Tensor]:
    """Returns the result, and with the flag each row's log(sum(exp(scores)))."""
    return _score(locals())


@_taking_tensors_as_lengths
@operator
def npu_fused_infer_attention_score_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_qlen: Lengths | None = None,
    actual_seq_kvlen: Lengths | None = None,
    block_table: Tensor | None = None,
    dequant_scale_query: Tensor | None = None,
    dequant_scale_key: Tensor | None = None,
    dequant_offset_key: Tensor | None = None,
    dequant_scale_value: Tensor | None = None,
    dequant_offset_value: Tensor | None = None,
    dequant_scale_key_rope: Tensor | None = None,
    quant_scale_out: Tensor | None = None,
    quant_offset_out: Tensor | None = None,
    learnable_sink: Tensor | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_scale: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    block_size: int = 0,
    query_quant_mode: int = 0,
    key_quant_mode: int = 0,
    value_quant_mode: int = 0,
    inner_precise: int = 0,
    return_softmax_lse: bool = False,
) -> tuple[Tensor, Tensor]:
    """The same under other names, and with sinks."""
    return _score(locals())


def _score(arguments: dict[str, Any]) -> tuple[Tensor, Tensor]:
    backend = backend_for(arguments["query"])
    given = _as_views(backend, arguments)
    query, value, layout = given["query"], given["value"], given["input_layout"]
    # Sizes that make no sense only have to get as far as the library, which refuses them.
    sizes = dict(zip(layout.partition("_")[0], query.shape, strict=False))
    heads = sizes.setdefault("N", min(max(given["num_heads"], 1), query.size(-1)))
    width = value.size(-1) * (value.size(2) if len(value.shape) == 5 else 1)
    if len(value.shape) == 3 and ("H" in sizes or given["block_table"] is not None):
        width //= max(given["num_key_value_heads"] or heads, 1)
    sizes |= {"D": width, "H": heads * width}
    out = backend.empty([sizes.get(axis, 1) for axis in layout.rpartition("_")[2][:4]], query.type)
    axes = "1" if not given["softmax_lse_flag"] else "TN1" if "T" in sizes else "BNS1"
    log_sums = backend.empty([sizes.get(axis, 1) for axis in axes], Type.float32)
    _call(backend, given, out, log_sums)
    return tensor_of(out), tensor_of(log_sums)


def _as_views(backend: Torch, arguments: dict[str, Any]) -> dict[str, Any]:
    return {
        _RENAMED.get(name, name): backend.view(name, each) if isinstance(each, Tensor) else each
        for name, each in arguments.items()
    }


def _call(backend: Torch, given: dict[str, Any], out: View, log_sums: View | None) -> None:
    inputs = [given["query"], [given["key"]], [given["value"]], *map(given.get, _OPERANDS)]
    options = [given.get(name, 0) for name in _OPTIONS]
    if soc_family() in ("950", None):  # The 950's form has the fewest rules.
        backend.call(
            "aclnnFusedInferAttentionScoreV5", *inputs, None, None, *options, 0, out, log_sums
        )
    else:
        backend.call("aclnnFusedInferAttentionScoreV4", *inputs, *options, out, log_sums)


def _filling_form(score: Callable[..., tuple[Tensor, Tensor]]) -> Callable[..., None]:
    """The same operator, but it takes its two results first and fills them."""
    results = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=InPlace)
        for name in _TARGETS
    ]
    signature = inspect.Signature(
        [*results, *inspect.signature(score).parameters.values()], return_annotation=None
    )

    def fill(*args: Any, **options: Any) -> None:
        arguments = known.defaults | known.named(args, options)
        out, log_sums = map(arguments.pop, _TARGETS)
        backend = backend_for(arguments["query"])
        given = _as_views(backend, arguments)
        # Callers pass any tensor for the sums that they did not ask for.
        wanted = backend.view(_TARGETS[1], log_sums) if given["softmax_lse_flag"] else None
        _call(backend, given, backend.view(_TARGETS[0], out), wanted)

    fill.__name__ = f"{score.__name__}_into"
    vars(fill)["__signature__"] = signature
    known = Signature(fill)
    return inner_operator(fill)


def _forms_for_graphs(score: Callable[..., tuple[Tensor, Tensor]]) -> Callable[..., Any]:
    """Registers the overload `.out`, and returns the query of its workspace."""
    arguments, fill = Signature(score).schema.partition(") -> ")[0], _filling_form(score)

    def into(
        *args: Any, out: list[Tensor] | None = None, workspace: Tensor | None = None, **options: Any
    ) -> tuple[Tensor, Tensor]:
        """The two targets come as `out`, or under the names of the vendor's schema."""
        targets = {f"out[{i}]": each for i, each in enumerate(out or ())}
        targets |= {name: options.pop(name) for name in _TARGETS if name in options}
        rule = "be a list `out` of two, or attention_out and softmax_lse"
        fits = list(targets) in (["out[0]", "out[1]"], _TARGETS)
        require(fits, "the set of outputs", list(targets), rule)
        first, second = targets.values()
        fill(first, second, *args, **options)
        return first, second

    def get_max_workspace(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        """Foothill keeps its own."""
        return query.new_empty(0, dtype=torch.uint8)

    schema = (
        f"{arguments}, Tensor? workspace=None, Tensor(a!)[]? out=None, "
        "Tensor(b!)? attention_out=None, Tensor(c!)? softmax_lse=None) -> (Tensor, Tensor)"
    )
    composite_operator(known_as(f"npu::{score.__name__}.out", schema)(into))
    named = known_as(f"npu::_{score.__name__}_get_max_workspace", f"{arguments}) -> Tensor")
    return _taking_tensors_as_lengths(composite_operator(named(get_max_workspace)))


_npu_fused_infer_attention_score_get_max_workspace = _forms_for_graphs(
    npu_fused_infer_attention_score
)
_npu_fused_infer_attention_score_v2_get_max_workspace = _forms_for_graphs(
    npu_fused_infer_attention_score_v2
)


@operator
def npu_attention_update(
    lse: list[Tensor], local_out: list[Tensor], update_type: int
) -> tuple[Tensor, Tensor]:
    """Merges the results of attention over parts of the keys. Type 1 also merges their sums."""
    require(local_out, "local_out", local_out, "have 1 to 16 tensors")
    backend = backend_for(local_out[0])
    sums, parts = backend.views("lse", lse), backend.views("local_out", local_out)
    out = backend.empty(parts[0].shape, parts[0].type)
    total = backend.empty([out.size(0) if update_type else 0], Type.float32)
    backend.call(
        "aclnnAttentionUpdate", sums, parts, update_type, out, total if update_type else None
    )
    return tensor_of(out), tensor_of(total)
