"""What every kind of model has in common."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import field
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

from axfuse.ir.dialects.pipeline.signature import Bind, Signature
from axfuse.ir.interpreter import as_result
from axfuse.ir.operator import Primitive
from axfuse.ir.support.threads import process_lock
from axfuse.ir.types import Array, TensorType
from axfuse.runtime.pipeline.base import Pipeline
from axfuse.runtime.pipeline.lowering import Lowering, Values

_opening = process_lock()


class ModelOperator(Pipeline):
    """Holds its weights in memory, so it outlives its file and pickles whole."""

    file: str = field(default="", kw_only=True, repr=False)
    """Where it came from. A package stores it under this file's name."""

    @property
    @abstractmethod
    def signature(self) -> Signature: ...


class Engine(ABC):
    """A model, opened in the library that runs it. Equal models share one."""

    signature: Signature
    results: tuple[TensorType, ...]

    _open: ClassVar[WeakValueDictionary[tuple[Any, ...], Any]] = WeakValueDictionary()

    def __init__(self, content: bytes, *options: Any) -> None:
        self.content, self.options = content, options

    @classmethod
    def shared(cls, content: bytes, *options: Any) -> Self:
        key = cls, hashlib.sha256(content).digest(), options
        with _opening():
            engine: Self = cls._open.get(key) or cls(content, *options)
            cls._open[key] = engine
        return engine

    @abstractmethod
    def run(self, inputs: tuple[Array, ...]) -> list[Any]: ...

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).shared, (self.content, *self.options)


class RunModel(Primitive):
    engine: Engine = field(repr=False)

    def __call__(self, *inputs: Array) -> Any:
        return as_result(self.engine.run(inputs))

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.engine.results


class ForeignModel(ModelOperator):
    """A model file that another library runs as it is."""

    content: bytes = field(repr=False)

    @abstractmethod
    def open(self) -> Engine: ...

    def __post_init__(self) -> None:
        self._engine = self.open()
        self.content = self._engine.content

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The engine is shared, so its bytes are kept rather than the pickle's.
        vars(self).update(state, content=state["_engine"].content)

    @property
    def signature(self) -> Signature:
        return self._engine.signature

    def lower_parts(self, lowering: Lowering, inputs: Values) -> Values:
        bound = lowering.add(Bind(self.signature), inputs)
        return lowering.add(RunModel(self._engine, name=self.name), bound)
