"""The "hccl" backend of torch.distributed, over gloo."""

import os
import socket
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from foothill.settings import ATLAS, get_check, get_soc, rule_applies
from foothill.torch_npu import _compat, _device, npu
from foothill.torch_npu._device import capture, type_rules

_GLOO_TYPES = {torch.bool, torch.int8, torch.uint8, torch.int32, torch.int64}
_GLOO_TYPES |= {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_MOVED_AS = {1: torch.uint8, 2: torch.float16, 4: torch.int32, 8: torch.int64}
# These take a stack of the ranks' tensors as well as their concatenation; gloo takes only that.
_FLAT = {"_allgather_base_", "allgather_into_tensor_coalesced_"}
_FLAT |= {"_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_"}

_claims: set[tuple[str, int, int, int]] = set()


def register() -> None:
    if dist.is_available():
        dist.Backend.register_backend("hccl", _connect, devices=["npu"])
        _compat.replace_collectives(_over_gloo)
        vars(dist)["is_hccl_available"] = lambda: True
        setattr(dist.ProcessGroupGloo, "get_hccl_comm_name", _name_of)  # noqa: B010


def _name_of(backend: Any, rank: int, init_comm: bool = True) -> str:
    """A chip's fused operators find their group by it."""
    return f"hccl-{id(backend):x}"


def _connect(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Any:
    if "LOCAL_WORLD_SIZE" not in os.environ:
        npu.devices.provide(size)
    return dist.ProcessGroupGloo(store, rank, size, timeout)


def _over_gloo(name: str, collective: Any, given: dict[str, Any]) -> Any:
    """gloo gets dense host tensors, in a group of its own that takes those."""
    tensors = [each for each in _compat.tree_leaves(given) if isinstance(each, Tensor)]
    _check(name, tensors)
    for dtype in {each.dtype for each in tensors}:
        _check_type(name, dtype, given.get("reduce_op"))
    if tensors and "process_group" in given and name != "barrier":
        _claim_device(_compat.unboxed_group(given["process_group"]), tensors[0].device.index)
    if capture.state.tasks is not None:
        capture.record_python(
            lambda **values: _finish(_over_gloo(name, collective, values)), **given
        )
        work, first = _compat.finished_work(), next(iter(given.values()))
        return (first, work) if _compat.result_count(collective) == 2 else work
    if get_check():
        _device.native().require_ready(name, tensors)
    group = _compat.host_group(given.get("process_group"))
    # gloo leaves partial sums in the tensors of the ranks that only contribute.
    only_contributes = name == "reduce_" and group.rank() != given["root_rank"]
    results: list[Tensor] = []
    stand_ins: list[Tensor | None] = []

    def to_host(argument: str, tensor: Tensor) -> Tensor:
        host: Tensor
        is_widened = "reduce_op" in given and tensor.dtype == torch.int16
        is_dense = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
        if is_dense and not (is_widened or only_contributes or _device.tiling_of(tensor)):
            stand_in, host = None, _device.native().host_twin(tensor)
        else:
            dtype = torch.int32 if is_widened else tensor.dtype
            stand_in = host = torch.empty(tensor.shape, dtype=dtype, device="cpu")
            host.copy_(tensor.detach())
        if not (name == "send" or argument.startswith("input")):
            results.append(tensor)
            stand_ins.append(None if only_contributes else stand_in)
        if host.dtype not in _GLOO_TYPES and not host.is_complex():
            host = host.view(_MOVED_AS[host.element_size()])
        return host.view(-1) if name in _FLAT else host

    on_host = {
        argument: _compat.tree_map_only(Tensor, partial(to_host, argument), value)
        for argument, value in given.items()
    }
    returned = collective(**on_host | ({"process_group": group.boxed()} if group else {}))
    if returned is None:
        return None
    if isinstance(returned, tuple):
        first = next(iter(given.values()))
        return first, _device.native().device_work(returned[1], results, stand_ins)
    return _device.native().device_work(returned, results, stand_ins)


def _finish(returned: Any) -> None:
    (returned[1] if isinstance(returned, tuple) else returned).wait()


def _check(name: str, tensors: list[Tensor]) -> None:
    for tensor in tensors:
        if tensor.device.type != "npu":
            raise RuntimeError(f"a tensor of {name} is on {tensor.device}; hccl needs npu")
        if name.startswith("allreduce") and not _is_contiguous(tensor):
            raise RuntimeError(
                f"Tensors must be contiguous: all_reduce got shape {list(tensor.shape)} with "
                f"strides {list(tensor.stride())}. Reduce its .contiguous() and copy that back"
            )
        if tensor.dtype in _GLOO_TYPES or tensor.is_complex():
            continue
        if "reduce" in name and tensor.dtype != torch.int16:
            raise RuntimeError(f"a tensor of {name} is {tensor.dtype}, which hccl cannot reduce")
        if any(each.dtype != tensor.dtype for each in tensors) and "coalesced" not in name:
            raise RuntimeError(f"a tensor of {name} is {tensor.dtype}; all of them must be")


def _check_type(name: str, dtype: torch.dtype, reduction: Any) -> None:
    if dtype in type_rules.FP8:
        fix = "send its view as uint8"
    elif reduction is not None and (dtype == torch.float64 or dtype.is_complex):
        fix = "reduce float32"
    elif dtype in (torch.int16, torch.bfloat16) and _compat.is_product(reduction):
        fix = "take the product in 32 bits"
    else:
        return
    if rule_applies(ATLAS):
        raise RuntimeError(f"HCCL {name}: Unsupported data type {dtype} on {get_soc()}; {fix}")


def _claim_device(group: Any, index: int) -> None:
    """The group's store tells which rank came first, so no rank has to wait for another."""
    claim = group.group_name, group.rank(), group.size(), index
    if claim in _claims:
        return
    visible = os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "").split(",")
    physical = "".join(visible[index : index + 1]).strip() or index
    key = f"foothill/{socket.gethostname()}/{os.environ.get('GROUP_RANK')}/{physical}"
    owner = int(group.get_group_store().compare_set(key, "", str(group.rank())))
    if owner != group.rank():
        raise RuntimeError(
            f"EI0015: ranks {owner} and {group.rank()} have the same device physic id, {physical}. "
            "Give each rank its own with torch.npu.set_device"
        )
    _claims.add(claim)


def _is_contiguous(tensor: Tensor) -> bool:
    formats = torch.contiguous_format, torch.channels_last, torch.channels_last_3d
    return any(tensor.is_contiguous(memory_format=each) for each in formats)
