"""Real exports, whose `ai.onnx.ml` nodes, strings and maps run on the host."""

import numpy as np
import pytest
import skl2onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import cluster, ensemble, linear_model, neighbors, preprocessing, svm
from sklearn.base import is_classifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline

from axfuse import compiler
from axfuse.runtime import op
from support.compiling import assert_near, built, outputs_of
from support.onnx_models import run_source

ROWS = np.random.default_rng(0).standard_normal((40, 4)).astype(np.float32)
NAMES = np.array(["ash", "elm", "oak"])[ROWS[:, :3].argmax(1)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("estimator", "targets"),
    [
        (make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()), NAMES),
        (linear_model.LogisticRegression(), ROWS.argmax(1)),
        (neighbors.KNeighborsClassifier(3), NAMES),
        (linear_model.Ridge(), ROWS[:, 0]),
        (cluster.KMeans(3, random_state=0), None),
        (MLPRegressor(max_iter=2000, solver="lbfgs", random_state=0), ROWS[:, 0]),
    ],
)
def test_estimators(estimator, targets, dtype):
    rows = ROWS.astype(dtype)
    # ZipMap takes float32 only.
    options = {"zipmap": dtype is np.float32} if is_classifier(estimator) else None
    model = skl2onnx.to_onnx(estimator.fit(rows, targets), rows[:1], options=options)
    loaded = built(model, [rows[:20], rows[20:]])
    assert_near(outputs_of(loaded, [rows[:20]]), run_source(model, [rows[:20]]))


@pytest.mark.parametrize("estimator", [ensemble.RandomForestClassifier(3), svm.SVC()])
def test_nothing_for_the_device_warns_and_swaps_with_the_source(estimator, tmp_path):
    source = tmp_path / "model.onnx"
    source.write_bytes(skl2onnx.to_onnx(estimator.fit(ROWS, NAMES), ROWS[:1]).SerializeToString())
    with pytest.warns(UserWarning, match="nothing in this model runs on the device"):
        loaded = op.load(compiler.build(source, tmp_path / "model.axm", calibration=ROWS))
    for operator in (loaded, op.seq(loaded).optimized()):
        np.testing.assert_equal(operator(ROWS[0]), op.onnx_model(source)(ROWS[0]))


@pytest.mark.parametrize(
    "encoder", [preprocessing.OneHotEncoder(), TfidfVectorizer(lowercase=False)]
)
def test_text_inputs(encoder):
    is_text = isinstance(encoder, TfidfVectorizer)
    pipeline = make_pipeline(encoder, linear_model.LogisticRegression())
    pipeline.fit(NAMES if is_text else NAMES[:, None], NAMES)
    model = skl2onnx.to_onnx(pipeline, initial_types=[("words", StringTensorType([None, 1]))])
    loaded = built(model, NAMES[:, None])
    for words in np.array([[["oak"]], [["elm"]]], object):
        np.testing.assert_equal(list(loaded(words)), run_source(model, [words]))
