"""What quantizing costs a diffusion model: the same seed, through each version of it."""

import inspect
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_PROMPT_TOKENS = 16
_PATCH = 16
"""In pixels, in each of the pipelines below."""
# For a transformer alone: its pipeline, and the config's key for the width of a prompt's tokens.
_ALONE = {
    "WanTransformer3DModel": ("WanPipeline", "text_dim"),
    "FluxTransformer2DModel": ("FluxPipeline", "joint_attention_dim"),
    "QwenImageTransformer2DModel": ("QwenImagePipeline", "joint_attention_dim"),
}


@dataclass(frozen=True)
class Job:
    prompt: str | None
    """None for a transformer alone, which gets random embeddings."""
    steps: int
    width: int
    height: int
    seed: int
    frames: int | None = None
    image: Any = None


@dataclass(frozen=True)
class Generated:
    latents: list[Tensor]
    """After each step."""
    result: Tensor
    """[frames, height, width, channels]: pixels from 0 to 1, or else the last latents."""
    has_pixels: bool
    seconds: float

    def step_errors(self, reference: "Generated") -> list[float]:
        pairs = zip(self.latents, reference.latents, strict=True)
        return [float((own - exact).norm() / exact.norm()) for own, exact in pairs]

    def psnr(self, reference: "Generated") -> float:
        """In dB. The peak of latents is their range."""
        exact = reference.result
        peak = 1 if self.has_pixels else float(exact.max() - exact.min())
        error = float((self.result - exact).square().mean())
        return 10 * math.log10(peak**2 / error) if error else math.inf

    def picture(self, reference: "Generated") -> Tensor:
        """The middle frame. Of latents, three channels on the reference's scale."""
        own, exact = (each.result[len(each.result) // 2, ..., :3] for each in (self, reference))
        if not self.has_pixels:
            own = (own - exact.min()) / (exact.max() - exact.min())
        return own.clamp(0, 1)


def pipeline_for(transformer: Any) -> Any:
    """Without text encoders or a decoder."""
    import diffusers

    name = type(transformer).__name__
    if name not in _ALONE:
        raise NotImplementedError(f"running a {name} alone is not implemented; give its pipeline")
    kind = getattr(diffusers, _ALONE[name][0])
    parts: dict[str, Any] = {
        each.name: None
        for each in inspect.signature(kind).parameters.values()
        if each.default is each.empty
    }
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    return kind(**parts | {"transformer": transformer, "scheduler": scheduler})


@torch.no_grad()
def generate(pipeline: Any, transformers: Mapping[str, Any], job: Job) -> Generated:
    pipeline.register_modules(**transformers)
    pipeline.set_progress_bar_config(disable=None, leave=False)
    latents: list[Tensor] = []

    def keep(_: object, step: int, timestep: object, tensors: dict[str, Tensor]) -> dict[str, Any]:
        latents.append(tensors["latents"].float().clone())
        if not latents[-1].isfinite().all():
            raise ValueError(f"its latents are not finite after step {step + 1}")
        return {}

    generator = torch.Generator().manual_seed(job.seed)
    options: dict[str, Any] = {"height": job.height, "width": job.width, "generator": generator}
    options |= {"num_inference_steps": job.steps, "callback_on_step_end": keep}
    if job.prompt is None:
        options |= _random_prompt(pipeline.transformer, generator) | {"output_type": "latent"}
    else:
        options |= {"prompt": job.prompt, "output_type": "np"}
    taken = inspect.signature(pipeline).parameters
    for key, value, option in (
        ("num_frames", job.frames, "--frames"),
        ("image", job.image, "--image"),
    ):
        if value is not None and key not in taken:
            raise ValueError(f"{option} is given, and a {type(pipeline).__name__} takes none")
        if value is not None:
            options[key] = value
    if "num_frames" in taken:
        options.setdefault("num_frames", 1)

    start = time.perf_counter()
    result = torch.as_tensor(pipeline(**options, return_dict=False)[0]).float()
    seconds = time.perf_counter() - start
    if job.prompt is not None:
        result = result.flatten(0, -4)
    elif result.dim() == 5:
        result = result[0].permute(1, 2, 3, 0)
    else:
        result = result.unflatten(1, (job.height // _PATCH, job.width // _PATCH))
    return Generated(latents, result, job.prompt is not None, seconds)


def _random_prompt(transformer: Any, generator: torch.Generator) -> dict[str, Any]:
    config, name = transformer.config, type(transformer).__name__

    def random(*shape: int) -> Tensor:
        return torch.randn(1, *shape, generator=generator).to(transformer.dtype)

    options: dict[str, Any] = {"prompt_embeds": random(_PROMPT_TOKENS, config[_ALONE[name][1]])}
    if "pooled_projection_dim" in config and name.startswith("Flux"):
        options["pooled_prompt_embeds"] = random(config["pooled_projection_dim"])
    return options | ({"guidance_scale": 1} if name.startswith("Wan") else {})
