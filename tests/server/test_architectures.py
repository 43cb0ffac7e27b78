import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import models
import served

MARKS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_interleaved": True}
TEXT = {
    "qwen3_vl": {"head_dim": 128, "rope_parameters": ROPE | {"mrope_section": [24, 20, 20]}},
    "qwen3_5": {
        "head_dim": 256,
        "rope_parameters": ROPE | {"mrope_section": [11, 11, 10], "partial_rotary_factor": 0.25},
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
}
# Qwen3.5 also has linear attention. 0.35 does that through fla_npu, which is not implemented.
KIND = "qwen3_5" if served.RELEASE == "0.23.0" else "qwen3_vl"


def save_vision_model(folder):
    start, end, image, video = range(96, 100)
    vision = {"depth": 2, "hidden_size": 128, "intermediate_size": 128, "num_heads": 2}
    vision |= {"deepstack_visual_indexes": [0] if KIND == "qwen3_vl" else []}
    config = transformers.AutoConfig.for_model(
        KIND,
        text_config=models.COMMON | {"vocab_size": 128} | TEXT[KIND],
        vision_config=vision | {"out_hidden_size": 256},
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
        vision_end_token_id=end,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    models.save_random(model, folder, save_original_format=False)  # As the published ones are.
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": MARKS})
    sizes = {"patch_size": 16, "size": {"shortest_edge": 32 * 32, "longest_edge": 160 * 160}}
    images = transformers.Qwen2VLImageProcessor(**sizes)
    processor = transformers.Qwen3VLProcessor(
        images, tokenizer, transformers.Qwen3VLVideoProcessor()
    )
    processor.save_pretrained(folder)
    images.save_pretrained(folder)
    return processor


@pytest.mark.parametrize("eager", [True, False], ids=["eager", "graphs"])
def test_a_vision_language_model(eager, tmp_path):
    processor = save_vision_model(model := tmp_path / "float")
    pixels = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "image.png")
    text = f"Look: {MARKS[0]}{MARKS[2]}{MARKS[1]}!"
    options = {"limit_mm_per_prompt": {"image": 1, "video": 0}, "enforce_eager": eager}
    options["caches_prefixes"] = KIND == "qwen3_vl"  # vLLM has that off for linear attention.
    picture = {"text": text, "image": str(tmp_path / "image.png")}
    reference = transformers.AutoModelForImageTextToText.from_pretrained(model, dtype=torch.float32)
    results = served.check(model, tmp_path, reference=reference, picture=picture, **options)

    inputs = processor(text=[text], images=[Image.fromarray(pixels)], return_tensors="pt")
    assert results["picture"][0]["prompt"] == inputs["input_ids"][0].tolist()

    def seeing(tokens):
        kinds = (tokens == reference.config.image_token_id).int()
        image = {name: inputs[name] for name in ("pixel_values", "image_grid_thw")}
        return reference(tokens, mm_token_type_ids=kinds, **image)

    served.judge(seeing, results["picture"])
