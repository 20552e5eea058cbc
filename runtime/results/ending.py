"""The steps that turn a decoder's rows into result objects."""

from typing import Any

from axfuse.ir.dialects.vision.boxes import ToImageSpace
from axfuse.ir.dialects.vision.decoding import DecodeObb, Decoder, DecodeSegmentation
from axfuse.ir.dialects.vision.masks import ProtoToMask
from axfuse.ir.operator import Operator
from axfuse.runtime.results.labelling import AxDetection, AxPose, AxSegmentation
from axfuse.runtime.results.oriented import AxObb


def ending_for(decoder: Operator, labels: Any = int) -> list[Operator]:
    """Boxes, with the masks or keypoints that they have. `labels` is the classes' enum."""
    if isinstance(decoder, DecodeObb):
        return [ToImageSpace(box_format="xywhr"), AxObb(labels)]
    if isinstance(decoder, DecodeSegmentation):
        return [ProtoToMask(), ToImageSpace(), AxSegmentation(labels)]
    if isinstance(decoder, Decoder) and decoder.keypoint_cols:
        return [ToImageSpace(decoder.keypoint_cols), AxPose(labels)]
    return [ToImageSpace(), AxDetection(labels)]
