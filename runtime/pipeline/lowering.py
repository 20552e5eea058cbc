"""From a pipeline's operators to one graph, with each frame's geometry as a value in it."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from axfuse.ir.dialects.fused.preprocess import ImageToDevice
from axfuse.ir.dialects.pipeline.routing import Each, Identity, ItemGetter
from axfuse.ir.dialects.vision.boxes import Nms, ToImageSpace
from axfuse.ir.dialects.vision.cropping import Cropping, CropRoi
from axfuse.ir.dialects.vision.decoding import Decoder
from axfuse.ir.dialects.vision.frames import ViewFrame
from axfuse.ir.dialects.vision.masks import ProtoToMask
from axfuse.ir.graph import Builder, Graph, Node, Value
from axfuse.ir.operator import Operator, Primitive, is_built_in, kind_of
from axfuse.passes.manager import Pass, run_passes
from axfuse.passes.rewrite import Event
from axfuse.runtime.pipeline.origins import Origin, Origins
from axfuse.runtime.pipeline.shortcuts import add_shortcuts
from axfuse.runtime.results.labelling import AxClassification, AxDetection, Labelling, Place
from axfuse.runtime.results.maps import MapLabelling
from axfuse.runtime.results.oriented import AxObb
from axfuse.runtime.tracking.tracker import Tracker

Values: TypeAlias = tuple[Value, ...]


class Composite(Primitive):
    """An operator that lowers to the nodes of its parts."""

    @abstractmethod
    def lower(self, lowering: "Lowering", inputs: Values) -> Values: ...


class Lowering:
    def __init__(self, *, fusing: bool = False) -> None:
        self.fusing = fusing
        """Whether the built-in fusions will run on the whole, so that parts need not run them."""
        self.builder = Builder()
        self.log: list[Event] = []
        self.originals: dict[int, tuple[Operator, Operator]] = {}
        """Each snapshot and the user's own operator, by the snapshot's id."""
        self._origins = Origins()

    def add(self, operator: Operator, inputs: Values) -> Values:
        if isinstance(operator, Composite):
            return operator.lower(self, inputs)
        # Static routing needs no node, which would keep fusion patterns from matching.
        if type(operator) is Identity:
            return inputs
        if type(operator) is ItemGetter and len(inputs) > 1 and isinstance(operator.index, int):
            return (operator.pick(inputs),)
        step = operator.snapshot()
        self.originals[id(step)] = step, operator
        # Pass-through values bypass the node, whose second input is the geometry.
        bypassing = inputs[1:] if isinstance(step, ToImageSpace) else ()
        inputs = inputs[: len(inputs) - len(bypassing)]
        origin = self._origins.of(inputs)
        _check_box_format(step, origin)
        inputs += self._implicit_inputs(step, origin)
        try:
            node = self.builder.node(step, *inputs)
        except TypeError as error:
            raise ValueError(
                f"{kind_of(type(step))} cannot take {len(inputs)} input(s), says its `infer`, "
                f"which must map their types to those of its results: {error}"
            ) from error
        self._origins.propagate(node)
        if origin.crop and isinstance(step, Labelling) and not isinstance(step, AxClassification):
            self._origins.propagate(node := self.builder.node(Place(), *node.outputs, origin.crop))
        return node.outputs + bypassing

    def _implicit_inputs(self, step: Operator, origin: Origin) -> Values:
        """Infer a step's unset parameters from `origin`, and give its geometry or frame input."""
        match step:
            case Decoder() if step.needs_size and not step.parameters()["input_size"]:
                setattr(step, "input_size", origin.model_size)  # noqa: B010
            case ToImageSpace():
                if step.keypoint_cols is None and origin.keypoint_cols:
                    step.keypoint_cols = origin.keypoint_cols
                return origin.locate(self.builder)
            case ProtoToMask():
                if origin.mapped:
                    raise ValueError(
                        "proto_to_mask takes rows in the model's pixels; "
                        "put it before to_image_space"
                    )
                step.input_size = step.input_size or origin.model_size
                return origin.locate(self.builder)
            case Cropping():
                return origin.cropped_from(self.builder, _reads_model_pixels(step))
            case Tracker() | AxObb() if is_built_in(type(step).__call__):
                return origin.whole_frame(self.builder, ViewFrame)
            case MapLabelling() if not origin.ambiguous:
                return origin.locate(self.builder)
        return ()

    def cropped_from(self, boxes: Values, crops: Sequence[Cropping]) -> Values:
        """What these operators need to cut these boxes out, unless only a `frame_context` knows."""
        origin = self._origins.of(boxes)
        return origin.cropped_from(self.builder, any(map(_reads_model_pixels, crops)))

    def inline(self, graph: Graph, inputs: Values) -> Values:
        outputs = self.builder.inline(graph, *inputs)
        self._origins.update(dict.fromkeys(outputs, self._origins.of(inputs)))
        return outputs

    def optimize(self, first: int, outputs: Values, passes: Sequence[Pass], policy: str) -> Values:
        """Run passes on the nodes from number `first` on, which give `outputs`."""
        nodes = tuple(self.builder.nodes[first:])
        made = {value for node in nodes for value in node.outputs}
        inputs = dict.fromkeys(
            x for x in (*(x for node in nodes for x in node.inputs), *outputs) if x not in made
        )
        # Keep these images as outputs: a later to_image_space needs their sizes.
        needed = (x for value in outputs for x in self._origins[value].source_images())
        sources = tuple(dict.fromkeys(x for x in needed if x in made))
        part = Graph(tuple(inputs), nodes, outputs + sources)
        optimized = self.run_passes(part, passes, policy)
        del self.builder.nodes[first:]
        results = self.builder.inline(optimized, *part.inputs)
        moved = dict(zip(part.outputs, results, strict=True))
        self._origins.update({moved[old]: self._origins[old].renamed(moved) for old in outputs})
        return results[: len(outputs)]

    def run_passes(self, graph: Graph, passes: Sequence[Pass], policy: str) -> Graph:
        """Run passes on a graph and its loops' bodies, and set each `ImageToDevice`'s policy."""

        def finish(node: Node) -> Node:
            if isinstance(step := node.operator, Each):
                body = self.run_passes(step.body, passes, policy)
                return replace(node, operator=replace(step, body=body))
            if isinstance(step, ImageToDevice) and policy != "none":
                return replace(node, operator=replace(step, policy=policy))
            return node

        graph = run_passes(graph, passes, self.log)
        graph = add_shortcuts(graph, self.log, fusing=policy != "none")
        return replace(graph, nodes=tuple(map(finish, graph.nodes)))

    def subgraph(self, lower: Callable[["Lowering", Values], Values], *, shared: int = 0) -> Graph:
        """The graph that `lower` builds on one input. `shared` more hold its frame and geometry."""
        inner = copy.copy(self)
        inner.builder = Builder()
        item = inner.builder.input()
        frame, geometry, *_ = *(inner.builder.input() for _ in range(shared)), None, None
        self._origins[item] = Origin(frame=frame, geometry=geometry)
        return inner.builder.finish(*lower(inner, (item,)))


def _reads_model_pixels(crop: Cropping) -> bool:
    return isinstance(crop, CropRoi) and crop.indices is not None


def _check_box_format(step: Operator, origin: Origin) -> None:
    """Rows of either format are just numbers, so reading one as the other would raise nothing."""
    if not isinstance(step, Nms | ToImageSpace | AxDetection | AxObb):
        return
    if is_built_in(type(step)) and origin.box_format not in ("", step.box_format):
        remedy = f"pass it box_format={origin.box_format!r}"
        if isinstance(step, Labelling):
            remedy = "ax_obb goes with decode_obb, and ax_detection with the others"
        raise ValueError(
            f"{step.kind()} reads {step.box_format} boxes, but its decoder gives "
            f"{origin.box_format}; {remedy}"
        )
