"""Writes tests/data/other-tools: tiny checkpoints from llmcompressor and msmodelslim themselves.

Install the tools in an environment of their own, without the dependencies that they declare:

    pip install torch transformers==5.21.0 accelerate datasets easydict einops loguru \\
        nvidia-ml-py pillow pydantic pygtrie scipy wcmatch
    pip install --no-deps llmcompressor==0.15.0 compressed-tensors==0.20.1 msmodelslim==26.1.0
    python scripts/other_tools.py [FOLDER ...]

With no names it writes every folder. Both tools run on the CPU. That transformers is the newest
that llmcompressor allows: with 5.27 it finds no cache, and drops kv_cache_scheme.
"""

import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

DATA = Path(__file__).resolve().parents[1] / "tests/data/other-tools"
TEXTS = [" ".join(topics[name].split())[:128] for name in sorted(topics)[:8]]

COMMON = {"vocab_size": 96, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1}
COMMON |= {"num_attention_heads": 2, "max_position_embeddings": 512, "tie_word_embeddings": False}
COMMON |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def tokenizer() -> Any:
    letters = {chr(32 + index): index for index in range(96)}
    result = Tokenizer(models.BPE(letters, [], unk_token="?"))
    result.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    return transformers.PreTrainedTokenizerFast(tokenizer_object=result)


def source(out: Path, kind: str, **settings: Any) -> None:
    config = transformers.AutoConfig.for_model(kind, **COMMON | settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, each in model.requires_grad_(False).named_parameters():
        if each.dim() > 1:
            each.normal_(0, (2 if "lm_head" in name else 1) * each.shape[-1] ** -0.5)
        else:
            each.add_(0.2 * torch.randn_like(each))
    model.to(torch.bfloat16).save_pretrained(out)


def llmcompressor(out: Path, scheme: str, first: str = "", **settings: Any) -> None:
    """Quantizes to a preset scheme, after the modifier that `first` names, if any."""
    recipe = []
    if first:
        recipe.append(getattr(import_module("llmcompressor.modifiers.transform"), first)())
    quantize = import_module("llmcompressor.modifiers.quantization").QuantizationModifier
    recipe.append(quantize(targets="Linear", scheme=scheme, ignore=["lm_head"], **settings))
    model = transformers.AutoModelForCausalLM.from_pretrained(DATA / "float", dtype="auto")
    data = {}
    if first == "AWQModifier" or settings:
        dataset = import_module("datasets").Dataset.from_dict(dict(tokenizer()(TEXTS)))
        data = {"dataset": dataset, "num_calibration_samples": len(TEXTS)}
    # AWQ pins its inputs, which needs an accelerator.
    with mock.patch.object(torch.Tensor, "pin_memory", lambda self: self):
        import_module("llmcompressor").oneshot(model, processor=tokenizer(), recipe=recipe, **data)
    model.save_pretrained(out, save_compressed=True)


def watch_latent_attention(_: Any, name: str, layer: Any, wanted: Callable[[str], bool]) -> None:
    """Shows fa3_quant the tensors that msmodelslim's DeepSeek-V3 adapter shows it.

    That adapter needs DeepSeek's own model code and an NPU. These hooks only observe.
    """
    attention = layer.self_attn
    if not wanted(f"{name}.self_attn"):
        return
    placeholder = import_module("msmodelslim.processor.quant.fa3.interface").FA3QuantPlaceHolder
    for branch, ratio in (("fa_q", 0.9999), ("fa_k", 0.9999), ("fa_v", 1.0)):
        attention.add_module(branch, placeholder(ratio))
    heads, width = attention.num_heads, attention.qk_nope_head_dim

    def query(_: Any, __: Any, output: torch.Tensor) -> None:
        # The part without rotary, taken into the latent's basis.
        keys = attention.kv_b_proj.weight.unflatten(0, (heads, -1))[:, :width]
        queries = output.unflatten(-1, (heads, -1)).transpose(1, 2)[..., :width]
        attention.fa_q(queries @ keys)

    def latent(_: Any, __: Any, output: torch.Tensor) -> None:
        attention.fa_k(output[:, None])
        attention.fa_v(output[:, None])

    attention.q_b_proj.register_forward_hook(query)
    attention.kv_a_layernorm.register_forward_hook(latent)


def msmodelslim(
    out: Path, steps: list[Any], saver: str = "ascendv1_saver", model: str = "float"
) -> None:
    """Runs a recipe through the service behind `msmodelslim quant`."""

    def find(module: str, name: str) -> Any:
        return getattr(import_module(f"msmodelslim.{module}"), name)

    # The tokenizer has no padding token, which the adapters' own encoding asks for.
    batches = [dict(tokenizer()(text, return_tensors="pt")) for text in TEXTS]
    methods = {"_load_tokenizer": lambda *_, **__: None, "handle_dataset": lambda *_, **__: batches}
    # Without smoothing or rotation, Qwen3's adapter suits any of transformers' decoders.
    bases = (
        find("model.qwen3.model_adapter", "Qwen3ModelAdapter"),
        find("processor.quant.fa3.interface", "FA3QuantAdapterInterface"),
    )
    adapter = type("Adapter", bases, methods | {"inject_fa3_placeholders": watch_latent_attention})
    module = "core.quant_service.modelslim_v1.quant_service"
    service = find(module, "ModelslimV1QuantService")(
        find(module, "ModelslimV1QuantServiceConfig")(),
        SimpleNamespace(get_dataset_by_name=lambda _: TEXTS),
        find("core.context", "ContextFactory")(),
    )
    spec = {"process": steps, "save": [{"type": saver}]}
    recipe = find(module, "BaseQuantConfig")(apiversion="modelslim_v1", spec=spec)
    service.quantize(recipe, adapter("Qwen3", DATA / model), out, find(module, "DeviceType").CPU)


def form(dtype: str, scope: str, symmetric: bool = True) -> dict[str, Any]:
    return {"dtype": dtype, "scope": scope, "symmetric": symmetric, "method": "minmax"}


def linear(dtype: str, scope: str = "per_token") -> dict[str, Any]:
    """msmodelslim's step for linear layers. As in its recipes, static inputs are asymmetric."""
    forms = {"act": form(dtype, scope, scope == "per_token"), "weight": form(dtype, "per_channel")}
    return {"type": "linear_quant", "qconfig": forms, "exclude": ["lm_head", "*kv_b_proj"]}


LATENT = {"kv_lora_rank": 512, "q_lora_rank": 64, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128}
LATENT |= {"v_head_dim": 128, "num_key_value_heads": 2, "first_k_dense_replace": 1}
C8 = {"type": "dynamic_cache", "qconfig": form("int8", "per_channel")}
INT8_CACHE = {"num_bits": 8, "type": "int", "strategy": "tensor", "dynamic": False}

FOLDERS: dict[str, Callable[[Path], None]] = {
    "float": partial(source, kind="qwen3", num_key_value_heads=1, head_dim=64),
    "llmcompressor-mxfp4": partial(llmcompressor, scheme="MXFP4"),
    "llmcompressor-mxfp8": partial(llmcompressor, scheme="MXFP8"),
    "llmcompressor-fp8-block": partial(llmcompressor, scheme="FP8_BLOCK"),
    "llmcompressor-awq": partial(llmcompressor, scheme="W4A16_ASYM", first="AWQModifier"),
    # Its default rotations are R1 and R2.
    "llmcompressor-spinquant": partial(llmcompressor, scheme="W8A8", first="SpinQuantModifier"),
    "llmcompressor-int8-cache": partial(llmcompressor, scheme="W8A8", kv_cache_scheme=INT8_CACHE),
    "msmodelslim-quarot": partial(msmodelslim, steps=[{"type": "quarot"}, linear("int8")]),
    "msmodelslim-c8": partial(msmodelslim, steps=[linear("int8", "per_tensor"), C8]),
    "msmodelslim-fp8": partial(msmodelslim, steps=[linear("fp8_e4m3")]),
    "msmodelslim-static-ct": partial(
        msmodelslim, steps=[linear("int8", "per_tensor")], saver="compressed_tensors"
    ),
    "float-latent": lambda out: source(out, "deepseek_v3", **LATENT),
    # Attention goes first: a simulated layer returns float32, which kv_b_proj refuses on a CPU.
    "msmodelslim-fa3": partial(
        msmodelslim, steps=[{"type": "fa3_quant"}, linear("int8")], model="float-latent"
    ),
}
KEPT = ("config.json", "quant_model_description.json", "*.safetensors", "*.index.json")


def write(name: str) -> None:
    """Runs the tool in a scratch folder, and keeps the files that a loader reads."""
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        FOLDERS[name](out)
        shutil.rmtree(DATA / name, ignore_errors=True)
        for path in (path for pattern in KEPT for path in out.rglob(pattern)):
            target = DATA / name / path.relative_to(out)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    if name == "float":
        tokenizer().save_pretrained(DATA / name)


if __name__ == "__main__":
    for folder in sys.argv[1:] or FOLDERS:
        write(folder)
