"""A unittest.TestCase that compares tensors."""

import random
import unittest
from typing import Any

import numpy as np
import torch

SEED = 0


def run_tests() -> None:
    unittest.main()


def _as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    array = np.array(value)
    if array.dtype.isbuiltin == 2:  # Of ml_dtypes, which has torch's names.
        bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
        return bits.view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def _is_array(value: object) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def _differences(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """0 where both are the same Inf or both NaN, and Inf where only one is NaN."""
    x, y = x.cpu(), y.cpu()  # The device casts to no float64.
    if not (x.is_floating_point() or y.is_floating_point() or x.is_complex() or y.is_complex()):
        return torch.where(x.long() == y.long(), 0, (x.double() - y.double()).abs().clamp(min=1))
    x, y = x.to(torch.cdouble), y.to(torch.cdouble)
    same = (x == y) | (x.isnan() & y.isnan())
    return torch.where(same, 0, (x - y).abs().nan_to_num(torch.inf, torch.inf))


class TestCase(unittest.TestCase):
    def setUp(self) -> None:
        torch.manual_seed(SEED)
        np.random.seed(SEED)
        random.seed(SEED)

    def assertRtolEqual(  # noqa: N802
        self, x: Any, y: Any, prec: float = 1e-4, prec16: float = 1e-3
    ) -> None:
        """The tolerance is absolute or relative, and also the share of values that may miss it."""
        if isinstance(x, list | tuple) and isinstance(y, list | tuple):
            super().assertEqual(len(x), len(y), "the lengths differ")
            for each, other in zip(x, y, strict=True):
                self.assertRtolEqual(each, other, prec, prec16)
            return
        x, y = _as_tensor(x), _as_tensor(y)
        super().assertEqual((x.shape, x.dtype), (y.shape, y.dtype), "the shapes or dtypes differ")
        if x.dtype == torch.bfloat16:
            is_close = torch.allclose(x.float(), y.float(), prec16, prec16)
            self.assertTrue(is_close, f"bfloat16 values differ by more than {prec16}")
            return
        tolerance = prec16 if x.dtype == torch.float16 else prec
        size = (
            torch.maximum(x.to(torch.cdouble).abs(), y.to(torch.cdouble).abs())
            .nan_to_num(0, 0)
            .clamp(min=1)
        )
        misses = int((_differences(x, y) > tolerance * size).sum())
        if misses > tolerance * x.numel():
            self.fail(f"{misses} of {x.numel()} values differ by more than {tolerance}")

    def assertEqual(  # type: ignore[override]  # noqa: N802
        self, x: Any, y: Any, prec: float | str | None = None, message: str = "", msg: str = ""
    ) -> None:
        if isinstance(prec, str):  # As unittest takes a message.
            return self.assertEqual(x, y, message=prec)
        message, tolerance = message or msg, 1e-5 if prec is None else prec
        if isinstance(x, list | tuple) and isinstance(y, list | tuple):
            super().assertEqual(len(x), len(y), message or "the lengths differ")
            for each, other in zip(x, y, strict=True):
                self.assertEqual(each, other, prec, message)
        elif isinstance(x, dict) and isinstance(y, dict):
            super().assertEqual(x.keys(), y.keys(), message)
            self.assertEqual(list(x.values()), [y[key] for key in x], prec, message)
        elif _is_array(x) or _is_array(y) or all(isinstance(each, float) for each in (x, y)):
            x, y = _as_tensor(x), _as_tensor(y)
            if not (x.numel() == y.numel() == 1 and 0 in (x.dim(), y.dim())):
                super().assertEqual(x.shape, y.shape, message or "the shapes differ")
            largest = float(_differences(x, y).max()) if x.numel() else 0.0
            self.assertLessEqual(
                largest, tolerance, message or "the largest difference is too large"
            )
        else:
            super().assertEqual(x, y, message or None)
