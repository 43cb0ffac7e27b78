"""What a container says of a folder's tensors, as it is read or written."""

from dataclasses import dataclass, field

from foothill.checkpoint.layer import StoredLayer
from foothill.schemes.scheme import Scheme


@dataclass
class Contents:
    layers: dict[str, StoredLayer] = field(default_factory=dict)
    foreign: dict[str, str] = field(default_factory=dict)
    """The label of each tensor in a scheme that Foothill lacks."""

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
