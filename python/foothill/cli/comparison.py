"""What `eval` is asked to compare: the schemes to try, or the float model of a quantized one."""

import argparse

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.files.location import Location, locate
from foothill.checkpoint.pipeline import Pipeline
from foothill.checkpoint.provenance import find_source, was_made_from
from foothill.schemes import FLOAT, group_sizes, written_schemes
from foothill.schemes.recipe import Recipe


def recipes_for(arguments: argparse.Namespace, checkpoint: Checkpoint) -> list[Recipe]:
    checkpoint.require_known_schemes()
    experts, skip, size = arguments.expert_scheme, arguments.skip, arguments.group_size
    # Block-scaled FP8 may be either.
    if checkpoint.is_quantized or (checkpoint.blocks and not arguments.scheme):
        if arguments.scheme or experts or skip or size or arguments.calibration:
            cause = "is already quantized, so --scheme and the options that go with it do not apply"
            raise CheckpointError(arguments.model, cause)
        return []
    if arguments.reference:
        raise CheckpointError(arguments.model, "is a float model, so --reference does not apply")
    if not arguments.scheme:
        raise CheckpointError(
            arguments.model, f"is a float model; give --scheme {' or '.join(written_schemes())}"
        )
    sizes = group_sizes(
        [name for name in (*arguments.scheme, experts or FLOAT) if name != FLOAT], size
    )
    return [
        Recipe.of(
            name,
            experts,
            skip,
            size if sizes.get(name) or sizes.get(experts) else None,
            bool(arguments.calibration),
        )
        for name in dict.fromkeys(arguments.scheme)
    ]


def find_reference(
    arguments: argparse.Namespace, checkpoint: Checkpoint, notes: list[str], part: str = ""
) -> Checkpoint | None:
    """`part` is the checkpoint's name in a pipeline."""
    advice = "give --reference MODEL to compare with it"
    if arguments.reference:
        reference = _opened(locate(arguments.reference), part)
    else:
        try:
            reference = _opened(find_source(checkpoint), part)
        except CheckpointError as error:
            notes.append(f"the float model was not found ({error}); {advice}")
            return None
    name = reference.location.hub_name or reference.folder.resolve()
    is_source = was_made_from(checkpoint, reference)
    if is_source is False and not arguments.reference:
        notes.append(f"{name} has changed since it was quantized; {advice} all the same")
        return None
    if reference.is_quantized:
        raise CheckpointError(reference.folder, "is quantized; --reference must be a float model")
    for key in (
        "model_type",
        "_class_name",
        "vocab_size",
        "hidden_size",
        "intermediate_size",
        "n_embd",
    ):
        if reference.config.get(key) != checkpoint.config.get(key):
            raise CheckpointError(
                reference.config_path, f"has another {key} than {arguments.model}"
            )
    if is_source is False:
        notes.append(f"{name} is not the model that was quantized: its tensors or config differ")
    elif is_source is None and not arguments.reference:
        notes.append(f"the checkpoint does not record which revision of {name} it was made from")
    return reference


def _opened(location: Location, part: str) -> Checkpoint:
    pipeline = Pipeline.at(location) if part else None
    parts = pipeline.transformers() if pipeline else {part: Checkpoint(location)}
    if part not in parts:
        raise CheckpointError(location.folder, f"has no {part}")
    return parts[part]
