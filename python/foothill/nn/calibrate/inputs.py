"""What calibration keeps of the inputs that some layers share."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor

# A few tokens, such as a window's first, are huge, and would drown the others.
_MOST_MEDIANS = 4
_SAMPLE_ROWS = 256
_TELLING_VALUES = 1 << 18


class Inputs:
    def __init__(self, k: int, stride: int) -> None:
        self.layers: list[str] = []
        self.tokens, self._stride = 0, stride
        self.products = torch.zeros(k, k)
        """The sum of each token's outer product."""
        self.least, self.most = torch.zeros(k), torch.zeros(k)
        self.sample = torch.zeros(0, k)

    def add(self, x: Tensor) -> None:
        x = x.reshape(-1, x.shape[-1])
        if len(x) == 0:
            return
        least, most = x.amin(0), x.amax(0)
        self.least, self.most = self.least.minimum(least), self.most.maximum(most)
        sizes = x.norm(dim=1, keepdim=True)
        x = x * (_MOST_MEDIANS * sizes.median() / sizes).clamp(max=1).nan_to_num(1)
        self.products.addmm_(x.T, x)
        rows = x[(self._stride // 2 - self.tokens) % self._stride :: self._stride]
        self.sample = torch.cat([self.sample, rows])[:_SAMPLE_ROWS]
        self.tokens += len(x)

    def divide(self, factors: Tensor) -> None:
        self.products.div_(factors).div_(factors[:, None])
        self.least, self.most, self.sample = (
            self.least / factors,
            self.most / factors,
            self.sample / factors,
        )

    def range(self, factors: Tensor | float = 1) -> tuple[float, float]:
        return float((self.least / factors).min()), float((self.most / factors).max())


@contextmanager
def observing(layers: Mapping[str, torch.nn.Module], tokens: int) -> Iterator[list[Inputs]]:
    """Layers that get the same first input share their statistics."""
    groups: list[Inputs] = []
    group_of: dict[str, Inputs] = {}
    firsts: list[Tensor] = []

    def observe(name: str, module: torch.nn.Module, args: tuple[Tensor, ...]) -> None:
        x = args[0]
        if name not in group_of and x.numel():
            start = x.flatten()[:_TELLING_VALUES]
            same = (
                i
                for i, each in enumerate(firsts)
                if torch.equal(each, start) and len(groups[i].most) == x.shape[-1]
            )
            if (place := next(same, len(groups))) == len(groups):
                groups.append(Inputs(x.shape[-1], max(tokens // _SAMPLE_ROWS, 1) | 1))
                firsts.append(start.clone())
            group_of[name] = groups[place]
            groups[place].layers.append(name)
        if name in group_of and group_of[name].layers[0] == name:
            group_of[name].add(x)

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(partial(observe, name)))
        yield groups
