"""Runs the fusions that each segment's back end offers. They come after all rewriting."""

from dataclasses import replace

from axfuse.ir.dialects.device.boundary import DeviceSegment
from axfuse.ir.dialects.fused.shortcuts import Shortcuts
from axfuse.ir.graph import Graph, Node
from axfuse.passes.rewrite import Event
from axfuse.passes.rule import Decline, name_of
from axfuse.runtime.backends.registry import get_backend
from axfuse.runtime.scheduler.leases import with_binding


def add_shortcuts(graph: Graph, log: list[Event], *, fusing: bool) -> Graph:
    """Unless `fusing`, only segments that have shortcuts are looked at, as a pass may void one."""

    def with_shortcuts(node: Node) -> Node:
        segment = node.operator
        if type(segment) is not DeviceSegment or not (binding := segment.binding):
            return node
        if not (fusing or binding.shortcuts):
            return node
        try:
            fusions = get_backend(binding.backend).fusions
        except ValueError:  # Running the pipeline will say so. It can still be saved and printed.
            return node
        found = {}
        for field, fusion in fusions.items():
            if isinstance(answer := fusion(graph, node), Decline):
                log.append(Event(name_of(fusion), node.label, answer.reason))
            elif answer:
                log.append(Event(name_of(fusion), node.label))
                found[field] = answer
        binding = replace(binding, shortcuts=Shortcuts(**found) if found else None)
        return replace(node, operator=with_binding(segment, binding))

    return replace(graph, nodes=tuple(map(with_shortcuts, graph.nodes)))
