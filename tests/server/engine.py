"""A program for the npu device: serves a model with vLLM, and writes what it gave as JSON."""

import json
import sys
from pathlib import Path

NEW_TOKENS, ALTERNATIVES = 8, 5


def answers(engine, prompts, **sampling):
    from vllm import SamplingParams

    options = SamplingParams(
        max_tokens=NEW_TOKENS, ignore_eos=True, logprobs=ALTERNATIVES, detokenize=False, **sampling
    )
    return [
        {
            "prompt": list(each.prompt_token_ids),
            "tokens": list(each.outputs[0].token_ids),
            "cached": each.num_cached_tokens,
            "logprobs": [
                {token: entry.logprob for token, entry in step.items()}
                for step in each.outputs[0].logprobs
            ],
        }
        for each in engine.generate(prompts, options, use_tqdm=False)
    ]


def main(job):
    import torch
    from vllm import LLM

    replays, replay = [], torch.npu.NPUGraph.replay
    torch.npu.NPUGraph.replay = lambda graph: (replays.append(graph), replay(graph))[1]
    engine = LLM(job["model"], **job["options"])
    prompts = [{"prompt_token_ids": each} for each in job["prompts"]]
    replays.clear()
    sampling = {"temperature": 1.5, "top_k": 4, "top_p": 0.95, "seed": 7}
    results = {
        "greedy": answers(engine, prompts, temperature=0),
        "again": answers(engine, prompts[:1], temperature=0),
        "sampled": [answers(engine, prompts[1:2], **sampling)[0] for _ in range(2)],
        "replays": len(replays),
    }
    if picture := job["picture"]:
        from PIL import Image

        prompt = {
            "prompt": picture["text"],
            "multi_modal_data": {"image": Image.open(picture["image"])},
        }
        results["picture"] = answers(engine, [prompt], temperature=0)
    Path(job["results"]).write_text(json.dumps(results))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
