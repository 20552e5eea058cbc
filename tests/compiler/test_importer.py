import io
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from axfuse.compiler import CompilerConfig
from axfuse.compiler.frontend.importer import open_source
from axfuse.ir.errors import CompileError
from axfuse.ir.types import tensor
from support.onnx_models import Net, assert_computes


def import_model(model, shapes=None):
    return open_source(model, CompilerConfig()).imported(shapes or {})


def conv_model(*shape):
    net = Net()
    return net.model(net.conv(net.input(*shape, name="x"), 3, 4, 3))


def archive(member):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        file.writestr(member, "")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (archive("best/data.pkl"), "PyTorch checkpoint"),
        (archive("model/archive_format"), r"\.pt2"),
        (archive("manifest.toml"), "op.load"),
        (conv_model(1, 3, 4, 4).SerializeToString()[:200], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_identified(tmp_path, content, cause):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(CompileError, match=rf"model\.onnx is not an ONNX model: .*{cause}"):
        import_model(path)


def test_things_that_are_not_model_files(tmp_path):
    for model, cause in ((tmp_path, "folder"), (tmp_path / "no.onnx", "no model file"), (3, "int")):
        with pytest.raises(CompileError, match=cause):
            import_model(model)


def test_side_files_are_found_beside_the_model(tmp_path):
    path, side = tmp_path / "tiny.onnx", tmp_path / "weights.bin"
    settings = {"save_as_external_data": True, "location": side.name, "size_threshold": 0}
    onnx.save(conv_model(1, 3, 4, 4), path, **settings)
    model = import_model(path)
    assert model.name == "tiny"
    assert_computes(model.graph, conv_model(1, 3, 4, 4))
    with pytest.raises(CompileError, match="side file that was not loaded"):
        import_model(onnx.load(path, load_external_data=False))
    side.write_bytes(side.read_bytes()[:-4])
    with pytest.raises(CompileError, match=r"weights\.bin is cut short"):
        import_model(path)
    side.unlink()
    with pytest.raises(CompileError, match=r"weights\.bin is missing"):
        import_model(path)


def with_side_file(folder, location="weights.bin"):
    folder.mkdir(parents=True)
    path, model = folder / "tiny.onnx", conv_model(1, 3, 4, 4)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    for weight in model.graph.initializer:
        weight.external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path, folder / "weights.bin"


def move_and_link(path, target, link=Path.symlink_to):
    target.parent.mkdir(parents=True, exist_ok=True)
    link(path, path.rename(target))


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    "blobs",
    [("blobs/model", "blobs/weights"), (f"ab/{'0c' * 15}", f"cd/{'1d' * 15}"), ("", "1d" * 32)],
)
def test_files_may_be_links_into_a_cache(blobs, link, tmp_path):
    files = with_side_file(tmp_path / "snapshots/main")
    for path, blob in zip(files, blobs, strict=True):
        if blob:
            move_and_link(path, tmp_path / blob, link)
    assert import_model(files[0]).name == "tiny"
    assert_computes(import_model(files[0]).graph, conv_model(1, 3, 4, 4))


@pytest.mark.parametrize("name", ["../private", "a/../../private", "{}/private", "weights.bin"])
def test_a_model_cannot_take_other_files_as_weights(name, tmp_path):
    path, side = with_side_file(tmp_path / "model", name.format(tmp_path))
    move_and_link(side, tmp_path / "private")
    with pytest.raises(CompileError, match="the model's folder"):
        import_model(path)


def test_dynamic_sizes_are_fixed():
    assert import_model(conv_model("n", 3, 4, 4)).graph.outputs[0].type.shape == (1, 4, 4, 4)
    model = conv_model(-1, 3, "h", "w")
    assert open_source(model, CompilerConfig()).inputs == {
        "x": tensor(np.float32, None, 3, None, None)
    }
    assert import_model(model, {"x": (2, 3, 5, 6)}).graph.outputs[0].type.shape == (2, 4, 5, 6)


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        (None, "'x' has no fixed shape.*input_shapes"),
        ({"y": (1, 3, 4, 4)}, "names 'y'.*'x'"),
        ({"x": (1, 4, 4, 4)}, "'x' .* cannot take"),
        ({"x": (1, 3, 4)}, "'x' .* cannot take"),
        ({"x": (1, 3, 0, 4)}, "'x' .* cannot take"),
    ],
)
def test_wrong_shapes_are_refused(shapes, cause):
    with pytest.raises(CompileError, match=cause):
        import_model(conv_model(1, 3, "h", "w"), shapes)


def test_integer_operators_are_refused():
    net = Net()
    with pytest.raises(CompileError, match=r"already quantized.*float model"):
        import_model(net.model(net.MatMulInteger(*[net.input(2, 2, dtype=np.int8)] * 2)))
