"""Everything that a pipeline is made of.

Each operator is a class, which fusion rules match, and has a snake_case name, which pipelines use.
"""

from axfuse.ir.dialects.pipeline.routing import (
    Constant,
    Function,
    Identity,
    ItemGetter,
    Pack,
    Unpack,
)
from axfuse.ir.dialects.vision.boxes import Nms, ToImageSpace
from axfuse.ir.dialects.vision.color import ColorConvert
from axfuse.ir.dialects.vision.coordinates import BBox, Keypoint
from axfuse.ir.dialects.vision.cropping import CropRoi
from axfuse.ir.dialects.vision.decoding import (
    DecodeDetections,
    DecodePose,
    Decoder,
    DecodeSegmentation,
)
from axfuse.ir.dialects.vision.geometry import frame_context
from axfuse.ir.dialects.vision.heads.head import DecodeHead
from axfuse.ir.dialects.vision.masks import ProtoToMask
from axfuse.ir.dialects.vision.ranking import Softmax, TopK
from axfuse.ir.dialects.vision.resizing import CenterCrop, Letterbox, Resize
from axfuse.ir.dialects.vision.scaling import (
    LinearScaling,
    Normalize,
    ToDtype,
    ToImageTensor,
    ToTensor,
)
from axfuse.ir.operator import Operator
from axfuse.runtime.formats.manifest import IncompatibleAxeError
from axfuse.runtime.loading import load
from axfuse.runtime.models.onnx import onnx_model
from axfuse.runtime.models.pt2 import pt2_model
from axfuse.runtime.pipeline.structure import ForEach, Par, Seq
from axfuse.runtime.results.classes import CocoClasses, ImagenetClasses
from axfuse.runtime.results.labelling import AxClassification, AxDetection, AxPose, AxSegmentation
from axfuse.runtime.results.objects import (
    Classification,
    DetectedObject,
    PoseObject,
    SegmentedObject,
)
from axfuse.runtime.results.selecting import Filter, SortBy
from axfuse.runtime.results.tracked import TrackedObject, TrackedObjectState
from axfuse.runtime.tracking.tracker import Tracker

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
crop_roi = CropRoi

to_tensor = totensor = ToTensor
to_image_tensor = toimage = ToImageTensor
to_dtype = todtype = ToDtype
normalize = Normalize
linear_scaling = LinearScaling

decode_detections = DecodeDetections
decode_head = DecodeHead
decode_pose = DecodePose
decode_segmentation = DecodeSegmentation
proto_to_mask = ProtoToMask

nms = Nms
softmax = Softmax
top_k = TopK
to_image_space = ToImageSpace
filter = Filter
sort_by = SortBy

ax_classification = AxClassification
ax_detection = AxDetection
ax_pose = AxPose
ax_segmentation = AxSegmentation

tracker = Tracker

__all__ = [
    "AxClassification",
    "AxDetection",
    "AxPose",
    "AxSegmentation",
    "BBox",
    "CenterCrop",
    "Classification",
    "CocoClasses",
    "ColorConvert",
    "Constant",
    "CropRoi",
    "DecodeDetections",
    "DecodeHead",
    "DecodePose",
    "DecodeSegmentation",
    "Decoder",
    "DetectedObject",
    "Filter",
    "ForEach",
    "Function",
    "Identity",
    "ImagenetClasses",
    "IncompatibleAxeError",
    "ItemGetter",
    "Keypoint",
    "Letterbox",
    "LinearScaling",
    "Nms",
    "Normalize",
    "Operator",
    "Pack",
    "Par",
    "PoseObject",
    "ProtoToMask",
    "Resize",
    "SegmentedObject",
    "Seq",
    "Softmax",
    "SortBy",
    "ToDtype",
    "ToImageSpace",
    "ToImageTensor",
    "ToTensor",
    "TopK",
    "TrackedObject",
    "TrackedObjectState",
    "Tracker",
    "Unpack",
    "ax_classification",
    "ax_detection",
    "ax_pose",
    "ax_segmentation",
    "center_crop",
    "color_convert",
    "constant",
    "crop_roi",
    "decode_detections",
    "decode_head",
    "decode_pose",
    "decode_segmentation",
    "filter",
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
    "proto_to_mask",
    "pt2_model",
    "resize",
    "seq",
    "softmax",
    "sort_by",
    "to_dtype",
    "to_image_space",
    "to_image_tensor",
    "to_tensor",
    "todtype",
    "toimage",
    "top_k",
    "totensor",
    "tracker",
    "unpack",
]
