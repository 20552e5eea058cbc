"""Telling who or what is in a picture, by comparing its embedding with known ones."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from axfuse.ir.operator import Operator
from axfuse.ir.parameters import Flag, finite
from axfuse.ir.types import Array, TensorType
from axfuse.runtime.results.canvas import Canvas, legible
from axfuse.runtime.results.objects import Names, Result

UNKNOWN = "Unknown"


@dataclass(eq=False)
class Embedding(Result):
    vector: Array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Embedding) and np.array_equal(self.vector, other.vector)

    def summary(self, names: Names = None) -> str:
        return f"embedding of {len(self.vector)} values"

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        return {"vector": self.vector.tolist(), **super().to_dict(names)}


@dataclass
class Recognition(Result):
    name: str
    score: float
    """The best cosine similarity, also when it is too low for a name."""

    def summary(self, names: Names = None) -> str:
        return f"{self.name:<16} {self.score:.2f}"

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        return {**super().to_dict(names), "name": self.name, "score": self.score}

    def _paint(self, canvas: Canvas, names: Names) -> Canvas:
        return canvas.caption(f"{legible(self.name)} {self.score:.2f}".strip(), (255, 255, 255))


class AxEmbedding(Operator, wire_name="ax_embedding"):
    """Gives an `Embedding`, of unit length with `normalize`."""

    normalize: Flag = True

    def __call__(self, values: Array) -> Embedding:
        vector = _as_vector(self, values)
        return Embedding(_unit(vector) if self.normalize else vector)


def _gallery(value: Any) -> dict[str, Array]:
    rule = "must map each name to a vector of numbers, or to several, all of one length"
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise ValueError(rule)
    try:
        known = {
            k: np.array(getattr(x, "vector", x), np.float32, ndmin=2) for k, x in value.items()
        }
    except (TypeError, ValueError):
        raise ValueError(rule) from None
    are_vectors = all(x.ndim == 2 and x.size and np.isfinite(x).all() for x in known.values())
    if not are_vectors or len({x.shape[1] for x in known.values()}) > 1:
        raise ValueError(rule)
    return known


class MatchGallery(Operator, wire_name="match_gallery"):
    """Names an embedding after the nearest in `gallery`, or "Unknown" below the threshold.

    `path` is a JSON file of more entries. It is read at once, so that a package carries them.
    """

    gallery: Annotated[dict[str, Array], _gallery] = field(repr=False)
    threshold: Annotated[float, finite] = 0.352

    def __init__(
        self,
        gallery: Mapping[str, Any] | None = None,
        path: str | os.PathLike[str] = "",
        threshold: float = 0.352,
        *,
        name: str = "",
    ) -> None:
        self.gallery, self.threshold, self.name = dict(gallery or {}), threshold, name
        if path:
            try:
                self.gallery = _gallery(
                    _gallery(json.loads(Path(path).read_bytes())) | self.gallery
                )
            except ValueError as error:
                raise ValueError(f"{path} is no gallery in JSON: {error}") from None

    @cached_property
    def _table(self) -> tuple[list[str], Array]:
        names = [name for name, vectors in self.gallery.items() for _ in vectors]
        return names, _unit(np.concatenate(list(self.gallery.values())))

    def __call__(self, embedding: Embedding | Array) -> Recognition:
        vector = _as_vector(self, getattr(embedding, "vector", embedding))
        if not self.gallery:
            return Recognition(UNKNOWN, 0.0)
        names, known = self._table
        if known.shape[1] != len(vector):
            raise ValueError(
                f"the gallery's vectors have {known.shape[1]} values, but the model's have "
                f"{len(vector)}; make the gallery with this model"
            )
        cosines = known @ _unit(vector)
        name = names[cosines.argmax()] if cosines.max() >= self.threshold else UNKNOWN
        return Recognition(name, float(cosines.max()))


def _as_vector(step: Operator, values: Any) -> Array:
    values = np.asarray(values, np.float32)
    if values.squeeze().ndim > 1:
        raise ValueError(
            f"{step.kind()} takes one vector, not {TensorType.of(values)}; use for_each on a batch"
        )
    if not np.isfinite(values).all():
        raise ValueError("the model's embedding is not finite; check its input")
    return np.ravel(values).copy()


def _unit(vectors: Array) -> Array:
    """A vector of zeros stays one."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(lengths, lengths, 1))
