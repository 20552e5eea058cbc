"""Everything that a pipeline is made of.

Each operator is a class, which fusion rules match, and has a snake_case name, which pipelines use.
"""

from axfuse.ir.operator import Operator
from axfuse.ir.vision.boxes import Nms, ToImageSpace
from axfuse.ir.vision.classes import CocoClasses
from axfuse.ir.vision.color import ColorConvert
from axfuse.ir.vision.decoding import DecodeDetections
from axfuse.ir.vision.geometry import frame_context
from axfuse.ir.vision.resizing import CenterCrop, Letterbox, Resize
from axfuse.ir.vision.results import AxDetection, BBox, DetectedObject
from axfuse.ir.vision.scaling import LinearScaling, Normalize, ToDtype, ToImageTensor, ToTensor
from axfuse.runtime.loading import load
from axfuse.runtime.onnx_model import onnx_model
from axfuse.runtime.pipeline.structure import Seq

seq = Seq

color_convert = ColorConvert
letterbox = Letterbox
resize = Resize
center_crop = CenterCrop

to_tensor = totensor = ToTensor
to_image_tensor = toimage = ToImageTensor
to_dtype = todtype = ToDtype
normalize = Normalize
linear_scaling = LinearScaling

decode_detections = DecodeDetections
nms = Nms
to_image_space = ToImageSpace

ax_detection = AxDetection

__all__ = [
    "AxDetection",
    "BBox",
    "CenterCrop",
    "CocoClasses",
    "ColorConvert",
    "DecodeDetections",
    "DetectedObject",
    "Letterbox",
    "LinearScaling",
    "Nms",
    "Normalize",
    "Operator",
    "Resize",
    "Seq",
    "ToDtype",
    "ToImageSpace",
    "ToImageTensor",
    "ToTensor",
    "ax_detection",
    "center_crop",
    "color_convert",
    "decode_detections",
    "frame_context",
    "letterbox",
    "linear_scaling",
    "load",
    "nms",
    "normalize",
    "onnx_model",
    "resize",
    "seq",
    "to_dtype",
    "to_image_space",
    "to_image_tensor",
    "to_tensor",
    "todtype",
    "toimage",
    "totensor",
]
