"""`check_fusion`: searches for a pipeline and an input on which a rule changes the result."""

import copy
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from random import Random
from textwrap import indent
from typing import Any, TypeAlias

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import Flaky, NoSuchExample
from numpy.lib.array_utils import byte_bounds
from onnx import ModelProto, printer

from axfuse.compiler.config import CompilerConfig
from axfuse.compiler.frontend.importer import open_source
from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.ir.dialects.vision.image import Image, labelled
from axfuse.ir.operator import Operator
from axfuse.ir.types import TensorType
from axfuse.passes.expansion import lower_own_operators
from axfuse.passes.manager import Pass, run_passes
from axfuse.passes.rewrite import Event
from axfuse.passes.rule import name_of
from axfuse.passes.testing import sequences
from axfuse.passes.testing.comparing import difference
from axfuse.passes.testing.graphs import onnx_graphs
from axfuse.passes.testing.inputs import Subject, as_pipeline, inputs_for
from axfuse.runtime.models import CompiledModel
from axfuse.runtime.models.onnx import OnnxModel
from axfuse.runtime.pipeline.base import Pipeline

Inputs: TypeAlias = st.SearchStrategy[Any] | Callable[[Any], st.SearchStrategy[Any]]
OnnxPass: TypeAlias = Callable[[Any], Any]

_REASONS_SHOWN = 5


def check_fusion(
    rule: Pass | Iterable[Pass] = (),
    pipelines: st.SearchStrategy[Subject] | None = None,
    inputs: Inputs = inputs_for,
    atol: float = 0,
    *,
    max_examples: int = 100,
    seed: int = 0,
    onnx_passes: OnnxPass | Iterable[OnnxPass] = (),
) -> None:
    """Raise `AssertionError`, with a shrunk case, if `rule` changes a result or never fires.

    `rule` is a rule, a `Graph -> Graph` pass, or a list of them, each of which must fire. No other
    rule runs. `pipelines` draws pipelines or ONNX models. `inputs` is a strategy, or a function
    from what `pipelines` drew to a strategy; a tuple stands for several arguments.
    `onnx_passes` edit the drawn ONNX models, and onnxruntime runs those before and after.
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    rules = (rule,) if callable(rule) else tuple(rule)
    edits = (onnx_passes,) if callable(onnx_passes) else tuple(onnx_passes)
    every = (*rules, *edits)
    if not every or any(isinstance(x, Operator | type) or not callable(x) for x in every):
        raise TypeError(f"check_fusion takes @fusion rules and Graph -> Graph passes, not {rule!r}")
    if not atol >= 0:
        raise ValueError(f"atol must be 0 or more, not {atol!r}")
    trial = _Trial(rules, edits, atol)
    settings = hypothesis.settings(
        max_examples=max_examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        verbosity=hypothesis.Verbosity.quiet,
    )
    if pipelines is None:
        pipelines = onnx_graphs() if edits else sequences.pipelines()
    cases = _cases(pipelines, inputs)
    # A fault that doesn't repeat is a fault all the same, and the trial has kept it.
    with suppress(NoSuchExample, Flaky):
        _apart(lambda: hypothesis.find(cases, trial.fails, settings=settings, random=Random(seed)))
    if complaint := trial.fault or trial.idleness():
        raise AssertionError(complaint)


def _apart(search: Callable[[], object]) -> object:
    """Hypothesis refuses a search inside a `@given` test, but keeps its context by thread."""
    if not hypothesis.currently_in_test_context():
        return search()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(search).result()


_Case: TypeAlias = tuple[Subject, tuple[Any, ...]]


def _cases(pipelines: st.SearchStrategy[Subject], inputs: Inputs) -> st.SearchStrategy[_Case]:
    if not isinstance(pipelines, st.SearchStrategy):
        raise TypeError(f"pipelines must be a strategy, such as st.just(p), not {pipelines!r}")

    def with_input(subject: Subject) -> st.SearchStrategy[_Case]:
        drawn = inputs(subject) if callable(inputs) else inputs
        if not isinstance(drawn, st.SearchStrategy):
            raise TypeError(f"inputs must be a strategy, such as tensors(), not {drawn!r}")
        return drawn.map(lambda x: (subject, x if type(x) is tuple else (x,)))

    return pipelines.flatmap(with_input)


class _Trial:
    """Judges one case after another, and remembers what the rules did."""

    def __init__(self, rules: tuple[Pass, ...], edits: tuple[OnnxPass, ...], atol: float) -> None:
        self.rules, self.edits, self.atol = rules, edits, atol
        self.names = [name_of(getattr(rule, "function", rule)) for rule in (*edits, *rules)]
        self.fault = ""
        """The latest, which is the smallest."""
        self.fired: set[str] = set()
        self.obstacles: dict[str, None] = {}

    def fails(self, case: _Case) -> bool:
        subject, arguments = case
        pipeline, events = self._original(subject), list[Event]()
        fused: Pipeline | None = None
        expected = _attempt(pipeline.copy(), arguments)
        try:
            fused = self._rewritten(subject, events)
        except Exception as error:
            actual: Any = error
        else:
            actual = _attempt(fused, arguments)
        if problem := self._problem(expected, actual):
            shown = printer.to_text(subject) if self.edits else repr(pipeline)  # type: ignore[arg-type]
            self.fault = self._report(problem, shown, arguments, fused, events)
        elif isinstance(expected, Exception):  # Nothing was compared, so no firing counts.
            self.obstacles[f"the pipeline raised {expected!r}"] = None
        else:
            self.fired.update(event.rule for event in events if event.reason is None)
            self.obstacles.update({str(x): None for x in events if x.reason is not None})
        return bool(problem)

    def _original(self, subject: Subject) -> Pipeline:
        if not self.edits:
            return as_pipeline(subject)
        if not isinstance(subject, ModelProto):
            raise TypeError(f"onnx_passes need ONNX models, as onnx_graphs draws, not {subject!r}")
        return OnnxModel(subject.SerializeToString())

    def _rewritten(self, subject: Subject, events: list[Event]) -> Pipeline:
        if not isinstance(subject, ModelProto):
            fused = as_pipeline(subject).copy().optimized("none", extra=self.rules)
            events += fused._current_plan().lowering.log
            return fused
        source = open_source(subject, CompilerConfig(onnx_passes=self.edits))
        events += source.log
        if not self.rules:
            return self._original(source.proto)
        # A wrong `lower` shows too, since it is what a compile goes by.
        model = from_onnx(source.proto)
        graph = lower_own_operators(run_passes(model.graph, self.rules, events), events)
        return CompiledModel(replace(model, graph=graph))

    def idleness(self) -> str:
        if not (idle := [name for name in self.names if name not in self.fired]):
            return ""
        reasons = list(self.obstacles)[:_REASONS_SHOWN] or ["nothing matched"]
        return (
            f"{' and '.join(idle)} never fired on a pipeline that ran, so nothing was tested; "
            "draw pipelines that it rewrites, and inputs that they take\n"
            + indent("\n".join(reasons), "  ")
        )

    def _problem(self, expected: Any, actual: Any) -> str | None:
        match isinstance(expected, Exception), isinstance(actual, Exception):
            case False, False:
                return difference(expected, actual, self.atol)
            case False, True:
                return f"only the fused pipeline raises: {actual!r}"
            case True, False:
                return f"only the unfused pipeline raises: {expected!r}"
        return None

    def _report(
        self,
        problem: str,
        subject: str,
        arguments: tuple[Any, ...],
        fused: Pipeline | None,
        events: list[Event],
    ) -> str:
        sections = {"pipeline": subject, "input": "\n".join(map(_describe, arguments))}
        if fused is not None:
            sections |= {
                "fused": str(fused.graph),
                "rules": "\n".join(dict.fromkeys(map(str, events))),
            }
        title = f"{' and '.join(self.names)} changed the result (atol={self.atol:g}): {problem}"
        return "\n".join([title, *(f"{k}:\n{indent(text, '  ')}" for k, text in sections.items())])


def _attempt(pipeline: Pipeline, arguments: tuple[Any, ...]) -> Any:
    """The result or the error. Each side gets its own input, which an operator may overwrite."""
    copies = list(map(_twin, arguments))
    try:
        return pipeline(*copies)
    except Exception as error:
        return error


def _twin(x: Any) -> Any:
    """A copy, with the strides of the original."""
    if not isinstance(x, np.ndarray) or not x.size or x.dtype.hasobject:
        return copy.deepcopy(x)
    low, high = byte_bounds(x)
    memory = np.empty(high - low, np.uint8)
    twin = np.ndarray(x.shape, x.dtype, memory.data, x.ctypes.data - low, x.strides)
    twin[...] = x
    return labelled(twin, x.color, x.layout) if isinstance(x, Image) else twin


def _describe(x: Any) -> str:
    if not isinstance(x, np.ndarray):
        return repr(x)
    type = TensorType(x.dtype, x.shape, color=getattr(x, "color", ""))
    strides = "" if x.flags.c_contiguous else f" with strides {x.strides}"
    values = np.array2string(x, separator=", ", threshold=64, edgeitems=2, floatmode="unique")
    return f"{type}{strides}\n{values}"
