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
from axfuse.ir.dialects.vision.cropping import CoordFormat, CropRoi, CropRotatedRoi
from axfuse.ir.dialects.vision.decoding import (
    DecodeDetections,
    DecodeObb,
    DecodePose,
    Decoder,
    DecodeSegmentation,
)
from axfuse.ir.dialects.vision.dense import DecodeLprNet, DecodeSemanticSegmentation
from axfuse.ir.dialects.vision.geometry import frame_context
from axfuse.ir.dialects.vision.heads.head import DecodeHead
from axfuse.ir.dialects.vision.heads.retina_face import DecodeRetinaFace
from axfuse.ir.dialects.vision.masks import ProtoToMask
from axfuse.ir.dialects.vision.ranking import Softmax, Top1, TopK
from axfuse.ir.dialects.vision.resizing import CenterCrop, Letterbox, Resize
from axfuse.ir.dialects.vision.scaling import (
    ContrastNormalize,
    LinearScaling,
    Normalize,
    ToDtype,
    ToImageTensor,
    ToTensor,
)
from axfuse.ir.dialects.vision.warping import BarrelCorrect, Perspective
from axfuse.ir.operator import Operator
from axfuse.runtime.class_names import load_classes
from axfuse.runtime.formats.manifest import IncompatibleAxeError
from axfuse.runtime.loading import load, load_axe
from axfuse.runtime.models.onnx import onnx_model
from axfuse.runtime.models.pt2 import pt2_model
from axfuse.runtime.pipeline.structure import ForEach, Par, Seq
from axfuse.runtime.results.classes import CocoClasses, DotaClasses, FaceClasses, ImagenetClasses
from axfuse.runtime.results.labelling import AxClassification, AxDetection, AxPose, AxSegmentation
from axfuse.runtime.results.maps import (
    AxDepthMap,
    AxSemanticSegmentation,
    DepthMap,
    SemanticSegmentation,
)
from axfuse.runtime.results.objects import (
    Classification,
    DetectedObject,
    PoseObject,
    SegmentedObject,
)
from axfuse.runtime.results.oriented import AxObb, OrientedObject
from axfuse.runtime.results.recognition import AxEmbedding, Embedding, MatchGallery, Recognition
from axfuse.runtime.results.selecting import Filter, SortBy, Split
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
crop_rotated_roi = CropRotatedRoi
perspective = Perspective
barrel_correct = BarrelCorrect

to_tensor = totensor = ToTensor
to_image_tensor = toimage = ToImageTensor
to_dtype = todtype = ToDtype
normalize = Normalize
linear_scaling = LinearScaling
contrast_normalize = ContrastNormalize

decode_detections = DecodeDetections
decode_head = DecodeHead
decode_lprnet = decode_lpr_net = DecodeLprNet
decode_obb = DecodeObb
decode_pose = DecodePose
decode_retina_face = DecodeRetinaFace
decode_segmentation = DecodeSegmentation
decode_semantic_segmentation = DecodeSemanticSegmentation
proto_to_mask = ProtoToMask

nms = Nms
softmax = Softmax
top_k = TopK
top1 = Top1
to_image_space = ToImageSpace
filter = Filter
split = Split
sort_by = SortBy
match_gallery = MatchGallery

ax_classification = AxClassification
ax_depth_map = AxDepthMap
ax_detection = AxDetection
ax_embedding = AxEmbedding
ax_obb = AxObb
ax_pose = AxPose
ax_segmentation = AxSegmentation
ax_semantic_segmentation = AxSemanticSegmentation

tracker = Tracker

__all__ = [
    "AxClassification",
    "AxDepthMap",
    "AxDetection",
    "AxEmbedding",
    "AxObb",
    "AxPose",
    "AxSegmentation",
    "AxSemanticSegmentation",
    "BBox",
    "BarrelCorrect",
    "CenterCrop",
    "Classification",
    "CocoClasses",
    "ColorConvert",
    "Constant",
    "ContrastNormalize",
    "CoordFormat",
    "CropRoi",
    "CropRotatedRoi",
    "DecodeDetections",
    "DecodeHead",
    "DecodeLprNet",
    "DecodeObb",
    "DecodePose",
    "DecodeRetinaFace",
    "DecodeSegmentation",
    "DecodeSemanticSegmentation",
    "Decoder",
    "DepthMap",
    "DetectedObject",
    "DotaClasses",
    "Embedding",
    "FaceClasses",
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
    "MatchGallery",
    "Nms",
    "Normalize",
    "Operator",
    "OrientedObject",
    "Pack",
    "Par",
    "Perspective",
    "PoseObject",
    "ProtoToMask",
    "Recognition",
    "Resize",
    "SegmentedObject",
    "SemanticSegmentation",
    "Seq",
    "Softmax",
    "SortBy",
    "Split",
    "ToDtype",
    "ToImageSpace",
    "ToImageTensor",
    "ToTensor",
    "Top1",
    "TopK",
    "TrackedObject",
    "TrackedObjectState",
    "Tracker",
    "Unpack",
    "ax_classification",
    "ax_depth_map",
    "ax_detection",
    "ax_embedding",
    "ax_obb",
    "ax_pose",
    "ax_segmentation",
    "ax_semantic_segmentation",
    "barrel_correct",
    "center_crop",
    "color_convert",
    "constant",
    "contrast_normalize",
    "crop_roi",
    "crop_rotated_roi",
    "decode_detections",
    "decode_head",
    "decode_lpr_net",
    "decode_lprnet",
    "decode_obb",
    "decode_pose",
    "decode_retina_face",
    "decode_segmentation",
    "decode_semantic_segmentation",
    "filter",
    "for_each",
    "frame_context",
    "identity",
    "itemgetter",
    "letterbox",
    "linear_scaling",
    "load",
    "load_axe",
    "load_classes",
    "match_gallery",
    "nms",
    "normalize",
    "onnx_model",
    "operator",
    "pack",
    "par",
    "perspective",
    "proto_to_mask",
    "pt2_model",
    "resize",
    "seq",
    "softmax",
    "sort_by",
    "split",
    "to_dtype",
    "to_image_space",
    "to_image_tensor",
    "to_tensor",
    "todtype",
    "toimage",
    "top1",
    "top_k",
    "totensor",
    "tracker",
    "unpack",
]
