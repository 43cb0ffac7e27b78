"""diffusers' transformers and pipelines."""

import threading
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.pipeline import INDEX, Pipeline
from foothill.nn.models.architecture import blaming, diffusion_model_of


def assemble(checkpoint: Checkpoint, state: Mapping[str, Tensor], dtype: torch.dtype) -> Any:
    """Its position tables are computed as it is built, so only its parameters start empty."""
    thread = threading.get_ident()

    def emptied(module: object, name: str, parameter: Tensor) -> Any:
        return torch.nn.Parameter(parameter.to("meta")) if threading.get_ident() == thread else None

    with torch.nn.modules.module.register_module_parameter_registration_hook(emptied):
        model = diffusion_model_of(checkpoint)
    kept = set(model._keep_in_fp32_modules or ())

    def typed(name: str, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        return tensor.to(dtype if kept.isdisjoint(name.split(".")) else torch.float32)

    model.load_state_dict({name: typed(name, each) for name, each in state.items()}, assign=True)
    return model.eval()


def pipeline_around(pipeline: Pipeline, transformers: Mapping[str, Any], dtype: torch.dtype) -> Any:
    import diffusers

    path = pipeline.folder / INDEX
    libraries = {*pipeline.components.values()} - {"diffusers", "transformers"}
    kind: Any = getattr(diffusers, str(pipeline.index.get("_class_name")), None)
    is_known = diffusers.DiffusionPipeline in getattr(kind, "__mro__", ())
    if not is_known or not all(hasattr(diffusers.pipelines, each) for each in libraries):
        raise CheckpointError(path, "names code that diffusers lacks, and remote code is never run")
    pipeline.fetch_others()
    with blaming(pipeline.folder, "does not load"):
        return kind.from_pretrained(
            pipeline.folder, dtype=dtype, use_safetensors=True, **transformers
        )
