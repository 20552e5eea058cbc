import json

import numpy as np
import pytest

from axfuse.runtime import op
from axfuse.runtime.class_names import class_type
from axfuse.runtime.results.canvas import legible


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("a.txt", "no\n007\nfeu rouge\n"),
        ("a.NAMES", "\ufeffno \r\n007\r\nfeu rouge\r\n\r\n"),
        ("a.yaml", "nc: 3\nnames: [no, 007, feu rouge]"),
        ("a.yml", "names:\n  2: feu rouge\n  0: no\n  1: '007'"),
    ],
)
def test_a_file_of_classes(file, content, tmp_path):
    (tmp_path / file).write_bytes(content.encode())
    classes = op.load_classes(tmp_path / file)
    assert [(x.value, x.name) for x in classes] == [(0, "no"), (1, "007"), (2, "feu rouge")]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("a.txt", b"cat\n\ndog", "line 2 is empty"),
        ("a.txt", b"\n", "names no class"),
        ("a.txt", b"caf\xe9", "not in UTF-8"),
        ("a.yaml", b"names: [cat", "cannot read the classes"),
        ("a.yaml", b"nc: 3", "must be a list of names"),
        ("a.csv", b"cat", r"reads \.txt"),
    ],
)
def test_a_file_that_leaves_doubt(file, content, message, tmp_path):
    (tmp_path / file).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        op.load_classes(tmp_path / file)


def test_a_package_and_json_hold_names_as_they_are(tmp_path):
    names = ["feu\xa0rouge", "می\u200cرود", "猫", 'a"\n\x1b[0m']
    pipeline = op.seq(op.ax_classification(class_type(dict(enumerate(names)))))
    found = op.load(pipeline.save_axe(tmp_path / "a.axe"))(np.ones(4))
    assert [json.loads(x.to_json())["label"] for x in found] == names


@pytest.mark.parametrize("name", ["猫", "\U00013000"])
def test_a_name_is_drawn_or_else_its_number_but_never_question_marks(name):
    def drawn(label):
        return (
            op.Classification(7, 0.5).draw(np.zeros((40, 200, 3), np.uint8), {7: label}).tobytes()
        )

    assert drawn(name) not in [drawn("?" * count) for count in range(1, 5)]
    assert (drawn(name) == drawn("7")) == (not legible(name))
