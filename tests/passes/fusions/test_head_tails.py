"""Every family's tail fuses, and so does a user's decoder, with no detection changed."""

import numpy as np
import pytest

from axfuse import compiler
from axfuse.ir import evaluate
from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.passes.testing import TAIL_FUSION, check_fusion, tails
from axfuse.passes.testing.comparing import difference
from axfuse.passes.testing.models import with_postamble
from axfuse.runtime import op
from support.heads import FORMS, HEIGHT, WIDTH
from support.onnx_models import Net, sample_inputs
from support.pipelines import kinds


@pytest.mark.parametrize("form", FORMS, ids=lambda x: x.name)
def test_every_family_fuses_and_its_gates_pass_little_more_than_the_survivors(form):
    graph = from_onnx(form.tail()).graph
    decoder = form.decoder(name="decode", input_size=(WIDTH, HEIGHT), confidence_threshold=0)
    unfused, inputs = op.seq(with_postamble(graph), decoder), sample_inputs(graph)
    scores = np.sort(unfused(*inputs)[:, 4])
    on_a_score = scores[len(scores) * 9 // 10]
    for threshold in (0, 1, np.nextafter(on_a_score, np.float32(1)), on_a_score):
        decoder.confidence_threshold = float(threshold)
        fused = unfused.optimized()
        assert kinds(fused)[-2:] == ["device_segment", "decode_survivors"], fused.explain()
        assert difference(unfused(*inputs), fused(*inputs)) is None
    *_, last = fused.graph.nodes
    before = fused.graph.between(fused.graph.inputs, last.inputs)
    buffers, step = evaluate(before, tuple(inputs)), last.operator
    assert difference(unfused(*inputs), step(*buffers)) is None
    passing = sum(
        len(x.survivors(buffers, y)[0]) for x, y in zip(step.groups, step.gates, strict=True)
    )
    assert passing < 0.75 * len(scores)


@pytest.mark.parametrize(
    "form", [x for x in FORMS if x.name in ("detr", "retinaface", "yunet")], ids=lambda x: x.name
)
def test_a_head_fuses_as_the_compiler_cuts_it(form, tmp_path):
    """Outputs that share no node get a postamble each."""
    x = np.random.default_rng(0).random((1, 3, HEIGHT, WIDTH), np.float32)
    model = op.load(compiler.build(form.whole(), tmp_path / "m.axm", calibration=[x]))
    unfused = op.seq(model, form.decoder(confidence_threshold=0.2))
    fused = unfused.optimized()
    assert kinds(fused)[-1] == "decode_survivors", fused.explain()
    assert len(unfused(x)) > 0
    assert difference(unfused(x), fused(x)) is None


class Circles(op.Decoder):
    """Two maps: a quality and two classes, and then a centre and a radius."""

    confidence_threshold: float = 0.25

    registered = False
    width, factors, extra_columns = 6, (range(0, 1), range(1, 3)), 1

    def table(self, scores, shapes):
        return np.concatenate([scores[0], shapes[0]]).reshape(6, -1).T

    def score(self, quality, classes):
        return np.minimum(quality, classes) / 4

    def coordinates(self, rows, anchors, count):
        centres, radii = rows[:, 3:5] + anchors[:, None], rows[:, 5:]
        return np.hstack([centres - radii, centres + radii, radii])


SHAPES = [(1, 3, 4, 5)] * 2


def test_a_users_decoder_joins_the_fusion():
    check_fusion(TAIL_FUSION, tails(Circles(), SHAPES), max_examples=12)


class ComputesInItsTable(Circles):
    def table(self, scores, shapes):
        return super().table(np.abs(scores), shapes)


class Falls(Circles):
    def score(self, quality, classes):
        return 1 - np.abs(classes)


class HasItsOwnCall(Circles):
    def __call__(self, scores, shapes):
        return super().__call__(-scores, shapes)


@pytest.mark.parametrize(
    ("decoder", "reason"),
    [(ComputesInItsTable, "only move"), (Falls, "score falls"), (HasItsOwnCall, "own __call__")],
)
def test_a_decoder_that_breaks_the_contract_runs_unfused(decoder, reason):
    net = Net()
    graph = net.read(*(net.input(*shape) for shape in SHAPES))
    unfused, inputs = op.seq(with_postamble(graph), decoder()), sample_inputs(graph)
    fused = unfused.optimized()
    assert reason in fused.explain()
    assert difference(unfused(*inputs), fused(*inputs)) is None
