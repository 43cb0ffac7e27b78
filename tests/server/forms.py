"""A checkpoint in any scheme that Foothill reads, from `quantize` or as other tools write it."""

import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

import models

sys.path.append(str(Path(__file__).parents[1] / "python"))

import sheet
from emulation import E2M1
from tiny_models import WRITTEN, edit_json, rewrite


def mixture(folder, **changes):
    """Its routers are sharp, so the last chosen expert, which a tie may exchange, is slight."""
    rewrite(
        models.save(folder, "qwen3_moe", **changes),
        lambda state: state | {k: 2 * v for k, v in state.items() if k.endswith(".gate.weight")},
        {"format": "pt"},
    )
    return folder


def unpacked_in_two_levels(weight, bias):
    tensors = sheet.two_level(weight, bias) | {"weight": sheet.rounded(weight, -8, 7, 32)[0].char()}
    return {name: each for name, each in tensors.items() if name != "scale_bias"}


def with_offsets(write):
    """As msmodelslim writes them."""

    def completed(weight, bias):
        tensors = write(weight, bias)
        return tensors | {"weight_offset": 0 * tensors["weight_scale"]}

    return completed


def shifted(weight, bias):
    """Zero points so large that no server can lose them unnoticed."""
    codes, scale, _ = sheet.rounded(weight, -64, 63)
    return {"weight": (codes + 40).char(), "weight_scale": scale, "weight_offset": 0 * scale + 40}


def in_fp8(weight, bias):
    scale = weight.float().abs().amax(1, True) / 448
    codes = (weight / scale).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale": scale, "weight_offset": 0 * scale}


def in_slices(state):
    """Where servers split K, msmodelslim stores W4A8's scale_bias for 16 slices of it."""
    for name in state:
        if name.endswith(("o_proj.scale_bias", "down_proj.scale_bias")):
            sums = 8 * sheet.int4_values(state[name.replace("scale_bias", "weight")].T).T
            scales = (
                state[name.replace("scale_bias", f"weight_scale{n}")] for n in ("", "_second")
            )
            values = sheet.scaled(sums, next(scales) * next(scales))
            state[name] = values.unflatten(1, (16, -1)).sum(2).float().contiguous()


sheet.FORMS |= {
    "fp8": ("WFP8AFP8_DYNAMIC", sheet.VERSION, in_fp8),
    "fp8 relabelled": ("W8A8FP8_DYNAMIC", sheet.VERSION, in_fp8),
    "dynamic": ("W8A8_DYNAMIC", sheet.VERSION, sheet.int_layer(8)),
    "w8a16 shifted": ("W8A16", {}, shifted),
    "w4a8 in groups": (*sheet.FORMS["w4a8 in two levels"][:2], with_offsets(sheet.two_level)),
    "w4a8 unpacked in groups": (
        "W4A8_DYNAMIC",
        {"group_size": 32},
        with_offsets(unpacked_in_two_levels),
    ),
    "w4a8 unpacked by channel": ("W4A8_DYNAMIC", {"group_size": 0}, sheet.int_layer(4)),
}

BY_TOKEN = {"num_bits": 8, "type": "int", "strategy": "token", "dynamic": True, "symmetric": True}
STATIC = BY_TOKEN | {"strategy": "tensor", "dynamic": False}
BY_BLOCK = BY_TOKEN | {"type": "float", "strategy": "group", "group_size": 32}
# Of compressed-tensors: the format, the weights' bits and group size, and the activations.
COMPRESSED = {
    "w8a8_ct": ("int-quantized", 8, None, STATIC),
    "w8a8_ct with zero points": ("int-quantized", 8, None, STATIC | {"symmetric": False}),
    "w4a8_ct": ("int-quantized", 4, None, BY_TOKEN),
    "w4a8_ct in groups": ("int-quantized", 4, 32, BY_TOKEN),
    "w4a8_packed_ct": ("pack-quantized", 4, None, BY_TOKEN),
    "w8a8_fp8_ct": ("float-quantized", 8, None, BY_TOKEN | {"type": "float"}),
    "w4a16 in channels": ("pack-quantized", 4, None, None),
    "w4a16_asymmetric": ("pack-quantized", 4, 32, None),
    "w8a16_ct": ("pack-quantized", 8, None, None),
    "w8a8_mxfp8_ct": ("mxfp8-quantized", 8, 32, BY_BLOCK),
    "w4a4_mxfp4_ct": ("mxfp4-pack-quantized", 4, 32, BY_BLOCK | {"num_bits": 4}),
    "w4a8_mxfp_ct": ("mxfp4-pack-quantized", 4, 32, BY_BLOCK),
    "w4a16_mxfp4_ct": ("mxfp4-pack-quantized", 4, 32, None),
}


def mx_layer(bits, weight):
    peaks = weight.float().unflatten(1, (-1, 32)).abs().amax(2)
    exponents = (peaks / (448 if bits == 8 else 6)).log2().ceil()
    steps = weight / 2 ** exponents.repeat_interleave(32, 1)
    tensors = {"weight_scale": (exponents + 127).byte()}
    if bits == 8:
        return tensors | {"weight": steps.to(torch.float8_e4m3fn)}
    return tensors | {
        "weight_packed": sheet.pairs((steps[..., None] - E2M1).abs().argmin(2)).view(torch.uint8)
    }


def compressed_layer(form, weight):
    format, bits, size, inputs = COMPRESSED[form]
    if "mx" in format:
        return mx_layer(bits, weight)
    high = 2 ** (bits - 1) - 1
    codes, scale, zero = sheet.rounded(weight, -high - 1, high, size, "asymmetric" not in form)
    tensors = {"weight_scale": scale.bfloat16()}
    if format == "pack-quantized":
        packed = sheet.pairs(codes + 8) if bits == 4 else (codes + 128).byte()
        tensors["weight_packed"] = packed.view(torch.int32)
        tensors["weight_shape"] = torch.tensor(weight.shape)
    else:
        tensors["weight"] = (
            codes.char() if format == "int-quantized" else codes.to(torch.float8_e4m3fn)
        )
    if "asymmetric" in form:
        tensors["weight_zero_point"] = sheet.pairs(zero.T + 8).view(torch.int32).T.contiguous()
    if inputs and not inputs["dynamic"]:
        tensors["input_scale"] = torch.tensor([1 / 16]).bfloat16()
        if not inputs["symmetric"]:
            tensors["input_zero_point"] = torch.tensor([-20]).char()
    return tensors


def compressed_group(form, target):
    format, bits, size, inputs = COMPRESSED[form]
    weights = {"num_bits": bits, "type": "float" if "fp" in form else "int"}
    weights |= {"strategy": "group" if size else "channel", "group_size": size}
    weights |= {"symmetric": "asymmetric" not in form}
    return {"targets": [target], "format": format, "weights": weights, "input_activations": inputs}


def write_compressed(source, folder, linear, experts):
    shutil.copytree(source, folder)
    state = sheet.tensors_in(source)
    for name in [match[1] for match in map(sheet.LAYER.fullmatch, state) if match]:
        if form := experts if ".experts." in name else linear:
            tensors = compressed_layer(form, state.pop(f"{name}.weight"))
            state |= {f"{name}.{part}": each for part, each in tensors.items()}
    save_file(state, folder / "model.safetensors")
    kinds = {r"re:.*\.experts\..*": experts, r"re:.*(attn|mlp)\.\w+_proj": linear}
    groups = [compressed_group(form, target) for target, form in kinds.items() if form]
    settings = {
        "quant_method": "compressed-tensors",
        "format": "mixed-precision" if "mx" in (linear or experts) else groups[0]["format"],
        "config_groups": {f"group_{i}": each for i, each in enumerate(groups)},
        "ignore": ["lm_head", r"re:.*\.gate$", *(k for k, form in kinds.items() if not form)],
    }
    edit_json(folder / "config.json", lambda config: config | {"quantization_config": settings})
    return folder


def write(source, folder, linear, experts=None, *options):
    """Each form is a scheme of `quantize`, one of COMPRESSED or of sheet.FORMS, or None."""
    if (linear or experts) in COMPRESSED:
        return write_compressed(source, folder, linear, experts)
    if (linear or experts) not in WRITTEN:
        sheet.write_form(
            source, folder, experts or linear, lambda name: experts if "experts" in name else linear
        )
        rewrite(folder, in_slices)
        return folder
    if "num_experts_per_tok" in (source / "config.json").read_text():
        options = "--expert-scheme", experts or "float", *options
    return models.quantized(source, folder, linear or "float", *options)


def soc_of(form):
    return "950" if "mx" in form or "fp8" in form else "a2"


def slack_of(form):
    """A last bit's difference in an input can move its code by a step, and these have few steps."""
    return 12 if "a4" in form else 3.5 if soc_of(form) == "950" or form == "static" else 2
