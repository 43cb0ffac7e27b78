"""What a container says of a folder's tensors, as it is read or written."""

from dataclasses import dataclass, field

from foothill.checkpoint.containers.attention import StoredAttention
from foothill.checkpoint.containers.layer import StoredLayer
from foothill.checkpoint.containers.settings import NOT_IMPLEMENTED
from foothill.checkpoint.files.shards import Entry
from foothill.checkpoint.files.text import CheckpointError
from foothill.schemes.scheme import Scheme


@dataclass(frozen=True)
class Problem:
    """Why a chip or a server would refuse."""

    message: str
    fix: str
    status: int | None = None
    """None if the framework would fail before it calls the chip."""


_UNUSED = Problem("config.json has a quantization_config, but no tensor is quantized", "remove it")


@dataclass
class Contents:
    layers: dict[str, StoredLayer] = field(default_factory=dict)
    attention: dict[str, StoredAttention] = field(default_factory=dict)
    foreign: dict[str, str] = field(default_factory=dict)
    """The label of each tensor in a scheme that Foothill lacks."""
    lacking: list[CheckpointError] = field(default_factory=list)
    """The settings that change the result, and that Foothill cannot apply."""
    unread: CheckpointError | None = None
    """Why some of the description could not be read."""
    problems: list[Problem] = field(default_factory=list)
    """What Foothill reads and servers do not."""
    lapses: dict[str, Problem] = field(default_factory=dict)
    """The same, for the servers whose rules in servers.toml name the key."""
    notes: list[str] = field(default_factory=list)
    decoded: dict[str, Entry | None] = field(default_factory=dict)
    """Tensors that are read as floats, and None for the scales that go into them."""
    float_labels: set[str] = field(default_factory=set)
    """The names that a description lists as float."""
    draft_files: list[str] = field(default_factory=list)
    """The settings that name files for a speculative draft model."""

    def refuse(self, errors: list[CheckpointError], fix: str) -> None:
        """For settings that no server applies either."""
        self.lacking += errors
        for error in errors:
            setting = error.args[1].removesuffix(NOT_IMPLEMENTED)
            self.problems.append(Problem(f"{setting}, and no server applies it", fix))

    def note_if_unused(self) -> None:
        if not (self.layers or self.foreign or self.decoded or self.attention):
            self.notes.append(f"{_UNUSED.message}; it is unused")
            self.problems.append(_UNUSED)

    def add(self, layer: StoredLayer) -> None:
        self.layers[layer.name] = layer


@dataclass(frozen=True)
class Written:
    tensors: dict[str, Scheme | None]
    group_sizes: dict[Scheme, int]
    """For each scheme that is used. The first is the main one."""
    layer_classes: set[str]
    """Of the quantized layers, as transformers names them."""
    float_layers: list[str]
    float_experts: list[str]
    """The names of their blocks."""
    tied_outputs: list[str]
    """The output layer's weight, if it is not stored."""
    float_aliases: list[str]
    """Other names by which a server looks float layers up."""

    def layers_in(self, scheme: Scheme) -> list[str]:
        end = f".{scheme.parts[0]}"
        names = (name for name, each in self.tensors.items() if each is scheme)
        return [name.removesuffix(end) for name in names if name.endswith(end)]
