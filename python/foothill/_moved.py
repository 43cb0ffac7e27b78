"""Released module paths, which imports and pickles still hold."""

import sys
from importlib import import_module
from types import ModuleType


def keep_path(path: str, *homes: str) -> None:
    """Makes `path` a module of the public names of the modules that have its contents now."""
    module = ModuleType(path)
    for home in homes:
        names = vars(import_module(home))
        vars(module).update({name: names[name] for name in names if not name.startswith("_")})
    parent, _, name = path.rpartition(".")
    sys.modules[path] = module
    setattr(sys.modules[parent], name, module)
