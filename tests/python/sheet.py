"""Checkpoints as other tools write them, and what they mean. Nothing here uses Foothill."""

import functools
import json
import re
import shutil

import torch
import transformers
from safetensors.torch import load_file, save_file

from emulation import E2M1, dual_level_values, fake_dual_level, int4_values, nibbles, peaks, spread
from tiny_models import DESCRIPTION, edit_json

LAYER = re.compile(r"(.*(_proj|\.w[123]))\.weight")
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def tensors_in(folder):
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def rounded(weight, low, high, size=None, is_symmetric=True):
    """The codes, and for each group a scale that bfloat16 holds and a zero point."""
    groups = weight.float().unflatten(1, (-1, size or weight.shape[1]))
    least, most = groups.amin(2), groups.amax(2)
    scale = groups.abs().amax(2) / high if is_symmetric else (most - least) / (high - low)
    scale = scale.bfloat16().float()
    zero = (
        torch.zeros_like(scale) if is_symmetric else (low - least / scale).round().clamp(low, high)
    )
    return (
        (groups / scale[..., None] + zero[..., None]).round().clamp(low, high).flatten(1),
        scale,
        zero,
    )


def pairs(values):
    values = values.long() & 15
    return (values[:, ::2] | values[:, 1::2] << 4).to(torch.uint8).contiguous()


def pairs_along_n(values):
    return pairs(values.T).T.contiguous().view(torch.int8)


def int_layer(bits, size=None, is_symmetric=True, pack=lambda codes: codes.char()):
    def write(weight, bias):
        high = 2 ** (bits - 1) - 1
        codes, scale, zero = rounded(weight, -high - 1, high, size, is_symmetric)
        return {"weight": pack(codes), "weight_scale": scale, "weight_offset": zero}

    return write


def static(weight, bias, step=0.0546875, offset=-9.0):
    tensors = int_layer(8)(weight, bias)
    scale = tensors["weight_scale"][:, 0] * step
    sums = (0 if bias is None else bias / scale) - offset * tensors["weight"].sum(1)
    inputs = {"input_scale": torch.tensor([step]), "input_offset": torch.tensor([offset])}
    return tensors | inputs | {"deq_scale": scale, "quant_bias": sums.round().int()}


def two_level(weight, bias):
    codes, scale, _ = rounded(weight, -8, 7, 32)
    first = 2 ** scale.amax(1, keepdim=True).log2().round()
    second = {"weight_scale_second": scale / first, "weight_offset_second": 0 * scale.long()}
    bias = 8 * (codes * spread(scale, 32, weight.shape[1])).sum(1, keepdim=True).float()
    return {"weight": pairs_along_n(codes), "weight_scale": first, "scale_bias": bias} | second


def smoothed(weight, bias):
    factors = 2.0 ** (torch.arange(weight.shape[1]) % 3 - 1)
    return int_layer(8)(weight / factors, bias) | {"mul_scale": factors}


def gptq(stored_less, is_symmetric):
    def write(weight, bias):
        codes, scale, zero = rounded(weight, -8, 7, 32, is_symmetric)
        return {
            "qweight": pairs(codes + 8).view(torch.int32).T.contiguous(),
            "qzeros": pairs(zero.T + 8 - stored_less).view(torch.int32),
            "scales": scale.T.half().contiguous(),
            "g_idx": torch.arange(weight.shape[1], dtype=torch.int32) // 32,
        }

    return write


def awq(weight, bias):
    codes, scale, zero = rounded(weight, -8, 7, 32, False)
    words = (
        pairs((each.T + 8).unflatten(1, (-1, 8))[..., AWQ_ORDER].flatten(1))
        for each in (codes, zero)
    )
    return {
        "qweight": next(words).view(torch.int32),
        "qzeros": next(words).view(torch.int32),
        "scales": scale.T.half().contiguous(),
    }


VERSION = {"version": "1.0.0"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": False}
# A label and the description's settings, or a quantization_config; then a layer's tensors.
FORMS = {
    "static": ("W8A8", VERSION, static),
    "mix": ("W8A8_MIX", VERSION, static),
    "w8a16 with offsets": ("W8A16", {}, int_layer(8, None, False)),
    "w8a16 in groups": ("W8A16", {"group_size": 32}, int_layer(8, 32)),
    "w8a16 smoothed": ("W8A16", {}, smoothed),
    "w4a16 in groups": ("W4A16", VERSION, int_layer(4, 32, False, pairs_along_n)),
    "w4a16 by channel": ("W4A16", VERSION, int_layer(4, pack=lambda q: pairs(q).view(torch.int8))),
    "w4a16 unpacked": ("W4A16", {}, int_layer(4, 32)),
    "w4a8 in two levels": ("W4A8_DYNAMIC", VERSION | {"group_size": 32}, two_level),
    "w4a8 unpacked": ("W4A8_DYNAMIC", {}, int_layer(4)),
    "w4a4": ("W4A4_DYNAMIC", VERSION, int_layer(4)),
    "awq": (None, {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}, awq),
    "gptq": (None, GPTQ, gptq(1, True)),
    "gptq with zero points": (None, GPTQ, gptq(1, False)),
    "gptq_v2": (None, GPTQ | {"checkpoint_format": "gptq_v2"}, gptq(0, False)),
}


def write_form(source, folder, form, form_of=None):
    """`form_of` may give a layer another one, or None for float."""
    shutil.copytree(
        source, folder, ignore=shutil.ignore_patterns("*.safetensors*"), dirs_exist_ok=True
    )
    state, (label, settings, _) = tensors_in(source), FORMS[form]
    labels = dict.fromkeys([*state, "lm_head.weight"], "FLOAT")
    for name in [match[1] for match in map(LAYER.fullmatch, state) if match]:
        if own := form_of(name) if form_of else form:
            tensors = FORMS[own][2](state.pop(f"{name}.weight"), state.get(f"{name}.bias"))
            state |= {f"{name}.{part}": each for part, each in tensors.items()}
            labels |= {f"{name}.{part}": FORMS[own][0] for part in tensors}
    save_file(state, folder / ("quant_model_weights.safetensors" if label else "model.safetensors"))
    if label:
        (folder / DESCRIPTION).write_text(json.dumps(settings | labels))
    else:
        edit_json(folder / "config.json", lambda config: config | {"quantization_config": settings})
    return folder


def by_token(highest):
    def fake(x):
        scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-30) / highest
        codes = (x / scale).to(torch.float8_e4m3fn) if highest == 448 else (x / scale).round()
        return codes.double() * scale

    return fake


def by_tensor(step, offset):
    factor = (1 / step.bfloat16()).float()
    return lambda x: ((x * factor + offset).round().clamp(-128, 127) - offset) * step.double()


def mxfp8(x):
    scale = 2 ** (peaks(x.double(), 32).log2().floor() - 8).clamp(min=-127)
    return (x / scale).clamp(-448, 448).float().to(torch.float8_e4m3fn).double() * scale


def mxfp4(x, to_even=False):
    """Otherwise ties go away from zero."""
    scale = 2 ** (peaks(x.double(), 32).log2().floor() - 2).clamp(min=-127)
    sizes, halfway = (x / scale).abs().contiguous(), (E2M1[:7] + E2M1[1:8]) / 2
    codes = torch.bucketize(sizes, halfway, right=True)
    if to_even:
        codes = torch.where(codes % 2 == 0, codes, torch.bucketize(sizes, halfway))
    return E2M1[codes] * x.sign() * scale


INPUTS = {
    "W8A8_DYNAMIC": by_token(127),
    "W8A8_MIX": by_token(127),
    "W4A8_DYNAMIC": by_token(127),
    "W4A4_DYNAMIC": by_token(7),
    "W8A8_MXFP8": mxfp8,
    "W4A8_MXFP": mxfp8,
    "W4A4_MXFP4": mxfp4,
    "W4A4_MXFP4_DUALSCALE": fake_dual_level,
}


def scaled(codes, scale, zero=None):
    size = codes.shape[1] // scale.shape[1]
    tables = (
        spread(each, size, codes.shape[1]) for each in (scale, 0 * scale if zero is None else zero)
    )
    return next(tables) * (codes.double() - next(tables))


def of_modelslim(label, t, n, k):
    weight, scale = t["weight"], t.get("weight_scale")
    if label == "W8A8":
        return weight.double() * (t["deq_scale"] / t["input_scale"])[:, None]
    if "DUALSCALE" in label:
        return dual_level_values(weight, t["weight_dual_scale"][..., 0], scale[..., None])
    if "MX" in label:
        values = weight.double() if label == "W8A8_MXFP8" else E2M1[nibbles(weight)]
        return scaled(values, 2.0 ** (scale.double() - 127))
    if weight.shape != (n, k):
        weight = int4_values(weight) if len(weight) == n else int4_values(weight.T).T
    if "weight_scale_second" in t:
        return scaled(weight, scale * t["weight_scale_second"])
    return scaled(weight, scale.bfloat16(), t["weight_offset"])


def of_config(settings, t):
    if settings["quant_method"] == "compressed-tensors":
        return scaled(
            t["weight"] if "weight" in t else nibbles(t["weight_packed"]) - 8, t["weight_scale"]
        )
    if settings["quant_method"] == "awq":
        places = torch.tensor(AWQ_ORDER).argsort()
        codes, zeros = (
            nibbles(t[n]).unflatten(1, (-1, 8))[..., places].flatten(1).T
            for n in ("qweight", "qzeros")
        )
    else:
        codes = nibbles(t["qweight"].T)
        zeros = (nibbles(t["qzeros"]).T + ("checkpoint_format" not in settings)) % 16
    return scaled(codes, t["scales"].T, zeros)


def meanings(folder, source):
    """Each quantized layer's weight, and what it does to its input."""
    state, floats = tensors_in(folder), tensors_in(source)
    settings = json.loads((folder / "config.json").read_text()).get("quantization_config")
    labels = {} if settings else json.loads((folder / DESCRIPTION).read_text())
    found = {}
    for name in [match[1] for match in map(LAYER.fullmatch, floats) if match]:
        t = {
            key.rpartition(".")[2]: each
            for key, each in state.items()
            if key.startswith(f"{name}.")
        }
        if t.keys() <= {"weight", "bias"}:
            continue
        label = labels.get(f"{name}.weight") or ("W8A8_DYNAMIC" if "weight" in t else "")
        weight = (
            of_config(settings, t)
            if settings
            else of_modelslim(label, t, *floats[f"{name}.weight"].shape)
        )
        fake = (
            by_tensor(t["input_scale"], t["input_offset"]) if label == "W8A8" else INPUTS.get(label)
        )
        if fake is mxfp4 and ".experts." in name:
            fake = functools.partial(mxfp4, to_even=True)
        found[name] = weight * t.get("mul_scale", 1), fake
    return found


def reference_model(source, layers, floats=None):
    """transformers' model in float32, with those weights, and inputs rounded in plain torch."""
    state = tensors_in(source) | (floats or {}) | {f"{n}.weight": w for n, (w, _) in layers.items()}
    config = transformers.AutoConfig.from_pretrained(source)
    model = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].from_pretrained(
        None,
        config=config,
        state_dict={k: v.float() for k, v in state.items()},
        dtype=torch.float32,
    )

    def product(name, x):
        weight, fake = layers[name]
        y = (fake or torch.clone)(x.bfloat16()).double() @ weight.T
        return (y + state.get(f"{name}.bias", 0)).bfloat16().float()

    def experts(name):
        def forward(x, chosen, shares):
            total = torch.zeros_like(x)
            for e in chosen.unique().tolist():
                gate, up = (product(f"{name}.{e}.{role}_proj", x) for role in ("gate", "up"))
                y = product(f"{name}.{e}.down_proj", gate * gate.sigmoid() * up)
                total += y * (shares * (chosen == e)).sum(1, keepdim=True)
            return total

        return forward

    for name, module in model.named_modules():
        if name in layers:
            module.forward = lambda x, name=name: product(name, x)
        elif f"{name}.0.down_proj" in layers:
            module.forward = experts(name)
    return model
