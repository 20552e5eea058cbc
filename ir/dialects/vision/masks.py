"""Instance masks: from a model's prototypes to the pixels of the frame."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import cv2
import numpy as np

from axfuse.ir.dialects.vision.boxes import Masks, as_rows
from axfuse.ir.dialects.vision.geometry import Extent, Geometry, Pair, split_geometry
from axfuse.ir.operator import Operator
from axfuse.ir.parameters import LATER, one_of, optional, several, whole
from axfuse.ir.types import UNKNOWN, Array, TensorType


@dataclass(frozen=True)
class Mask:
    """One object's logits, on the cells of the prototypes around its box.

    They are thresholded only after scaling, which keeps edges smooth at any size.
    """

    logits: Array = field(repr=False)
    corner: Pair
    """Where the first cell begins, in 0..1 of the frame."""
    cell: Pair
    """The size of a cell, in 0..1 of the frame."""
    frame: Extent
    coefficients: bytes = field(repr=False)
    """Its row's mask coefficients, by which `belongs_to` notices reordered rows."""
    encoded: Array | None = field(default=None, repr=False)

    def belongs_to(self, row: Array) -> bool:
        """A row without its coefficients cannot be checked, and passes."""
        return len(row) == 6 or row[6:].astype(np.float32).tobytes().startswith(self.coefficients)

    def sample(self, box: tuple[int, int, int, int], extent: Extent) -> Array:
        """Which pixels in `box` belong to the object, when the frame is shown at `extent`."""
        left, top, right, bottom = box
        if right <= left or bottom <= top or not self.logits.size:
            return np.zeros((max(bottom - top, 0), max(right - left, 0)), bool)
        step = 1 / np.multiply(extent, self.cell)
        first = np.add((left, top), 0.5) * step - np.divide(self.corner, self.cell) - 0.5
        to_cells, size = np.column_stack([np.diag(step), first]), (right - left, bottom - top)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        logits = cv2.warpAffine(self.logits, to_cells, size, None, flags, cv2.BORDER_REPLICATE)
        return np.asarray(logits > 0)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Mask)
            and (self.corner, self.cell, self.frame) == (other.corner, other.cell, other.frame)
            and np.array_equal(self.logits, other.logits)
        )


class ProtoToMask(Operator, wire_name="proto_to_mask"):
    """From rows in the model's pixels and prototypes, to the same rows and a mask for each.

    An `encoding` or `crop_bounds` asks for masks in Voyager's form: the prototypes' cells in the
    box, as uint8. `alpha` is the logit times 255, clipped, and `binary` is 0 or 255.
    """

    num_mask_coeffs: Annotated[int | None, optional(whole(1))] = None
    encoding: Annotated[str | None, optional(one_of("alpha", "binary"))] = None
    crop_bounds: Annotated[str | None, optional(one_of("round", "ceil_padded"))] = None
    """The box rounds to the nearest cells, or outwards and by one cell more."""
    model_width: Annotated[int, whole(0), LATER] = 0
    model_height: Annotated[int, whole(0), LATER] = 0
    input_size: Annotated[Extent | None, optional(several(whole(1), 2))] = field(
        default=None, kw_only=True
    )
    """The model's width and height, if no image operator gives it. A pipeline fills it in."""

    def __post_init__(self) -> None:
        if bool(self.model_width) != bool(self.model_height):
            raise ValueError("proto_to_mask takes model_width and model_height together")

    def __call__(self, *values: Any) -> tuple[Array, Masks]:
        values, geometry = split_geometry(values)
        if len(values) != 2 or np.ndim(values[1]) != 3:
            raise ValueError(
                "proto_to_mask takes rows and prototypes; put decode_segmentation before it"
            )
        if geometry is None:
            size = (self.model_width, self.model_height) if self.model_width else self.input_size
            if size is None:
                raise ValueError(
                    "proto_to_mask needs the size of the model's input; pass input_size=(width, "
                    "height), or call all operators inside `with op.frame_context(image):`"
                )
            geometry = Geometry(size, size)
        rows, prototypes = as_rows(self, values[0]), np.asarray(values[1], np.float32)
        if rows.shape[1] != 6 + len(prototypes):
            raise ValueError(
                f"proto_to_mask got {len(prototypes)} prototypes, but rows with "
                f"{rows.shape[1] - 6} coefficients; keep all of decode_segmentation's columns"
            )
        if self.num_mask_coeffs not in (None, len(prototypes)):
            raise ValueError(
                f"proto_to_mask has num_mask_coeffs={self.num_mask_coeffs}, "
                f"but the model gives {len(prototypes)} prototypes"
            )
        masks = Masks(_mask(row, prototypes, geometry) for row in rows)
        if self.encoding or self.crop_bounds:
            for index, row in enumerate(rows):
                encoded = self._encoded(row, prototypes, geometry, masks[index].logits)
                masks[index] = replace(masks[index], encoded=encoded)
        return rows, masks

    def _encoded(self, row: Array, prototypes: Array, geometry: Geometry, logits: Array) -> Array:
        if self.crop_bounds != "ceil_padded":
            grid = prototypes.shape[:0:-1]
            cells = np.rint(row[:4].reshape(2, 2) * grid / geometry.extent).clip(0, grid)
            left, top, right, bottom = cells.ravel().astype(int)
            logits = np.einsum("c,cyx->yx", row[6:], prototypes[:, top:bottom, left:right])
        shares = logits > 0 if self.encoding == "binary" else logits.clip(0, 1)
        return np.asarray(shares * 255).astype(np.uint8)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return UNKNOWN, UNKNOWN


def _mask(row: Array, prototypes: Array, geometry: Geometry) -> Mask:
    grid = prototypes.shape[:0:-1]
    stride = np.divide(geometry.extent, grid)
    # One cell more on each side, for the interpolation at the box's edge.
    left, top = np.clip(np.floor(row[0:2] / stride) - 1, 0, grid).astype(int)
    right, bottom = np.clip(np.ceil(row[2:4] / stride) + 1, 0, grid).astype(int)
    logits = np.einsum("c,cyx->yx", row[6:], prototypes[:, top:bottom, left:right])
    cell = stride * geometry.scale / geometry.frame
    corner = cell * (left, top) + np.divide(geometry.offset, geometry.frame)
    coefficients = row[6:].astype(np.float32).tobytes()
    return Mask(logits, tuple(corner.tolist()), tuple(cell.tolist()), geometry.frame, coefficients)


def run_lengths(mask: Array) -> dict[str, list[int]]:
    """COCO's uncompressed encoding: runs down the columns, beginning with the background."""
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    counts = np.diff(changes, prepend=0, append=mask.size)
    return {"size": list(mask.shape), "counts": counts.tolist()}
