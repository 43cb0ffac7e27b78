"""A small inference engine for Llama and Qwen3-MoE in W8A8, written as it would be for the chip.

    export FOOTHILL_DEVICE=npu FOOTHILL_SOC=a2
    python serve_on_npu.py smol-w8a8 "The capital of France is" "One, two,"
    torchrun --nproc-per-node 2 serve_on_npu.py moe-w8a8 "Hello"    # Splits the experts.

With --check it holds its logits against those of foothill.nn.
"""

import argparse
import os
import sys
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch_npu
import transformers
from safetensors.torch import load_file
from torch import Tensor

BLOCK, NZ, HALF = 128, 29, torch.bfloat16
Weights = dict[str, Tensor]


class Linear:
    """Layers that read the same input, side by side; or a stack of experts of such layers."""

    def __init__(
        self, weights: Weights, names: list[str], experts: list[str] | None = None
    ) -> None:
        def take(part: str) -> Tensor | None:
            stems = [[expert + name for name in names] for expert in experts or [""]]
            if f"{stems[0][0]}.{part}" not in weights:
                return None
            rows = [torch.cat([weights.pop(f"{name}.{part}") for name in row]) for row in stems]
            return (torch.stack(rows) if experts else rows[0]).to("npu")

        weight, scale, _ = take("weight"), take("weight_scale"), take("weight_offset")
        assert weight is not None
        if scale is None:
            self.weight, self.scale = weight.mT.to(HALF), None
        else:
            self.weight = torch_npu.npu_format_cast(weight.mT.contiguous(), NZ)
            self.scale = scale.squeeze(-1).to(HALF)

    def __call__(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x @ self.weight
        codes, scales = torch_npu.npu_dynamic_quant(x)
        y: Tensor = torch_npu.npu_quant_matmul(
            codes, self.weight, self.scale, pertoken_scale=scales, output_dtype=HALF
        )
        return y

    def grouped(self, x: Tensor, scales: Tensor, counts: Tensor) -> Tensor:
        options = {"split_item": 2, "group_type": 0, "group_list_type": 1, "output_dtype": HALF}
        if self.scale is not None:
            options |= {"scale": [self.scale], "per_token_scale": [scales]}
        y: Tensor = torch_npu.npu_grouped_matmul([x], [self.weight], group_list=counts, **options)[
            0
        ]
        return y


class Dense:
    def __init__(self, weights: Weights, prefix: str) -> None:
        self.gate_up = Linear(weights, [f"{prefix}.gate_proj", f"{prefix}.up_proj"])
        self.down = Linear(weights, [f"{prefix}.down_proj"])

    def __call__(self, x: Tensor) -> Tensor:
        return self.down(torch_npu.npu_swiglu(self.gate_up(x)))


class Mixture:
    """Each rank holds some of the experts, and the ranks add up their results."""

    def __init__(self, weights: Weights, prefix: str, config: Any) -> None:
        rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self.config, count = config, config.num_experts
        self.own = range(count * rank // ranks, count * (rank + 1) // ranks)
        experts = [f"{prefix}.experts.{each}." for each in self.own]
        self.router = Linear(weights, [f"{prefix}.gate"])
        self.gate_up = Linear(weights, ["gate_proj", "up_proj"], experts)
        self.down = Linear(weights, ["down_proj"], experts)

    def __call__(self, x: Tensor) -> Tensor:
        shares, chosen, _ = torch_npu.npu_moe_gating_top_k_softmax(
            self.router(x).float(), k=self.config.num_experts_per_tok
        )
        if self.config.norm_topk_prob:
            shares = shares / shares.sum(1, keepdim=True)
        rows, index, counts, scales = torch_npu.npu_moe_init_routing_v2(
            x,
            chosen,
            active_num=chosen.numel(),
            expert_num=self.config.num_experts,
            expert_tokens_num_type=1,
            expert_tokens_num_flag=True,
            active_expert_range=[self.own.start, self.own.stop],
            quant_mode=-1 if self.gate_up.scale is None else 1,
        )
        rows = torch_npu.npu_swiglu(self.gate_up.grouped(rows, scales, counts))
        if self.down.scale is not None:
            rows, scales = torch_npu.npu_dynamic_quant(rows)
        rows = self.down.grouped(rows, scales, counts)
        shares = shares * ((chosen >= self.own.start) & (chosen < self.own.stop))
        y: Tensor = torch_npu.npu_moe_token_unpermute(rows, index.abs(), shares.to(HALF))
        if dist.is_initialized():
            dist.all_reduce(y)
        return y


class Step(NamedTuple):
    """The new tokens of all sequences, one after another."""

    positions: Tensor
    slots: Tensor
    ends: list[int]
    lengths: list[int]
    table: Tensor | None
    """None in the first step, when nothing is cached."""


class Attention:
    def __init__(self, weights: Weights, prefix: str, engine: "Engine") -> None:
        self.engine, config = engine, engine.config
        self.qkv = Linear(weights, [f"{prefix}.{each}_proj" for each in "qkv"])
        self.out = Linear(weights, [f"{prefix}.o_proj"])
        names = [f"{prefix}.{each}_norm.weight" for each in "qk"]
        self.norms = [weights.pop(name).to("npu", HALF) for name in names if name in weights]
        shape = 2, engine.table.numel(), BLOCK, config.num_key_value_heads, engine.head_size
        self.cache = torch.zeros(shape, dtype=HALF, device="npu")

    def __call__(self, x: Tensor, step: Step) -> Tensor:
        config, size = self.engine.config, self.engine.head_size
        heads = config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads
        q, k, v = self.qkv(x).unflatten(1, (-1, size)).split(heads, 1)
        if self.norms:
            q = torch_npu.npu_rms_norm(q, self.norms[0], config.rms_norm_eps)[0]
            k = torch_npu.npu_rms_norm(k, self.norms[1], config.rms_norm_eps)[0]
        operands = step.positions, q.flatten(1), k.flatten(1), self.engine.angles, size
        turned = torch_npu.npu_mrope(*operands, mrope_section=[0, 0, 0])
        q, k = (each.unflatten(1, (-1, size)) for each in turned)
        torch_npu.npu_scatter_pa_kv_cache(k, v, *self.cache, step.slots, cache_mode="Norm")
        if step.table is not None:
            k, v = self.cache.flatten(3)
        y, _ = torch_npu.npu_fused_infer_attention_score(
            *(q, k, v),
            atten_mask=self.engine.mask,
            block_table=step.table,
            block_size=BLOCK,
            input_layout="TND",
            actual_seq_lengths=step.ends,
            actual_seq_lengths_kv=step.ends if step.table is None else step.lengths,
            num_heads=heads[0],
            num_key_value_heads=heads[1],
            scale=size**-0.5,
            sparse_mode=3,
        )
        return self.out(y.flatten(1))


class Engine:
    def __init__(self, folder: Path, sequences: int, longest: int) -> None:
        self.config = config = transformers.AutoConfig.from_pretrained(folder)
        rope = config.rope_parameters
        if (
            config.model_type not in ("llama", "qwen3", "qwen3_moe")
            or rope["rope_type"] != "default"
        ):
            sys.exit("This example serves Llama, Qwen3 and Qwen3-MoE, without scaled positions.")
        weights: Weights = {}
        for file in folder.glob("*.safetensors"):
            weights |= load_file(file)

        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        rates = rope["rope_theta"] ** (-torch.arange(0, size, 2) / size)
        angles = torch.arange(longest)[:, None] * rates
        self.head_size = size
        self.angles = torch.cat([angles.cos(), angles.sin()], 1).to("npu", HALF)
        self.mask = torch.ones(2048, 2048, dtype=torch.int8, device="npu").triu(1)
        # The sequences take blocks in turn, so that no sequence's lie together.
        blocks = torch.arange(sequences * -(-longest // BLOCK), dtype=torch.int32)
        self.table, self.lengths = blocks.view(-1, sequences).T.contiguous(), [0] * sequences

        def take(name: str) -> Tensor:
            return weights.pop(f"{name}.weight").to("npu", HALF)

        self.embedding, self.last_norm = take("model.embed_tokens"), take("model.norm")
        self.output = take("lm_head") if "lm_head.weight" in weights else self.embedding
        self.layers = [
            (
                take(f"{name}.input_layernorm"),
                Attention(weights, f"{name}.self_attn", self),
                take(f"{name}.post_attention_layernorm"),
                Mixture(weights, f"{name}.mlp", config)
                if f"{name}.mlp.gate.weight" in weights
                else Dense(weights, f"{name}.mlp"),
            )
            for name in map("model.layers.{}".format, range(config.num_hidden_layers))
        ]
        if unused := [name for name in weights if ".experts." not in name]:
            sys.exit(f"This example has no use for {unused[0]}; give it a w8a8_dynamic checkpoint.")

    def schedule(self, counts: list[int]) -> Step:
        owners = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
        spans = [range(old, old + new) for old, new in zip(self.lengths, counts, strict=True)]
        positions = torch.tensor([position for span in spans for position in span])
        slots = self.table[owners, positions // BLOCK] * BLOCK + positions % BLOCK
        table = self.table.to("npu") if any(self.lengths) else None
        self.lengths = [span.stop for span in spans]
        return Step(
            positions.to("npu"), slots.int().to("npu"), [*accumulate(counts)], self.lengths, table
        )

    @torch.no_grad()
    def __call__(self, tokens: list[list[int]]) -> Tensor:
        """The logits after each sequence's new tokens."""
        step, epsilon = self.schedule([len(each) for each in tokens]), self.config.rms_norm_eps
        x = self.embedding[torch.tensor([each for new in tokens for each in new], device="npu")]
        total = torch.zeros_like(x)
        for first_norm, attention, second_norm, feed_forward in self.layers:
            x, _, total = torch_npu.npu_add_rms_norm(x, total, first_norm, epsilon)
            x, _, total = torch_npu.npu_add_rms_norm(
                attention(x, step), total, second_norm, epsilon
            )
            x = feed_forward(x)
        x = torch_npu.npu_add_rms_norm(x, total, self.last_norm, epsilon)[0]
        logits: Tensor = x[[end - 1 for end in step.ends]] @ self.output.T
        return logits.float().cpu()


@torch.no_grad()
def error_of(folder: Path, sequences: list[list[int]], logits: Tensor) -> float:
    """Of the worst sequence, beside foothill.nn, which gets each one whole and has no cache."""
    import foothill.nn

    model, errors = foothill.nn.load(folder), []
    for tokens, found in zip(sequences, logits, strict=True):
        expected = model(torch.tensor([tokens[:-1]])).logits[0, -len(found) :].float()
        errors.append((found - expected).norm() / expected.norm())
    return float(torch.stack(errors).max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--tokens", type=int, default=12)
    parser.add_argument("--check", type=float, metavar="ERROR", help="the largest that passes")
    options = parser.parse_args()
    if "LOCAL_RANK" in os.environ:
        torch_npu.npu.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("hccl")

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.folder)
    sequences = new = tokenizer(options.prompts)["input_ids"]
    engine = Engine(options.folder, len(new), max(map(len, new)) + options.tokens)
    steps = []
    for _ in range(options.tokens):
        steps.append(engine(new))
        new = steps[-1].argmax(1, keepdim=True).tolist()
        sequences = [old + each for old, each in zip(sequences, new, strict=True)]
    print(*map(repr, tokenizer.batch_decode(sequences)), sep="\n")
    if dist.is_initialized():
        dist.destroy_process_group()
    if options.check is None:
        return 0
    error = error_of(options.folder, sequences, torch.stack(steps, 1))
    print(f"On {engine.embedding.device}, the logits are within {error:.2%} of foothill.nn's.")
    return 0 if error <= options.check else 1


if __name__ == "__main__":
    sys.exit(main())
