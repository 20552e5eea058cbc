import pickle
import sys
import tomllib

import numpy as np
import pytest
import tomli_w

from axfuse.runtime import ClassificationPostamble, Postamble


class Kernel:
    def __call__(self, x):
        return x


@pytest.mark.parametrize(
    "postamble",
    [
        Postamble(),
        Postamble(fused_kernel=ClassificationPostamble, num_classes=np.int64(3)),
        Postamble(Kernel, anchors=((1, 2), (3, 4)), gains=np.ones(2), table={"on": True}),
        Postamble(fused_kernel="not_installed:Kernel"),
    ],
)
def test_it_survives_toml_and_pickling(postamble):
    restored = Postamble.from_spec(tomllib.loads(tomli_w.dumps(postamble.as_spec())))
    assert restored == postamble == pickle.loads(pickle.dumps(postamble))
    assert hash(restored) == hash(postamble)


def test_slot_kernel_and_parameters_all_tell_two_apart():
    distinct = [Postamble(), Postamble(Kernel), Postamble(None, Kernel), Postamble(Kernel, n=1)]
    assert [distinct.count(x) for x in distinct] == [1] * 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Postamble(Kernel, Kernel), "not both"),
        (lambda: Postamble(num_classes=3), "no kernel receives num_classes"),
        (lambda: Postamble("Yolo"), "UltralyticsYoloPostamble"),
        (lambda: Postamble(Kernel()), "a kernel is a class"),
        (lambda: Postamble(Kernel, hook=print).as_spec(), "cannot store hook"),
        (lambda: Postamble(type("a.<locals>.K", (), {})).as_spec(), "no name to store"),
        (lambda: Postamble.from_spec(["kernel"]), "spec is a dict"),
        (lambda: Postamble("ClassificationPostamble").kernel_class(), "as fused_kernel="),
        (lambda: Postamble("not_installed:K").kernel_class(), "module 'not_installed'"),
        (lambda: Postamble("json:K").kernel_class(), "no class 'K'"),
        (lambda: Postamble("pathlib:Path").kernel_class(), "no __call__"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_name_resolves_without_importing(tmp_path, monkeypatch):
    (tmp_path / "site_kernels.py").write_text("class K:\n    def __call__(self): ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    postamble = Postamble.from_spec({"kernel": "site_kernels:K"})
    with pytest.raises(ValueError, match="module 'site_kernels'; import it first"):
        postamble.kernel_class(importing=False)
    assert "site_kernels" not in sys.modules
    assert postamble.kernel_class() is postamble.kernel_class(importing=False)
    del sys.modules["site_kernels"]
