"""Everything that a pipeline is made of.

Each operator is a class, which fusion rules match, and has a snake_case name, which pipelines use.
"""

from axfuse.ir.operator import Operator
from axfuse.ir.plumbing import Constant, Function, Identity, ItemGetter, Pack, Unpack
from axfuse.ir.vision.boxes import Nms, ToImageSpace
from axfuse.ir.vision.classes import CocoClasses, ImagenetClasses
from axfuse.ir.vision.color import ColorConvert
from axfuse.ir.vision.decoding import DecodeDetections, DecodePose, DecodeSegmentation
from axfuse.ir.vision.geometry import frame_context
from axfuse.ir.vision.ranking import Softmax, TopK
from axfuse.ir.vision.resizing import CenterCrop, Letterbox, Resize
from axfuse.ir.vision.results import (
    AxClassification,
    AxDetection,
    BBox,
    Classification,
    DetectedObject,
)
from axfuse.ir.vision.scaling import LinearScaling, Normalize, ToDtype, ToImageTensor, ToTensor
from axfuse.runtime.formats.manifest import IncompatibleAxeError
from axfuse.runtime.loading import load
from axfuse.runtime.models.onnx import onnx_model
from axfuse.runtime.models.pt2 import pt2_model
from axfuse.runtime.pipeline.structure import ForEach, Par, Seq

seq = Seq
par = Par
for_each = ForEach
pack = Pack
unpack = Unpack
itemgetter = ItemGetter
identity = Identity
constant = Constant
operator = Function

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
decode_pose = DecodePose
decode_segmentation = DecodeSegmentation

nms = Nms
softmax = Softmax
top_k = TopK
to_image_space = ToImageSpace

ax_classification = AxClassification
ax_detection = AxDetection

__all__ = [
    "AxClassification",
    "AxDetection",
    "BBox",
    "CenterCrop",
    "Classification",
    "CocoClasses",
    "ColorConvert",
    "Constant",
    "DecodeDetections",
    "DecodePose",
    "DecodeSegmentation",
    "DetectedObject",
    "ForEach",
    "Function",
    "Identity",
    "ImagenetClasses",
    "IncompatibleAxeError",
    "ItemGetter",
    "Letterbox",
    "LinearScaling",
    "Nms",
    "Normalize",
    "Operator",
    "Pack",
    "Par",
    "Resize",
    "Seq",
    "Softmax",
    "ToDtype",
    "ToImageSpace",
    "ToImageTensor",
    "ToTensor",
    "TopK",
    "Unpack",
    "ax_classification",
    "ax_detection",
    "center_crop",
    "color_convert",
    "constant",
    "decode_detections",
    "decode_pose",
    "decode_segmentation",
    "for_each",
    "frame_context",
    "identity",
    "itemgetter",
    "letterbox",
    "linear_scaling",
    "load",
    "nms",
    "normalize",
    "onnx_model",
    "operator",
    "pack",
    "par",
    "pt2_model",
    "resize",
    "seq",
    "softmax",
    "to_dtype",
    "to_image_space",
    "to_image_tensor",
    "to_tensor",
    "todtype",
    "toimage",
    "top_k",
    "totensor",
    "unpack",
]
