"""A whole model: its graph, and what travels with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from axfuse.ir.graph import Graph


@dataclass(frozen=True, eq=False)
class Model:
    """The graph's inputs carry their names. Outputs are named here, since passes replace them.

    In a compiled model, every node is a `HostSegment`, a `Segment` or a `Transfer`.
    """

    graph: Graph
    output_names: tuple[str, ...]
    name: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """The source model's metadata, and what the user has added."""
    compilation: Mapping[str, Any] = field(default_factory=dict)
    """Plain data on how it was compiled: the target, the cores, the calibrated input ranges."""
