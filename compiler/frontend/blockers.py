"""Finds all that makes a static graph impossible, and says how to rewrite each."""

from collections.abc import Iterator, Mapping, Sequence

from axfuse.ir.dialects.onnx import protos
from axfuse.ir.dialects.onnx.control import MOST_TRIPS
from axfuse.ir.dialects.onnx.dependence import SELECTING, deciding_inputs
from axfuse.ir.dialects.onnx.opaque import Opaque, opaque_op_type
from axfuse.ir.dialects.onnx.session import open_session
from axfuse.ir.dialects.onnx.writer import to_onnx
from axfuse.ir.dialects.tensor.pointwise import Constant
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.region import flatten
from axfuse.ir.types import Array
from axfuse.passes.partition import HostRegion, Partition
from axfuse.passes.partition.assignment import KEPT
from axfuse.passes.partition.order import downstream, upstream

_SELECTS = (
    "its result's shape depends on the data; return a fixed-size buffer with validity flags "
    "instead (TopK or Where, and a mask)"
)
_COMPUTED_SIZE = (
    "its result's shape depends on sizes or bounds computed from the data; make them constants, "
    "or use a fixed-size buffer with validity flags (Gather at start + a constant range, or a mask)"
)
_CONTROL_FLOW = {
    "If": "its control flow depends on tensor values; compute both branches and choose with Where",
    "Loop": (
        f"its control flow depends on tensor values, or is too long to unroll ({MOST_TRIPS} trips "
        "at most); run a fixed number of trips, into a fixed-size buffer with validity flags"
    ),
}
# How many of their first inputs decide what they do.
_CONTROLS = {"If": 1, "Loop": 2}
_COMPLEX = "it has a complex dtype; use two float tensors, for the real and the imaginary part"

# A product with fewer weights than this converts coordinates, and is no layer.
_FEWEST_WEIGHTS = 64


def data_dependent(graph: Graph) -> dict[Node, str]:
    """The nodes where shapes or control flow start to depend on data, each with its rewrite."""
    # A size that is read from a dynamic shape is the consequence of an earlier node.
    measures = [node for node in graph.nodes if opaque_op_type(node) in ("Shape", "Size")]
    measured = downstream(graph, measures)
    found = {}
    for node in graph.nodes:
        if not isinstance(node.operator, Opaque):
            continue
        proto = node.operator.node
        values = dict(zip(protos.names_read(proto), node.inputs, strict=True))
        deciding = [
            values[x] for x in deciding_inputs(proto) if _constant(graph, values[x]) is None
        ]
        if proto.op_type in _CONTROL_FLOW:
            controls = [values[x] for x in proto.input[: _CONTROLS[proto.op_type]] if x]
            found[node] = _pinning(graph, controls) or _CONTROL_FLOW[proto.op_type]
        elif all(value.type.is_static for value in node.outputs):
            continue
        elif deciding and proto.op_type in SELECTING:
            found[node] = _SELECTS
        elif any(graph.producers.get(x) not in measured for x in deciding):
            found[node] = _COMPUTED_SIZE
    return found


def require_static(regions: Graph) -> Graph:
    """Data-dependent nodes pass if no layer waits for them, or if `keep_on_host` names them."""
    graph, parts = flatten(regions)[0], Partition(regions)
    accepted = {node for node, reason in parts.reasons if reason == KEPT}
    stranded = [node for node in graph.nodes if node not in accepted and _is_stranded(graph, node)]
    ahead = upstream(graph, [*parts.device_nodes, *stranded])
    dynamic = {n: why for n, why in data_dependent(graph).items() if n in ahead}
    dynamic = {node: why for node, why in dynamic.items() if node not in accepted}
    if problems := list(_problems(graph, dynamic)):
        escape = "\nOr name data-dependent nodes in keep_on_host, to leave their work to the host."
        raise CompileError(
            "the model cannot become a static graph:\n"
            + "\n".join(f"  {problem}" for problem in dict.fromkeys(problems))
            + (escape if dynamic else "")
        )
    return regions


def require_runnable(regions: Graph) -> Graph:
    """Ask onnxruntime now about the nodes that only it knows, and not after calibration."""
    for part in (node.operator for node in regions.nodes):
        if isinstance(part, HostRegion) and any(map(opaque_op_type, part.graph.nodes)):
            try:
                open_session(to_onnx(part.graph), optimize=False, threads=1)
            except Exception as error:  # onnxruntime's errors share no narrower base class.
                raise CompileError(
                    f"onnxruntime cannot run the model's {part.name}: {error}; "
                    "export the model with operators and dtypes that onnxruntime has"
                ) from error
    return regions


def _pinning(graph: Graph, controls: Sequence[Value]) -> str:
    """The remedy, if the controls depend on nothing but inputs that are single numbers."""
    ahead = upstream(graph, [graph.producers[x] for x in controls if x in graph.producers])
    read = {*controls, *(x for node in ahead for x in node.inputs)}
    inputs = [x for x in graph.inputs if x in read]
    if not inputs or not all(x.type.is_static and x.type.size == 1 for x in inputs):
        return ""
    flags = " ".join(f"--input-value {x.name}=..." for x in inputs)
    entries = ", ".join(f"{x.name!r}: ..." for x in inputs)
    return (
        f"its control flow depends on an input; pin it with {flags} or input_values={{{entries}}}"
    )


def _problems(graph: Graph, dynamic: Mapping[Node, str]) -> Iterator[str]:
    yield from (f"input {x.name!r}: {_COMPLEX}" for x in graph.inputs if _is_complex(x))
    for node in graph.nodes:
        op_type = opaque_op_type(node)
        label = f"{op_type} node {node.operator.name!r}" if op_type else node.label
        if node in dynamic:
            yield f"{label}: {dynamic[node]}"
        if any(map(_is_complex, (*node.inputs, *node.outputs))):
            yield f"{label}: {_COMPLEX}"


def _is_stranded(graph: Graph, node: Node) -> bool:
    """Whether it is a layer with no fixed shape, or control flow around a layer."""
    if not isinstance(node.operator, Opaque):
        return False
    kinds = {inner.op_type for inner in protos.nested_nodes([node.operator.node])}
    convolves = not kinds.isdisjoint(("Conv", "ConvTranspose"))
    multiplies = not kinds.isdisjoint(("Gemm", "MatMul"))
    if opaque_op_type(node) in _CONTROL_FLOW:
        return convolves or multiplies
    if all(value.type.is_static for value in node.inputs):
        return False
    weights = (_constant(graph, value) for value in node.inputs)
    return convolves or (
        multiplies and any(x is not None and x.size >= _FEWEST_WEIGHTS for x in weights)
    )


def _constant(graph: Graph, value: Value) -> Array | None:
    source = graph.producers.get(value)
    return source.operator.value if source and isinstance(source.operator, Constant) else None


def _is_complex(value: Value) -> bool:
    return protos.is_complex(value.type.dtype)
