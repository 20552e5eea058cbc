"""Which ONNX operators take their results' shapes from their inputs' values."""

from collections.abc import Mapping

from onnx import NodeProto

SELECTING: Mapping[str, tuple[int, ...]] = {
    "Compress": (1,),
    "NonMaxSuppression": (0, 1, 2, 3, 4),
    "NonZero": (0,),
    "Unique": (0,),
}
"""Operators that return as many elements as they find, with the inputs that they search."""

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
_SIZED: Mapping[str, tuple[int, ...]] = {
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "Expand", "ExpandDims", "OneHot"), (1,)),
    **dict.fromkeys(("Reshape", "Split", "SplitToSequence", "Squeeze", "Tile", "TopK"), (1,)),
    **dict.fromkeys(("SequenceAt", "SequenceErase", "Unsqueeze"), (1,)),
    **{f"Reduce{kind}": (1,) for kind in _REDUCTIONS.split()},
    **dict.fromkeys(("Col2Im", "DFT"), (1, 2)),
    **dict.fromkeys(("MaxUnpool", "SequenceInsert"), (2,)),
    **dict.fromkeys(("Pad", "STFT"), (1, 3)),
    "ImageDecoder": (0,),
    "MelWeightMatrix": (0, 1),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
}


def deciding_inputs(node: NodeProto) -> list[str]:
    """The inputs whose values, and not only their shapes, decide the shapes of the results."""
    places = SELECTING.get(node.op_type) or _SIZED.get(node.op_type, ())
    return [name for place, name in enumerate(node.input) if name and place in places]
