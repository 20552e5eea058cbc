"""A compiled model as an operator."""

from dataclasses import field

from axfuse.ir.model import Model
from axfuse.ir.signature import Bind, Signature
from axfuse.runtime.pipeline.base import Pipeline
from axfuse.runtime.pipeline.lowering import Lowering, Values


class CompiledModel(Pipeline):
    """Has the source model's signature, and lowers to its preamble, segments and postamble."""

    model: Model = field(repr=False)

    @property
    def signature(self) -> Signature:
        inputs = self.model.graph.inputs
        return Signature([x.name for x in inputs], [x.type for x in inputs])

    def lower_parts(self, lowering: Lowering, inputs: Values) -> Values:
        bound = lowering.add(Bind(self.signature), inputs)
        return lowering.inline(self.model.graph, bound)
