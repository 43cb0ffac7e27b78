"""What a container says of a folder's tensors, as it is read or written."""

from dataclasses import dataclass, field

from foothill.checkpoint.files import CheckpointError
from foothill.checkpoint.layer import StoredLayer
from foothill.schemes.scheme import Scheme


@dataclass(frozen=True)
class Problem:
    """Why a chip or a server would refuse."""

    message: str
    fix: str
    status: int | None = None
    """None if the framework would fail before it calls the chip."""


@dataclass
class Contents:
    layers: dict[str, StoredLayer] = field(default_factory=dict)
    foreign: dict[str, str] = field(default_factory=dict)
    """The label of each tensor in a scheme that Foothill lacks."""
    lacking: list[CheckpointError] = field(default_factory=list)
    """The settings that change the result, and that Foothill cannot apply."""
    problems: list[Problem] = field(default_factory=list)
    """What Foothill reads and servers do not."""
    notes: list[str] = field(default_factory=list)

    def add(self, layer: StoredLayer) -> None:
        self.layers[layer.name] = layer


@dataclass(frozen=True)
class Written:
    scheme: Scheme
    group_size: int
    is_quantized: dict[str, bool]
    """For each tensor."""
    layer_classes: set[str]
    """Of the quantized layers, as transformers names them."""
    float_layers: list[str]
    tied_outputs: list[str]
    """The output layer's weight, if it is not stored."""
