"""From a file's names for its tensors to the model's, by transformers' own tables."""

from collections.abc import Container, Iterator
from typing import Any

from foothill.checkpoint.outline import in_natural_order


def renamed(
    skeleton: Any, wanted: Container[str], names: list[str]
) -> Iterator[tuple[str, str, Any]]:
    """Each name, the model's for it, and the converter that it goes through, if any."""
    if not hasattr(skeleton, "base_model_prefix"):  # diffusers renames nothing.
        yield from ((name, name, None) for name in names)
        return
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter

    steps = sorted(
        get_model_conversion_mapping(skeleton), key=lambda step: isinstance(step, WeightConverter)
    )
    prefix = f"{skeleton.base_model_prefix}."
    # Some steps keep state, and count on this order.
    for stored in sorted(names, key=in_natural_order):
        name, converter = stored, None
        for step in steps:
            name, pattern = step.rename_source_key(name)
            if pattern is not None and isinstance(step, WeightConverter):
                converter = step
                break
        # Some checkpoints leave out the base model's prefix, and some add it.
        candidates = [
            (form, way)
            for each, way in ((name, converter), (stored, None))
            for form in (each, prefix + each, each.removeprefix(prefix))
        ]
        known = [each for each in candidates if each[0] in wanted] or [
            each for each in candidates if f"{each[0].removesuffix('.bias')}.weight" in wanted
        ]
        yield stored, *(known or candidates)[0]
