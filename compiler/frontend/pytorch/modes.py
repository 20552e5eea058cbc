"""Tells that a program was exported for training, or on another device than the CPU."""

from typing import Any

import torch

from axfuse.ir.errors import CompileError
from axfuse.runtime.models.pt2 import ON_THE_CPU

_SWITCHES = ("train", "training", "use_input_stats")
_RATES = ("p", "dropout", "dropout_p")
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def check_for_inference(program: Any) -> None:
    """Branches and `no_grad` blocks are graphs of their own, and are searched too."""
    graphs = (x for x in program.graph_module.modules() if isinstance(x, torch.fx.GraphModule))
    for node in (node for module in graphs for node in module.graph.nodes):
        device = getattr(node.meta.get("val"), "device", None)
        if device is not None and device.type != "cpu":
            raise CompileError(f"{node.name!r} is on {device.type.upper()}; {ON_THE_CPU}")
        if _drops_at_random(node) or _learns_statistics(node):
            raise _in_training(node.name)
    for name in program.graph_signature.buffers_to_mutate.values():
        if name.endswith(_STATISTICS):
            raise _in_training(name)
        raise CompileError(
            f"the model changes its buffer {name!r} on each call; call model.eval() and export it "
            "again, or pass that state as an input and return it as an output"
        )


def _in_training(witness: str) -> CompileError:
    return CompileError(
        f"the model was exported in training mode, as {witness!r} shows; "
        "call model.eval() and export it again"
    )


def _drops_at_random(node: Any) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = _arguments(node)
    if settings := [given[key] for key in (*_SWITCHES, *_RATES) if key in given]:
        return all(x is None or x for x in settings)
    # Decomposing leaves plain random numbers, which remember the call and module that drew them.
    modules = (owner for _, owner in node.meta.get("nn_module_stack", {}).values())
    origins = [*node.meta.get("torch_fn", ()), *list(modules)[-1:]]
    return any(x in str(origins).lower() for x in ("drop", "rrelu", "scaled_dot_product"))


def _learns_statistics(node: Any) -> bool:
    given = _arguments(node) if "_norm" in str(node.target) else {}
    return given.get("running_mean") is not None and any(map(given.get, _SWITCHES))


def _arguments(node: Any) -> dict[str, Any]:
    if node.op != "call_function":
        return {}
    found = node.normalized_arguments(None, normalize_to_only_use_kwargs=True)
    return dict(found.kwargs) if found else {}
