"""A compiled model as an operator."""

import re
from dataclasses import KW_ONLY, field
from typing import Annotated, Any

from axfuse.ir.dialects.pipeline.input_ranges import RangeCheck
from axfuse.ir.dialects.pipeline.signature import Bind, Signature
from axfuse.ir.graph import Graph
from axfuse.ir.model import Model
from axfuse.ir.operator import Operator
from axfuse.ir.parameters import instance_of, optional, whole
from axfuse.passes.rewrite import Event
from axfuse.runtime.device_config import DeviceConfig
from axfuse.runtime.models.base import ModelOperator
from axfuse.runtime.pipeline.lowering import Lowering, Values
from axfuse.runtime.postamble.declaration import Postamble
from axfuse.runtime.postamble.install import install
from axfuse.runtime.postamble.operators import PostambleKernel
from axfuse.runtime.scheduler.leases import Lease, bind_segments


def _cores(value: Any) -> int | str:
    if not isinstance(value, str):
        return int(whole(1)(value))
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?%", value) or not 0 < float(value[:-1]) <= 100:
        raise ValueError("must be a number of cores, or a share such as '50%'")
    return value


class CompiledModel(ModelOperator):
    """Has the source model's signature, and lowers to its preamble, segments and postamble."""

    model: Model = field(repr=False)
    _: KW_ONLY
    core_allocation: Annotated[int | str | None, optional(_cores)] = None
    using_postamble: Annotated[Postamble | None, optional(instance_of(Postamble))] = None
    device_config: Annotated[DeviceConfig | None, optional(instance_of(DeviceConfig))] = None

    _installed = None
    _lease = None
    _range_check = None

    def __post_init__(self) -> None:
        if self._lease is None or self._lease.model is not self.model:
            self._lease = Lease(self.model)
        self._range_check = RangeCheck(self.model.compilation.get("input_ranges", {}))
        self._graph_with_postamble()  # So that a postamble that doesn't fit raises now.

    @property
    def signature(self) -> Signature:
        inputs = self.model.graph.inputs
        return Signature([x.name for x in inputs], [x.type for x in inputs])

    def lower_parts(self, lowering: Lowering, inputs: Values) -> Values:
        graph = self._graph_with_postamble()
        for step in (node.operator for node in graph.nodes):
            if isinstance(step, PostambleKernel) and isinstance(step.kernel, Operator):
                lowering.originals[id(step)] = step, step.kernel
        if self.using_postamble and (lowering.fusing or self._optimization.policy != "none"):
            place = f"the postamble of {self.name or self.model.name or 'the model'}"
            lowering.log.append(Event("fuse_tail", place, f"{self.using_postamble} pins it"))
        assert self._lease
        graph = bind_segments(graph, self._lease, self.core_allocation, self.device_config)
        return lowering.inline(graph, lowering.add(Bind(self.signature, self._range_check), inputs))

    def _graph_with_postamble(self) -> Graph:
        if self.using_postamble is None:
            return self.model.graph
        graph: Graph = self._installed or install(self.model.graph, self.using_postamble)
        self._installed = graph
        return graph

    def __getstate__(self) -> dict[str, Any]:
        # A copy builds a kernel of its own, which therefore need not be picklable.
        return {key: value for key, value in super().__getstate__().items() if key != "_installed"}
