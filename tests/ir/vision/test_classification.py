import keyword

import numpy as np
import pytest

from axfuse.runtime import op

SCORES = np.array([[0.25, 0.125, 0.625]], np.float32)


def test_imagenet_has_a_thousand_usable_names():
    names = [member.name for member in op.ImagenetClasses]
    assert [int(member) for member in op.ImagenetClasses] == list(range(1000))
    assert all(x.isidentifier() and x.islower() and not keyword.iskeyword(x) for x in names)
    assert (names[0], names[207], names[999]) == ("tench", "golden_retriever", "toilet_tissue")


def test_classifications_follow_top_k_also_from_a_package(tmp_path):
    pipeline = op.seq(op.top_k(2), op.ax_classification(class_id_type=op.ImagenetClasses))
    loaded = op.load(pipeline.save_axe(tmp_path / "top.axe"))
    for run in (pipeline, pipeline.optimized(), loaded):
        assert run(SCORES) == [op.Classification(2, 0.625, 0), op.Classification(0, 0.25, 1)]
        assert run(SCORES)[0].class_id is op.ImagenetClasses.great_white_shark
    assert loaded.info()["task"] == "classification"


def test_a_whole_score_vector_gives_every_class():
    found = op.ax_classification()(SCORES)
    assert [(x.class_id, x.score) for x in found] == [(0, 0.25), (1, 0.125), (2, 0.625)]


def test_swapped_scores_and_classes_are_refused():
    with pytest.raises(ValueError, match="class numbers"):
        op.ax_classification()(*op.top_k(2)(SCORES)[::-1])
