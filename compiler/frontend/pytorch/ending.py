"""What follows the part of a PyTorch program that ONNX expresses."""

from dataclasses import dataclass, replace

from axfuse.ir.graph import Builder
from axfuse.ir.model import Model
from axfuse.runtime.models.pt2 import Sidecar


@dataclass(frozen=True, eq=False)
class Ending:
    """Makes the source's outputs from those of its ONNX part."""

    output_names: tuple[str, ...]
    results: tuple[int, ...]
    """Each output's number: the ONNX part's outputs count first, and then the sidecar's."""
    sidecar: Sidecar | None = None
    reads: tuple[int, ...] = ()
    reasons: tuple[str, ...] = ()
    """A line for each operator that needs the sidecar."""

    def after(self, model: Model) -> Model:
        builder, values = Builder(), model.graph.outputs
        if self.sidecar:
            values += builder.node(self.sidecar, *(values[i] for i in self.reads)).outputs
        graph = replace(
            model.graph,
            nodes=(*model.graph.nodes, *builder.nodes),
            outputs=tuple(values[i] for i in self.results),
        )
        return replace(model, graph=graph, output_names=self.output_names)
