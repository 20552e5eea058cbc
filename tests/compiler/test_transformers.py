"""Transformers compile to one segment, near their float results."""

import numpy as np
import pytest

from axfuse import compiler
from axfuse.ir import evaluate
from support.compiling import built, outputs_of, snr_db
from support.onnx_models import Net, kinds, run_source
from support.transformers import (
    MASKS,
    TOKENS,
    WIDTH,
    block,
    eager,
    einsum,
    encoder,
    flattened,
    inverse_root_norm,
    linear,
    one_node,
    sdpa,
    spelled_layer_norm,
    spelled_rms_norm,
)

pytestmark = pytest.mark.filterwarnings("error")


def assert_whole(model, samples, least_db=22):
    """One segment, near float on samples that calibration has not seen, with the defined bits."""
    placement = compiler.check(model)
    assert (placement.segments, placement.device_mac_share) == (1, 1)
    loaded, unseen = built(model, samples[4:]), samples[:4]
    found = [outputs_of(loaded, x) for x in unseen]
    assert snr_db([run_source(model, x) for x in unseen], found) > least_db
    np.testing.assert_equal(found[0], evaluate(loaded.model.graph, *unseen[0]))
    return kinds(*placement.regions.values())


@pytest.mark.parametrize("norm", [spelled_layer_norm, spelled_rms_norm, inverse_root_norm])
def test_norms_are_found_however_they_are_spelled(norm):
    assert assert_whole(*encoder(norm)).count("channel_norm") == 4


@pytest.mark.parametrize(
    ("attend", "mask", "batch"),
    [
        *((eager, mask, 1) for mask in MASKS),
        (sdpa, "-inf", 1),
        (sdpa, "lowest", 3),
        (einsum, "boolean", 1),
        (flattened, "lowest", 1),
        (one_node, "none", 2),
    ],
)
def test_attention_becomes_one_layer(attend, mask, batch):
    found = assert_whole(*encoder(attend=attend, mask=mask, batch=batch))
    assert sum("attention" in kind for kind in found) == 2
    assert not any("softmax" in kind for kind in found)


def test_a_mask_works_though_calibration_never_saw_it_shut():
    model, samples = encoder(mask="lowest")
    loaded = built(model, [(words, np.ones_like(kept)) for words, kept in samples])
    found = [outputs_of(loaded, x) for x in samples]
    assert snr_db([run_source(model, x) for x in samples], found) > 18


def test_an_outlier_channel_does_not_drown_the_others():
    assert_whole(*encoder(outlier=30), least_db=19)


def test_a_vision_transformer_with_a_class_token():
    n = Net(20)
    x = n.Conv(n.input(1, 3, 12, 12), n.weights(WIDTH, 3, 4, 4) / 7, strides=[4, 4])
    x = n.Transpose(n.Reshape(x, [1, WIDTH, 9]), perm=[0, 2, 1])
    x = n.Add(n.Concat(n.weights(1, 1, WIDTH), x, axis=1), n.weights(1, TOKENS, WIDTH))
    model = n.model(n.Gemm(n.Gather(block(n, block(n, x)), 0, axis=1), n.weights(WIDTH, 40)))
    assert_whole(model, [(x,) for x in n.weights(36, 1, 3, 12, 12)], least_db=19)


def test_gemms_on_flattened_tokens():
    n = Net(20)
    x = block(n, n.input(1, TOKENS, WIDTH))
    y = n.Gemm(n.Reshape(x, [-1, WIDTH]), n.weights(WIDTH, WIDTH) / 6, n.weights(WIDTH))
    model = n.model(linear(n, block(n, n.Add(x, n.Reshape(y, [1, TOKENS, WIDTH])))))
    assert_whole(model, [(x,) for x in n.weights(24, 1, TOKENS, WIDTH)])


def test_coordinates_behind_attention_are_not_rounded():
    n = Net(20)
    x = n.input(1, TOKENS, WIDTH)
    for _ in range(8):
        x = block(n, x)
    placement = compiler.check(n.model(n.Sigmoid(linear(n, x, writes=2))))
    assert placement.segments == 1 and "too coarse for coordinates" in str(placement)
