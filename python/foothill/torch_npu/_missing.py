"""The error for a name that only the vendor's package has."""

import dis
from collections.abc import Callable
from types import FrameType
from typing import NoReturn


class MissingError(AttributeError, NotImplementedError):
    """An AttributeError too, so that hasattr tells the truth."""


def missing(module: str, name: str) -> MissingError:
    return MissingError(
        f"Foothill does not implement {module}.{name}. Skip the test, or supply your own with "
        f'mock.patch("{module}.{name}", ..., create=True)'
    )


def refuse_attribute(module: str, name: str, asker: FrameType) -> Callable[..., NoReturn]:
    """Raises at once, except that a from-import gets a function that raises when it is called.

    Libraries such as transformers import operators that they may never call.
    """
    is_import = dis.opname[asker.f_code.co_code[asker.f_lasti]] == "IMPORT_FROM"
    if not (is_import and name.lstrip("_").startswith("npu_")):
        raise missing(module, name)

    def operator(*args: object, **kwargs: object) -> NoReturn:
        raise missing(module, name)

    return operator
