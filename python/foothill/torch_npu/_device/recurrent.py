"""The LSTM and GRU steps that torch expects of any accelerator, and has no CPU kernel for."""

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("aten", "IMPL")


def register() -> None:
    for key in "PrivateUse1", "AutogradPrivateUse1":
        _LIBRARY.impl("_thnn_fused_lstm_cell", _lstm_step, key)
        _LIBRARY.impl("_thnn_fused_gru_cell", _gru_step, key)


def _plus(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_step(
    of_input: Tensor,
    of_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _plus(of_input, input_bias) + _plus(of_hidden, hidden_bias)
    admit, keep, news, show = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * news.tanh()
    return show.sigmoid() * cell.tanh(), cell, gates


def _gru_step(
    of_input: Tensor,
    of_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    new, old = _plus(of_input, input_bias).chunk(3, 1), _plus(of_hidden, hidden_bias).chunk(3, 1)
    news = (new[2] + (new[0] + old[0]).sigmoid() * old[2]).tanh()
    return news + (new[1] + old[1]).sigmoid() * (hidden - news), news
