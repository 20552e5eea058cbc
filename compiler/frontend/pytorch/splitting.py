"""Cuts a program in two: what ONNX expresses, and the tail that only PyTorch can run."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from onnx import ModelProto

from axfuse.compiler.frontend.pytorch.capturing import export, first_line
from axfuse.compiler.frontend.pytorch.ending import Ending
from axfuse.compiler.frontend.pytorch.exporter import exporter
from axfuse.compiler.frontend.pytorch.modes import check_for_inference
from axfuse.compiler.frontend.pytorch.writing import node_name, to_onnx, to_pt2
from axfuse.ir.errors import CompileError
from axfuse.runtime.models.pt2 import Pt2Engine, Sidecar, signature_of

_LAYERS = ("conv", "linear", "addmm")
_PRODUCTS = ("mm", "matmul")
# The ONNX exporter drops these.
_CHECKS = ("_assert", "sym_constrain_range")
_SPLITS = (torch.ops.aten.split.Tensor, torch.ops.aten.split_with_sizes.default)
_HALF = (torch.float16, torch.bfloat16)


def split(source: Any) -> tuple[ModelProto, Ending]:
    program = _decomposed(source)
    state, outputs = _state(program), _outputs(program)
    nodes = [node for node in program.graph.nodes if node.op == "call_function"]
    foreign = [node for node in nodes if _is_foreign(node)]
    foreign += [node for node in outputs if node.meta["val"].is_complex()]
    tail = _tail(foreign, state)

    inputs = [x for x in program.graph.find_nodes(op="placeholder") if _is_input(x, state)]
    late = [node for node in nodes if node in tail]
    reads = _distinct([x for node in late for x in node.all_input_nodes], {*tail, *state})
    early_results = _distinct([*outputs, *reads], tail)
    late_results = _distinct(outputs, set(early_results))

    output_names = tuple(source.graph_signature.user_outputs)
    names = dict(zip(outputs, output_names, strict=True))
    early = _part(inputs, [node for node in nodes if node not in tail], early_results, state)
    proto = to_onnx(
        early, signature_of(source).names, [names.get(x) or x.name for x in early_results]
    )
    numbers = {node: i for i, node in enumerate((*early_results, *late_results))}
    results = tuple(numbers[node] for node in outputs)
    if not late_results:
        return proto, Ending(output_names, results)
    if any(node.meta["val"].dtype in _HALF for node in (*reads, *late_results)):
        raise CompileError(f"{_label(foreign[0])} works in half precision; export in float32")
    engine = Pt2Engine.shared(to_pt2(_part(reads, late, late_results, state)))
    return proto, Ending(
        output_names,
        results,
        Sidecar(engine, name="sidecar"),
        tuple(numbers[node] for node in reads),
        tuple(f"{_label(node)}: ONNX cannot express it" for node in dict.fromkeys(foreign)),
    )


def _decomposed(source: Any) -> Any:
    """The program without writes in place, in operators that ONNX has wherever there are any."""
    decompose = exporter().decompose
    try:
        program = decompose(source)
    except Exception as error:  # PyTorch's errors share no narrower base class.
        raise CompileError(f"PyTorch cannot lower the model: {first_line(error)}") from error
    check_for_inference(program)  # Only now does the signature list the buffers that it changes.
    for node in program.graph.find_nodes(op="call_function", target=operator.getitem):
        _split_as_slice(node)
    return program


def _split_as_slice(item: Any) -> None:
    """The exporter would make a sequence of a split's parts, and only the host has those."""
    whole, index = item.args
    if whole.target not in _SPLITS or not all(map(_can_cross, whole.users)):
        return
    axis = whole.args[2] if len(whole.args) > 2 else whole.kwargs.get("dim", 0)
    sizes = [part.shape[axis] for part in whole.meta["val"]]
    start = sum(sizes[:index])
    item.target = torch.ops.aten.slice.Tensor
    item.args = whole.args[0], axis, start, start + sizes[index]
    if not whole.users:
        whole.graph.erase_node(whole)


def _state(program: Any) -> dict[Any, Any]:
    """The weight, constant or branch that each node stands for."""
    held = {**program.state_dict, **program.constants}
    inputs = program.graph.find_nodes(op="placeholder")
    specs = zip(inputs, program.graph_signature.input_specs, strict=True)
    state = {node: held[spec.target] for node, spec in specs if spec.target in held}
    for node in program.graph.find_nodes(op="get_attr"):
        state[node] = getattr(program.graph_module, node.target)
    return {node: x.detach().contiguous() if torch.is_tensor(x) else x for node, x in state.items()}


def _outputs(program: Any) -> list[Any]:
    (results,) = program.graph.output_node().args
    specs = zip(results, program.graph_signature.output_specs, strict=True)
    outputs = [node for node, spec in specs if spec.kind.name == "USER_OUTPUT"]
    for index, node in enumerate(outputs):
        if not isinstance(node, torch.fx.Node) or not torch.is_tensor(node.meta["val"]):
            raise CompileError(f"output {index} is {node!r}; make the model return only tensors")
    return outputs


def _is_input(placeholder: Any, state: Mapping[Any, Any]) -> bool:
    """An argument that is not a tensor was fixed on export."""
    return placeholder not in state and torch.is_tensor(placeholder.meta.get("val"))


def _is_foreign(node: Any) -> bool:
    if node.target is operator.getitem or _kind(node).startswith(_CHECKS):
        return False
    return not exporter().translates(node)


def _tail(foreign: Sequence[Any], state: Mapping[Any, Any]) -> set[Any]:
    """`foreign`, all that follows from them, and what they read that cannot be handed over."""
    tail = set()
    for cause in foreign:
        pending = [cause]
        while pending:
            if (node := pending.pop()) in tail or node.op != "call_function":
                continue
            if _is_layer(node, state):
                raise CompileError(
                    f"ONNX cannot express {_label(cause)}, and the layer {node_name(node)!r} would "
                    "have to stay in PyTorch with it; write it with standard operators, or move "
                    "it behind the last layer or out of the model"
                )
            tail.add(node)
            pending += [*node.users, *(x for x in node.all_input_nodes if not _can_cross(x))]
    return tail


def _is_layer(node: Any, state: Mapping[Any, Any]) -> bool:
    has_weights = any(x in state for x in node.all_input_nodes)
    is_aten = getattr(node.target, "namespace", "") == "aten"
    return is_aten and (
        _kind(node).startswith(_LAYERS) or (_kind(node) in _PRODUCTS and has_weights)
    )


def _can_cross(node: Any) -> bool:
    x = node.meta.get("val")
    return torch.is_tensor(x) and not x.is_complex() and all(type(n) is int for n in x.shape)


def _part(
    inputs: Sequence[Any], nodes: Sequence[Any], outputs: Sequence[Any], state: Mapping[Any, Any]
) -> Any:
    """These nodes as a program of their own, with the weights that they read."""
    graph, attributes = torch.fx.Graph(), {}
    copies = {node: graph.placeholder(f"input{i}") for i, node in enumerate(inputs)}

    def copy_of(node: Any) -> Any:
        if node not in copies:
            attributes[name := f"_state{len(copies)}"] = state[node]
            copies[node] = graph.get_attr(name)
        return copies[node]

    for node in nodes:
        copies[node] = graph.node_copy(node, copy_of)
        # A view depends on strides, and every tensor that comes in here is contiguous.
        if node.target is torch.ops.aten.view.default:
            copies[node].target = torch.ops.aten.reshape.default
    # Each output gets a value of its own, even if it is an input or a weight.
    clone = torch.ops.aten.clone.default
    graph.output(tuple(graph.call_function(clone, (copy_of(node),)) for node in outputs))
    zeros = [torch.zeros(x.meta["val"].shape, dtype=x.meta["val"].dtype) for x in inputs]
    return export(torch.fx.GraphModule(attributes, graph), zeros)


def _distinct(nodes: Sequence[Any], apart: set[Any]) -> list[Any]:
    return [node for node in dict.fromkeys(nodes) if node not in apart]


def _kind(node: Any) -> str:
    return str(getattr(node.target, "__name__", "")).partition(".")[0]


def _label(node: Any) -> str:
    return f"{node.target} {node_name(node)!r}"
