"""The names and keys in released files. Add to these tables, and never change an entry."""

from dataclasses import field

import pytest

from axfuse.ir.dialects.device.catalog import LAYERS
from axfuse.ir.dialects.tensor import movement, pointwise, reductions, spatial
from axfuse.ir.operator import OPERATORS, Operator, is_built_in, wire_fields, wire_name
from axfuse.runtime import op
from support.files import parts_of

DEVICE_LAYERS = {
    "conv": "weight bias zero_point window formula depthwise",
    "map": "formula",
    "max_pool": "window",
    "average_pool": "zero_point window divisors formula",
    "concat": "",
    "channels": "start stop",
    "sample": "rows columns fill",
    "interpolate": "rows columns formula",
    "depth_to_space": "height width",
    "gather": "pixels channels fill",
    "constant": "codes batch",
    "normalize": "x groups spatial centered epsilon formula",
    "reduce": "x operation groups formula",
    "softmax": "x groups bias mask formula",
    "matmul": "a b groups formula",
    "attention": "q k v heads factor bias mask formula",
}
PIPELINE_STEPS = {
    "ax_classification": "class_id_type",
    "ax_detection": "class_id_type",
    "ax_pose": "class_id_type num_keypoints keypoint_names keypoint_stride",
    "ax_depth_map": "",
    "ax_embedding": "normalize",
    "ax_obb": "class_id_type",
    "ax_semantic_segmentation": "",
    "barrel_correct": "camera_props distort_coefs new_camera_props width height dst_format",
    "ax_segmentation": "class_id_type",
    "center_crop": "size",
    "color_convert": "dst src",
    "constant": "value",
    "contrast_normalize": "",
    "crop_roi": "property indices format",
    "crop_rotated_roi": "",
    "decode_detections": (
        "algo input_size input_format num_classes confidence_threshold max_boxes_pre_nms "
        "use_multi_label"
    ),
    "decode_head": (
        "outputs num_classes num_keypoints coding normalized y_first bins variances strides "
        "anchor_sizes anchors_per_cell cell_offset priors activation background powers "
        "confidence_threshold max_boxes_pre_nms use_multi_label input_size"
    ),
    "decode_lprnet": "charset blank_index collapse_repeats remove_blank",
    "decode_obb": "algo num_classes confidence_threshold max_boxes_pre_nms",
    "decode_pose": (
        "algo input_size input_format num_keypoints confidence_threshold max_boxes_pre_nms "
        "num_classes keypoint_values"
    ),
    "decode_retina_face": "model_width model_height confidence_threshold cfg with_landmarks",
    "decode_segmentation": (
        "algo input_size input_format num_classes num_mask_coeffs confidence_threshold "
        "max_boxes_pre_nms use_multi_label"
    ),
    "decode_semantic_segmentation": "num_classes",
    "filter": "class_ids min_score min_width min_height fn",
    "for_each": "steps iter",
    "identity": "",
    "item_getter": "index",
    "letterbox": "width height fill_color align",
    "linear_scaling": "scale shift layout",
    "match_gallery": "gallery threshold",
    "nms": (
        "iou_threshold class_agnostic max_boxes algo top_k min_score backend box_format iou_metric"
    ),
    "normalize": "mean std layout",
    "onnx_model": "file content provider",
    "pack": "",
    "par": "steps",
    "perspective": "matrix width height dst_format",
    "proto_to_mask": "num_mask_coeffs encoding crop_bounds model_width model_height input_size",
    "pt2_model": "file content",
    "resize": "width height size half_pixel_centers interpolation fit",
    "seq": "steps",
    "softmax": "axis",
    "sort_by": "by descending top",
    "split": "class_ids min_score min_width min_height fn",
    "to_dtype": "dtype scale",
    "to_image_space": "keypoint_cols box_cols box_format",
    "to_image_tensor": "",
    "to_tensor": "",
    "top1": "largest",
    "top_k": "k dim largest sorted",
    "tracker": (
        "algo return_all_states frame_rate track_buffer track_thresh match_thresh max_age "
        "min_hits iou_threshold det_thresh delta inertia max_id cmc_enabled det_thr init_thr "
        "match_thr tai_thr penalty_p penalty_q reduce_step max_time_lost min_len min_box_area "
        "use_cmc dataset_type reid w_assoc_emb alpha_fixed_emb aw_enabled aw_param "
        "enable_id_recovery rec_image_rect_margin rec_track_min_time_since_update_at_boundary "
        "rec_track_min_time_since_update_inside rec_track_min_age rec_track_merge_lap_thresh "
        "rec_track_memory_capacity rec_track_memory_max_age alpha use_aflink aflink_model"
    ),
    "unpack": "",
}
ONNX_NODES = """
    Abs Add AveragePool Cast Concat Constant Conv ConvTranspose Div Elu Erf Exp Gather Gelu
    HardSigmoid HardSwish LeakyRelu MatMul Max MaxPool Min Mish Mul Neg PRelu Pad Pow ReduceSum
    Relu Reshape Resize Sigmoid Slice Softmax Softplus Sub Tanh Transpose
"""


@pytest.mark.parametrize(
    ("classes", "released"),
    [(LAYERS, DEVICE_LAYERS), (list(filter(is_built_in, OPERATORS.values())), PIPELINE_STEPS)],
    ids=["axm", "axe"],
)
def test_stored_operators_declare_their_released_names_and_keys(classes, released):
    assert {cls._wire_name: " ".join(wire_fields(cls)) for cls in classes} == released


def test_host_operators_declare_their_onnx_names():
    defined = [x for m in (movement, pointwise, reductions, spatial) for x in vars(m).values()]
    assert {getattr(x, "_wire_name", "") for x in defined} >= set(ONNX_NODES.split())


def test_a_subclass_has_its_own_name():
    class GentleNms(op.Nms):
        pass

    assert (wire_name(GentleNms), GentleNms.kind()) == ("GentleNms", "gentle_nms")


def test_a_package_holds_the_wire_names_of_a_renamed_class_and_field(tmp_path):
    class Amplify(Operator, wire_name="boost"):
        factor: int = field(metadata={"wire_name": "gain"})

        def __call__(self, x):
            return x * self.factor

    with pytest.warns(UserWarning, match="must first import"):
        package = op.seq(Amplify(3)).save_axe(tmp_path / "a.axe")
    (step,) = parts_of(package)["pipeline.toml"]["steps"]
    assert (step["op"], step["gain"], op.load(package)(2)) == ("boost", 3, 6)
