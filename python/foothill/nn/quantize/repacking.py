"""Which scheme each layer of a quantized source is written in."""

from collections.abc import Mapping

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.containers.layer import StoredLayer
from foothill.checkpoint.roles import EXPERT
from foothill.nn.models.matching import Match
from foothill.schemes import SCHEMES
from foothill.schemes.recipe import Recipe
from foothill.schemes.repacking import relatives_of, repacked
from foothill.schemes.scheme import EXTRAS, Scheme, Tensors


def targets_for(source: Checkpoint, recipe: Recipe, is_calibrated: bool) -> dict[str, Scheme]:
    """By the stored names. Raises unless the recipe asks for the numbers that are there."""
    used = {each.scheme for each in source.layers.values()} | {*source.foreign.values()}
    used = used or {each.form for each in source.attention.values()}
    cause = f"is already quantized, in {min(used)}; give the float model"
    targets = {}
    for name, layer in source.layers.items():
        own, wanted = (
            SCHEMES[layer.scheme],
            recipe.experts if EXPERT.fullmatch(name) else recipe.linear,
        )
        if wanted is None or wanted.runs_as != own.runs_as:
            others = [
                each.name for each in relatives_of(own) if each.is_written and each is not own
            ]
            advice = f", or repack it as {' or '.join(others)}" * bool(others)
            raise CheckpointError(source.folder, cause + advice)
        targets[name] = wanted
    is_same = all(each.name == source.layers[name].scheme for name, each in targets.items())
    if is_same or source.foreign:
        raise CheckpointError(source.folder, cause)
    if is_calibrated or recipe.skip or recipe.group_size not in (None, _group_size_in(source)):
        raise CheckpointError(source.folder, f"{cause} to skip, calibrate or regroup layers")
    return targets


def recipe_for(source: Checkpoint, targets: Mapping[str, Scheme]) -> Recipe:
    for what in source.unwritten:
        raise CheckpointError(source.folder, f"has {what}, and writing that is not implemented")
    linear = (each for name, each in targets.items() if not EXPERT.fullmatch(name))
    return Recipe(next(linear, None), None, (), _group_size_in(source), False)


def by_model_names(match: Match, targets: Mapping[str, Scheme]) -> dict[str, Scheme]:
    schemes = {name: targets[each.name] for name, each in match.layers.items()}
    for name, experts in match.experts.items():
        if layers := experts.quantized:
            if len(layers) != 3 * experts.layout.count:
                cause = "has float experts beside it, and writing such a mix is not implemented"
                raise layers[0].weight.error(cause)
            schemes[name] = targets[layers[0].name]
    return schemes


def tensors_of(layer: StoredLayer, target: Scheme) -> Tensors:
    own, stored = SCHEMES[layer.scheme], layer.read()
    try:
        sizes, packed = own.pack(stored, layer.group_size)
        extras = {part: stored[part] for part in EXTRAS if part in stored}
        return repacked(packed | extras, sizes, target, layer.name)
    except ValueError as error:
        raise layer.weight.error(f"cannot be repacked without loss: {error}") from error


def _group_size_in(source: Checkpoint) -> int:
    sizes = {each.group_size for each in source.layers.values() if SCHEMES[each.scheme].group_size}
    if len(sizes) > 1:
        cause = f"has groups of {sorted(sizes)}, and writing more than one size is not implemented"
        raise CheckpointError(source.folder, cause)
    return max(sizes, default=0)
