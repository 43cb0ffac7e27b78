"""The error for a name that only the vendor's package has."""


class MissingError(AttributeError, NotImplementedError):
    """An AttributeError too, so that hasattr tells the truth."""


def missing(module: str, name: str) -> MissingError:
    return MissingError(
        f"Foothill does not implement {module}.{name}. Skip the test, or supply your own with "
        f'mock.patch("{module}.{name}", ..., create=True)'
    )
