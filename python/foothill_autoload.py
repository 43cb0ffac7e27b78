"""Acts on FOOTHILL_DEVICE when a program imports torch or torch_npu.

torch loads this at every import, so it stands apart from the package and does nothing unless asked.
"""

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


def on_import_of_torch() -> None:
    if os.environ.get("FOOTHILL_DEVICE", "").strip():
        importlib.import_module("foothill.torch_npu")  # Its last step is to install itself.


class _Finder:
    """For a program whose first import is torch_npu."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin="foothill") if name == "torch_npu" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        del sys.modules["torch_npu"]
        importlib.import_module("torch")
        importlib.import_module("foothill.torch_npu").install()


def on_start() -> None:
    """foothill_autoload.pth calls it, if the variable is set."""
    sys.meta_path.append(_Finder())
