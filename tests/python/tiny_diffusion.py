"""Diffusion models with random weights, as wide as the dual-level scheme needs."""

import diffusers
import torch
import transformers

from tiny_models import letter_tokenizer

_JOINT = {"num_layers": 1, "attention_head_dim": 128, "num_attention_heads": 4}
_JOINT |= {"joint_attention_dim": 32, "in_channels": 16}
SETTINGS = {
    "WanTransformer3DModel": {"num_layers": 1, "attention_head_dim": 128, "num_attention_heads": 4}
    # As in the real 1.3B model, the feed-forward width is no multiple of 512.
    | {"in_channels": 4, "out_channels": 4, "text_dim": 32, "freq_dim": 32, "ffn_dim": 320},
    "FluxTransformer2DModel": _JOINT | {"num_single_layers": 1, "pooled_projection_dim": 32},
    "QwenImageTransformer2DModel": _JOINT | {"out_channels": 4},
}
WAN, FLUX, QWEN = SETTINGS


def transformer(kind, seed=0):
    torch.manual_seed(seed)
    model = getattr(diffusers, kind)(**SETTINGS[kind])
    for each in model.parameters():
        each.data = each.data.bfloat16()
    return model.eval()


def output_of(model):
    generator = torch.Generator().manual_seed(0)

    def random(*shape):
        return torch.randn(shape, generator=generator).to(model.dtype)

    inputs = {"encoder_hidden_states": random(1, 7, 32), "timestep": torch.tensor([0.5])}
    if type(model).__name__ == WAN:
        inputs["hidden_states"] = random(1, 4, 2, 6, 4)
    elif type(model).__name__ == FLUX:
        inputs |= {"hidden_states": random(1, 6, 16), "pooled_projections": random(1, 32)}
        inputs |= {"img_ids": torch.arange(18.0).view(6, 3), "txt_ids": torch.zeros(7, 3)}
    else:
        inputs |= {"hidden_states": random(1, 6, 16), "img_shapes": [[(1, 2, 3)]]}
    with torch.no_grad():
        return model(**inputs).sample.float()


def save_wan_pipeline(folder):
    """With two transformers, as Wan 2.2 has."""
    first, second = transformer(WAN), transformer(WAN, 1)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    latents = {"z_dim": 4, "latents_mean": [0] * 4, "latents_std": [1] * 4}
    tokenizer = letter_tokenizer()
    tokenizer.pad_token = "?"
    diffusers.WanPipeline(
        tokenizer=tokenizer,
        text_encoder=transformers.UMT5EncoderModel(transformers.UMT5Config(vocab_size=96, **sizes)),
        vae=diffusers.AutoencoderKLWan(base_dim=4, dim_mult=[1] * 4, num_res_blocks=1, **latents),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        transformer=first,
        transformer_2=second,
        boundary_ratio=0.5,
    ).save_pretrained(folder)
    return folder
