"""Stops `save_pretrained`, whose folder would hold the codes and nothing that describes them.

transformers and diffusers would load that as a float model, with at most a warning.
"""

import gc
import traceback
from typing import NoReturn

import torch

from foothill.torch_npu._compat import SelfStoring


def refuse_saving(*_: object, **__: object) -> NoReturn:
    raise NotImplementedError(
        "save_pretrained is not implemented for a model with Foothill's quantized layers, as its "
        "folder would load with wrong weights. Write a checkpoint from the float model with "
        "`foothill quantize MODEL OUT --scheme SCHEME`, and read it with foothill.nn.load"
    )


def forbid_saving(model: torch.nn.Module) -> None:
    """Of the model, its parts and the modules that hold it."""
    # A module does not know its parents. Finding them is slow, so first see if it has any.
    may_be_a_child = any(isinstance(each, dict) for each in gc.get_referrers(model))
    holders = gc.get_objects() if may_be_a_child else list(model.modules())
    kinds = {
        kind
        for kind in set(map(type, holders))
        if issubclass(kind, torch.nn.Module) and hasattr(kind, "save_pretrained")
    }
    for holder in holders:
        # One that another thread is still making may have no attributes.
        if (
            type(holder) in kinds
            and vars(holder)
            and any(isinstance(each, SelfStoring) for each in holder.modules())
        ):
            vars(holder)["save_pretrained"] = refuse_saving


def refuse_within_save_pretrained() -> None:
    """For a model that was given quantized layers later. By now its config is written."""
    for frame, _ in traceback.walk_stack(None):
        library = frame.f_globals.get("__name__", "").partition(".")[0]
        if frame.f_code.co_name == "save_pretrained" and library in ("transformers", "diffusers"):
            refuse_saving()
