"""What every pipeline can do: run, fuse, explain itself, and be retuned."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import length_hint
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from axfuse.ir.dialects.pipeline.signature import Bind
from axfuse.ir.dialects.vision.geometry import ImageOperator
from axfuse.ir.dialects.vision.image import Image, as_image
from axfuse.ir.graph import Graph
from axfuse.ir.interpreter import as_result
from axfuse.ir.operator import Operator, independent, kind_of, revision
from axfuse.ir.support.threads import fork_safe_lock
from axfuse.passes.fusions import BUILT_IN
from axfuse.passes.manager import Pass
from axfuse.runtime.kernels.opencl.devices import warn_if_unavailable
from axfuse.runtime.pipeline.executor import Executor
from axfuse.runtime.pipeline.feeds import as_feed
from axfuse.runtime.pipeline.info import describe
from axfuse.runtime.pipeline.lowering import Composite, Lowering, Values
from axfuse.runtime.pipeline.streams import Stream, Work
from axfuse.runtime.pipeline.workers import default_workers, run_batch

POLICIES = ("auto", "none", "cpu", "opencl")
_POLICY_ALIASES = {"simd": "cpu", "cl": "opencl"}

_planning = fork_safe_lock()


@dataclass(frozen=True)
class Optimization:
    policy: str = "none"
    extra: tuple[Pass, ...] = ()

    @property
    def passes(self) -> tuple[Pass, ...]:
        # The user's come first, while the operators that they match are still there.
        return self.extra + (() if self.policy == "none" else BUILT_IN)


class Pipeline(Composite):
    """Lowers itself when first called, and again whenever one of its fields has been set."""

    _optimization = Optimization()
    _plan = None
    _write_package: ClassVar[Callable[..., Path]]
    """Set by `axfuse.runtime`, because the package writer depends on this class's subclasses."""

    def parts(self) -> tuple[Operator, ...]:
        """The operators directly inside this one."""
        return ()

    def lower_parts(self, lowering: Lowering, inputs: Values) -> Values:
        for part in self.parts():
            inputs = lowering.add(part, inputs)
        return inputs

    def lower(self, lowering: Lowering, inputs: Values) -> Values:
        first, outputs = len(lowering.builder.nodes), self.lower_parts(lowering, inputs)
        own = self._optimization
        if lowering.fusing:
            own = Optimization(extra=own.extra)
        if own.policy == "opencl":
            warn_if_unavailable()
        return lowering.optimize(first, outputs, own.passes, own.policy) if own.passes else outputs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._current_plan()(args, kwargs)

    def batch(self, images: Iterable[Any]) -> list[Any]:
        """Each image's result, in order. Threads take a frame each."""
        if isinstance(images, str | bytes | os.PathLike) or self._is_one_image(images):
            raise TypeError("batch takes a list of images; for one image, call the pipeline itself")
        workers = default_workers()
        return run_batch(self, images, min(workers, length_hint(images, workers)))

    def stream(
        self,
        source: Any,
        max_in_flight: int | None = None,
        *,
        frame_callback: Callable[[Any], object] | None = None,
        split_at: str | None = None,
        queue_depths: list[int] | None = None,
    ) -> Stream:
        """`(image, result)` for each frame of a video, folder, camera, address or iterable.

        The steps up to the one named `split_at` run on the thread that iterates, and their result
        counts as the frame. `frame_callback` gets each frame there, before the other steps do.
        `queue_depths` gains, after each read, the number of frames that wait in the source.
        """
        feed = as_feed([source] if self._is_one_image(source) else source)
        first, rest = (None, self) if split_at is None else self._split(split_at)

        def before(frame: Any) -> Any:
            frame = first(frame) if first else frame
            if frame_callback is not None:
                frame_callback(frame)
            return frame

        def note_depth() -> None:
            if queue_depths is not None:
                queue_depths.append((feed.queued and feed.queued.queue_depth()) or 0)

        work = Work(rest, before if first or frame_callback is not None else None, note_depth)
        return Stream(work, feed, default_workers(), max_in_flight)

    def _split(self, name: str) -> tuple["Pipeline", "Pipeline"]:
        """The steps up to and with the one of this name, and the others."""
        raise ValueError(f"split_at takes a step of a seq, and this is a {kind_of(type(self))}")

    def _is_one_image(self, given: Any) -> bool:
        if isinstance(given, Image) or hasattr(given, "getpixel"):  # The latter is PIL's.
            return True
        is_array = isinstance(given, np.ndarray) or hasattr(given, "detach")
        return is_array and given.ndim < 4 and self._current_plan().takes_image

    def optimized(self, policy: str | None = "inherit", extra: Iterable[Pass] = ()) -> Self:
        """A fused copy that gives the same answers. `extra` adds your own rules and passes.

        `inherit` keeps the policy of a pipeline that is fused already, and is otherwise `auto`.
        """
        if policy is None or policy == "inherit":
            policy = "auto" if self._optimization.policy == "none" else self._optimization.policy
        if (policy := _POLICY_ALIASES.get(policy, policy)) not in POLICIES:
            raise ValueError(f"policy must be one of {', '.join(POLICIES)}, not {policy!r}")
        extra = (extra,) if callable(extra) else tuple(extra)
        if others := [step for step in extra if isinstance(step, Operator) or not callable(step)]:
            raise TypeError(f"extra takes @fusion rules and Graph -> Graph functions, not {others}")
        fused = independent(self)
        known = self._optimization.extra
        fused._optimization = Optimization(policy, (*known, *(x for x in extra if x not in known)))
        fused._current_plan()  # A broken rule or a contradiction shows now, not at the first frame.
        return fused

    def node(self, name: str | None = None, *, cls: type[Operator] | None = None) -> Any:
        """The one operator of this name or class. A field that you set holds from the next call."""
        if name is None and cls is None:
            raise TypeError("node takes a name, or a class as in cls=op.nms")
        if not isinstance(cls, type | None):
            raise TypeError(f"cls takes an operator's class, such as op.nms, not {cls!r}")
        steps = {id(operator): operator for operator in self.walk()}.values()
        found = [x for x in steps if isinstance(x, cls or Operator)]
        found = [x for x in found if name is None or (name and x.name == name)]
        if len(found) == 1:
            return found[0]
        wanted = [f"a {kind_of(cls)}"] if cls else []
        what = " ".join(wanted if name is None else [*wanted, f"named {name!r}"])
        if found:
            raise ValueError(f"{len(found)} operators are {what}; give each its own name")
        names = ", ".join(repr(x.name) for x in steps if x.name)
        raise KeyError(f"no operator is {what}; the names are: {names or 'none'}")

    @property
    def graph(self) -> Graph:
        return self._current_plan().graph

    @property
    def operators(self) -> list[Operator]:
        """The steps that run, in order."""
        plan = self._current_plan()
        steps = [node.operator for node in plan.graph.nodes]
        return [plan.lowering.originals.get(id(step), (step, step))[1] for step in steps]

    def explain(self) -> str:
        """Which rules fired and which declined, and why."""
        events = dict.fromkeys(map(str, self._current_plan().lowering.log))
        idle = "no rule matched" if self.is_optimized else "not fused: call optimized()"
        return "\n".join(events) or idle

    def copy(self) -> Self:
        """A pipeline with its own parameters and state, which shares the models' weights."""
        return independent(self, share_state=False)

    def info(self) -> dict[str, Any]:
        """Its name, description, task and schema version, and its first model's input."""
        return describe(self.walk())

    def save_axe(
        self, path: str | os.PathLike[str], *, name: str = "", description: str = "", task: str = ""
    ) -> Path:
        """Write the pipeline and its models to one file, which `op.load` reads."""
        return Pipeline._write_package(self, path, name=name, description=description, task=task)

    @property
    def is_optimized(self) -> bool:
        return bool(self._optimization.passes)

    def walk(self) -> Iterator[Operator]:
        """This operator and every one inside it, at any depth."""
        pending: list[Operator] = [self]
        while pending:
            yield (operator := pending.pop())
            pending += reversed(operator.parts()) if isinstance(operator, Pipeline) else ()

    def with_parts(self, parts: tuple[Operator, ...]) -> Self:
        return copy.copy(self)

    def _current_plan(self) -> "_Plan":
        plan: _Plan | None = self._plan
        if plan is None or plan.is_stale:
            with _planning:
                plan = self._plan
                if plan is None or plan.is_stale:
                    plan = self._plan = _Plan(self)
        return plan

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_plan"}


class _Plan:
    """A lowered and optimized snapshot of a pipeline. A frame runs wholly on one plan."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._operators = list(pipeline.walk())
        self._revisions = list(map(revision, self._operators))
        # The old executor keeps the device programs loaded until the new one shares them.
        self._old_executor = pipeline._plan and pipeline._plan._executor
        self._executor: Executor | None = None
        optimization = pipeline._optimization
        self.lowering = lowering = Lowering(fusing=optimization.policy != "none")
        graph = lowering.subgraph(pipeline.lower_parts)
        first_steps = [node.operator for node in graph.readers[graph.inputs[0]]]
        self.takes_image = any(isinstance(x, ImageOperator) for x in first_steps)
        self._takes_names = not self.takes_image and any(isinstance(x, Bind) for x in first_steps)
        self.graph = lowering.run_passes(graph, optimization.passes, optimization.policy)
        if optimization.policy == "opencl":
            warn_if_unavailable()

    @property
    def is_stale(self) -> bool:
        return list(map(revision, self._operators)) != self._revisions

    def _load(self) -> Executor:
        with _planning:
            self._executor = self._executor or Executor(self.graph)
            self._old_executor = None
            return self._executor

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs and not self._takes_names:
            if len(args) + len(kwargs) > 1:
                raise TypeError(
                    f"only a model takes inputs by name; pass {', '.join(kwargs)} by position"
                )
            args, kwargs = tuple(kwargs.values()), {}
        if self.takes_image:
            if len(args) != 1:
                raise TypeError(f"this pipeline takes one image, not {len(args)} arguments")
            if not isinstance(args[0], np.ndarray):  # Decoded once, however many steps read it.
                args = (as_image(args[0]),)
        executor = self._executor or self._load()
        return executor(as_result((*args, kwargs) if kwargs else args))
