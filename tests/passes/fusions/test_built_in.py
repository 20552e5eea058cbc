"""Every built-in rule, held to `check_fusion` with no tolerance."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st

from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.ir.graph import Builder
from axfuse.ir.types import tensor
from axfuse.passes.fusions import BUILT_IN
from axfuse.passes.fusions.decode import fuse_classifier, fuse_softmax_top_k, fuse_tail
from axfuse.passes.fusions.passthrough import route_anchors_through_postamble
from axfuse.passes.fusions.preprocess import chain_image_steps, fuse_head, fuse_head_with_preamble
from axfuse.passes.fusions.transfers import (
    drop_unused_outputs,
    fuse_depad_dequantize,
    fuse_quantize_pad,
    fuse_repad,
)
from axfuse.passes.rule import name_of
from axfuse.passes.testing import (
    check_fusion,
    classifiers,
    detectors,
    preprocessors,
)
from axfuse.passes.testing.models import (
    _buffer_for,
    _model,
    _through_device,
    with_postamble,
    with_preamble,
)
from axfuse.passes.testing.sequences import before_a_model, yolo_forms
from axfuse.runtime import op
from support.onnx_models import Net

first_output_only = yolo_forms().map(
    lambda form: op.seq(
        with_postamble(from_onnx(replace(form, algo="yolov8", task="segment").tail()).graph),
        op.itemgetter(0),
    )
)


@st.composite
def two_segments(draw):
    """Their paddings differ, and so at times does one channel's scale."""
    builder, random = Builder(), np.random.default_rng(draw(st.integers(0, 99)))
    x = builder.input(tensor(np.float32, 1, 3, 5, 4))
    first, second = (_buffer_for(x.type, random, 0, 1, np.int8) for _ in range(2))
    stretch = np.array([1, draw(st.sampled_from([1, 1.0001, 1.01])), 1], np.float32)
    second = replace(second, scale=first.scale * stretch, zero_point=first.zero_point)
    results = _through_device(builder, _through_device(builder, [x], [first]), [second])
    return op.seq(op.resize(width=4, height=5), op.to_tensor(), _model(builder, results))


def partly_finished():
    """The device gives the boxes, and the host the scores."""
    net = Net()
    graph = net.read(net.input(1, 4, 2, 3), net.Sigmoid(net.input(1, 2, 2, 3)))
    return st.just(op.seq(with_postamble(graph), op.decode_head(("box", "classes"), 2)))


# Each rule, with the rules that prepare its pattern, and pipelines on which it fires.
CHECKS = {
    drop_unused_outputs: ([], first_output_only, 15),
    route_anchors_through_postamble: ([], partly_finished(), 5),
    chain_image_steps: ([], preprocessors(), 120),
    fuse_quantize_pad: ([], before_a_model(), 15),
    fuse_depad_dequantize: ([], before_a_model(), 15),
    fuse_softmax_top_k: ([], classifiers(), 20),
    fuse_repad: ([fuse_quantize_pad, fuse_depad_dequantize], two_segments(), 20),
    fuse_head: ([chain_image_steps, fuse_quantize_pad], before_a_model(), 40),
    fuse_head_with_preamble: ([chain_image_steps, fuse_quantize_pad], before_a_model(), 40),
    fuse_tail: ([fuse_depad_dequantize], detectors(), 20),
    fuse_classifier: ([fuse_depad_dequantize, fuse_softmax_top_k], classifiers(), 30),
}


@pytest.mark.parametrize("rule", BUILT_IN, ids=lambda x: name_of(getattr(x, "function", x)))
def test_rule(rule):
    assert rule in CHECKS, "a new built-in rule needs its line in CHECKS"
    before, drawn, examples = CHECKS[rule]
    check_fusion([*before, rule], drawn, max_examples=examples)


def test_a_head_with_one_wrong_table_is_caught():
    def off_by_one(*operators, match):
        head = fuse_head(*operators, match=match)
        if hasattr(head, "tables"):
            head.tables = head.tables ^ 1
        return head

    rules = [chain_image_steps, fuse_quantize_pad, replace(fuse_head, function=off_by_one)]
    with pytest.raises(AssertionError, match="changed the result"):
        check_fusion(rules, st.just(_small_head()))


def _small_head():
    net = Net()
    model = with_preamble(net.read(net.input(1, 3, 4, 4)), low=0, high=1)
    return op.seq(op.letterbox(4, 4), op.to_tensor(), model)
