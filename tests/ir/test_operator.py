import dataclasses
import pickle
from functools import cached_property
from typing import Annotated

import numpy as np
import pytest

from axfuse.ir.operator import OPERATORS, revision
from axfuse.runtime import op


class ScaleHDRImage(op.Operator):
    gain: float = 1.0

    def __post_init__(self):
        if self.gain < 0:
            raise ValueError("gain must not be negative")
        self.doubled = 2 * self.gain

    @cached_property
    def tripled(self):
        return 3 * self.gain

    def __call__(self, x):
        return x * self.gain


def test_a_subclass_registers_its_snake_case_name():
    assert OPERATORS["scale_hdr_image"] is ScaleHDRImage
    assert repr(ScaleHDRImage(2.0, name="a")) == "scale_hdr_image(gain=2.0, name='a')"


def test_a_name_clash_raises_but_a_rerun_definition_does_not():
    def define():
        class Rerun(op.Operator):
            def __call__(self, x):
                return x

        return Rerun

    define()
    assert define() is OPERATORS["rerun"]
    with pytest.raises(ValueError, match="'letterbox', which belongs to axfuse"):

        class Letterbox(op.Operator):
            def __call__(self, x):
                return x


def test_names_of_internal_operators_are_free_for_users():
    class Transpose(op.Operator):
        def __call__(self, x):
            return x.T

    assert OPERATORS["transpose"] is Transpose


def test_setting_a_field_renews_what_was_derived_from_it():
    scale = ScaleHDRImage()
    assert (scale.doubled, scale.tripled, revision(scale)) == (2, 3, 0)
    scale.gain = 2
    assert (scale.doubled, scale.tripled, revision(scale)) == (4, 6, 1)


def test_a_refused_value_changes_nothing():
    scale, resize = ScaleHDRImage(), op.resize(size=8)
    with pytest.raises(ValueError, match="negative"):
        scale.gain = -1
    with pytest.raises(ValueError, match="either width and height, or size"):
        resize.width = 3
    assert (scale, resize) == (ScaleHDRImage(), op.resize(size=8))


@pytest.mark.parametrize(
    ("key", "value"),
    [("max_boxes", 0), ("max_boxes", 2.5), ("max_boxes", True), ("iou_threshold", 45),
     ("iou_threshold", "0.5"), ("iou_threshold", np.nan), ("class_agnostic", "no"), ("name", 1)],
)  # fmt: skip
def test_parameters_are_checked_when_given_and_when_set(key, value):
    with pytest.raises(ValueError, match=f"nms: {key} must be"):
        op.nms(**{key: value})
    with pytest.raises(ValueError, match=f"nms: {key} must be"):
        setattr(op.nms(), key, value)


def test_a_misspelt_parameter_is_refused():
    with pytest.raises(AttributeError, match="no parameter 'max_box'; it has iou_threshold"):
        op.nms().max_box = 5


def test_numpy_values_become_plain_ones():
    step = op.normalize(np.array([1, 2, 3], np.float32).reshape(3, 1, 1), np.float32(2))
    assert pickle.loads(pickle.dumps(step)).parameters() == {
        "mean": (1.0, 2.0, 3.0),
        "std": (2.0,),
        "layout": "CHW",
    }


def test_the_dataclass_decorator_may_be_added():
    @dataclasses.dataclass
    class Decorated(op.Operator):
        seen: list = dataclasses.field(default_factory=list)

        def __call__(self, x):
            return x

    assert Decorated().seen == []


def test_an_annotation_in_text_keeps_its_check():
    class Postponed(op.Operator):
        count: "Annotated[int, int]"
        other: "NotYetDefined" = None  # noqa: F821

        def __call__(self, x):
            return x

    assert Postponed("3").count == 3
