"""PyTorch sources, judged by PyTorch's own run of them."""

import io
import pickle
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from axfuse import compiler
from axfuse.compiler import CompileError, CompilerConfig
from axfuse.runtime import FormatError, Postamble, op

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn = torch.nn

from axfuse.compiler.frontend.pytorch.exporter import Exporter  # noqa: E402
from axfuse.compiler.frontend.pytorch.modes import check_for_inference  # noqa: E402

SAMPLES = torch.rand(8, 1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
X = SAMPLES[0]


@torch.library.custom_op("axfuse_tests::running_sum", mutates_args=())
def running_sum(x: torch.Tensor) -> torch.Tensor:
    return x.cumsum(1)


running_sum.register_fake(torch.empty_like)


class Net(nn.Module):
    def __init__(self, middle=None, end=None):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout())
        self.head = nn.Conv2d(8, 4, 3)
        self.middle, self.end = middle or nn.Identity(), end or nn.Identity()

    def forward(self, image):
        return self.end(self.head(self.middle(self.stem(image))))


class Pair(Net):
    def forward(self, second, scale=2, *, first):
        y = super().forward(first - second) * scale
        return {"z": y.mean((2, 3)), "a": [y, second, y]}


def exported(module, **options):
    return torch.export.export(module, (X,), **options)


def assert_like(actual, expected):
    expected = expected.detach().numpy()
    np.testing.assert_allclose(actual, expected, atol=0.03 * np.ptp(expected), strict=True)


def test_a_module_is_compiled_for_inference_and_left_as_it_was(capfd):
    module = Net()
    compiled = compiler.quantize(module, SAMPLES[:, 0])
    assert module.training and not module.stem[1].num_batches_tracked
    assert repr(compiled.signature) == "0: 'image' float32[1,3,16,16]"
    assert_like(compiled(X), module.eval()(X))
    assert capfd.readouterr() == ("", "")


def test_nodes_go_by_their_modules_paths():
    config = CompilerConfig(input_shapes={"image": X.shape}, keep_on_host=["stem.0"])
    placement = compiler.check(Net(), config)
    assert "conv 'stem.0'" in str(placement)
    (region,) = placement.regions.values()
    assert region.nodes[-1].label == "conv 'head'"


def test_chunks_stay_on_the_device():
    module = Net(middle=lambda x: torch.cat([*x.chunk(3, 1)[::-1]], 1)).eval()
    compiled = compiler.quantize(module, SAMPLES)
    steps = [node.operator.kind() for node in compiled.model.graph.nodes]
    assert steps.count("device_segment") == 1 and "host_segment" not in steps
    assert_like(compiled(X), module(X))


def test_the_signature_is_kept():
    module = Pair().eval()
    program = torch.export.export(module, (X, 3), {"first": SAMPLES[1]})
    compiled = compiler.quantize(program, list(zip(SAMPLES, SAMPLES.flip(0), strict=True)))
    assert list(compiled.signature.names) == ["second", "first"]
    assert compiled.model.output_names == tuple(program.graph_signature.user_outputs)
    expected = module(X, 3, first=SAMPLES[7])
    results = compiled(first=SAMPLES[7], second=X)
    for ours, theirs in zip(results, [expected["z"], *expected["a"]], strict=True):
        assert_like(ours, theirs)


def test_a_channels_last_file_compiles(tmp_path):
    module = Net(end=nn.Flatten()).eval().to(memory_format=torch.channels_last)
    example = X.to(memory_format=torch.channels_last)
    torch.export.save(torch.export.export(module, (example,)), tmp_path / "net.pt2")
    compiled = op.load(
        compiler.build(tmp_path / "net.pt2", tmp_path / "m.axm", calibration=SAMPLES)
    )
    assert compiled.model.name == "net"
    assert_like(compiled(X), module(X))


def test_dynamic_sizes_are_fixed():
    module = Net().eval()
    program = exported(module, dynamic_shapes=({2: torch.export.Dim.DYNAMIC},))
    with pytest.raises(CompileError, match="'image' has no fixed shape"):
        compiler.check(program)
    with pytest.raises(CompileError, match="cannot take the shape"):
        compiler.check(program, CompilerConfig(input_shapes={"image": (1, 3, 16, 20)}))
    assert_like(compiler.quantize(program, SAMPLES[..., :9, :])(X[:, :, :9]), module(X[:, :, :9]))


def test_a_module_needs_an_example():
    with pytest.raises(CompileError, match=r"'image'; set input_shapes or sample_inputs"):
        compiler.check(Net())
    with pytest.raises(CompileError, match=r"fails on inputs of shape \[\(1, 5, 16, 16\)\]"):
        compiler.check(Net(), CompilerConfig(sample_inputs=[torch.zeros(1, 5, 16, 16)]))


class Attending(nn.Module):
    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.1 * self.training)


class Frozen(nn.Dropout):
    def forward(self, x):
        with torch.no_grad():
            return super().forward(x)


class DropPath(nn.Module):
    def forward(self, x):
        return x * (torch.rand(1) + 0.9).floor() if self.training else x


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        *(nn.BatchNorm2d(3), nn.InstanceNorm2d(3, track_running_stats=True), nn.RReLU()),
        *(nn.Dropout(), nn.Dropout2d(), nn.AlphaDropout(), Attending(), Frozen(), DropPath()),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_training_mode_says_how_to_export_again(layer, decomposed):
    def program():
        whole = exported(nn.Sequential(layer))
        return whole.run_decompositions() if decomposed else whole

    layer.train()
    with pytest.raises(CompileError, match=r"training mode.*model\.eval\(\)"):
        compiler.check(program())
    layer.eval()
    check_for_inference(program())


def forged(path, pattern, replacement):
    torch.export.save(exported(Net().eval()), saved := io.BytesIO())
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, re.sub(pattern, replacement, source.read(name)))
    return path


def test_cuda_says_how_to_export_again(tmp_path):
    path = forged(tmp_path / "cuda.pt2", rb'"cpu", ?"index": ?null', b'"cuda", "index": 0')
    with pytest.raises(CompileError, match=r"on CUDA.*model\.cpu\(\)"):
        compiler.check(path)


def test_a_file_from_a_newer_pytorch_says_so(tmp_path):
    newer = {b'"major": ': b'"major": 99', b'"torch_version": "': b'"torch_version": "2.100'}
    versions = rb'("major": |"torch_version": ")[\d.]+'
    path = forged(tmp_path / "newer.pt2", versions, lambda found: newer[found[1]])
    for read in (compiler.check, op.pt2_model):
        with pytest.raises(ValueError, match=r"cannot read it: a newer PyTorch, 2\.100, wrote it"):
            read(path)


def test_a_changed_exporter_names_the_tested_releases(monkeypatch):
    monkeypatch.setattr("torch.onnx._internal.exporter._dispatching.dispatch", lambda node: None)
    with pytest.raises(CompileError, match=r"a tested release, 2\.9 to"):
        Exporter()


def test_an_operator_between_layers_is_named():
    with pytest.raises(CompileError, match=r"axfuse_tests.running_sum.*the layer 'head'"):
        compiler.check(exported(Net(middle=running_sum).eval()))


def ending(y):
    return running_sum(y.softmax(1)) + 1


def build_with_sidecar(path):
    with pytest.warns(UserWarning, match="trust=True"):
        return compiler.build(Net(end=ending), path, calibration=SAMPLES)


@pytest.fixture(scope="module")
def with_sidecar(tmp_path_factory):
    return build_with_sidecar(tmp_path_factory.mktemp("sidecar") / "m.axm")


def test_a_sidecar_runs_only_with_trust(with_sidecar, tmp_path):
    model = op.load(with_sidecar, trust=True)
    assert_like(model(X), Net(end=ending).eval()(X))
    np.testing.assert_array_equal(op.seq(model).optimized()(X), model(X))
    with pytest.warns(UserWarning, match="trust=True"):
        package = op.seq(model).save_axe(tmp_path / "p.axe")
    np.testing.assert_array_equal(op.load(package, trust=True)(X), model(X))
    for file in (with_sidecar, package):  # `model` keeps it in the shared cache.
        with pytest.raises(FormatError, match=r"sidecar.*trust=True"):
            op.load(file)


def test_a_sidecar_travels_in_a_pickle(with_sidecar):
    model = op.load(with_sidecar, trust=True)
    pipelines = model, op.seq(model).optimized("cpu")
    expected = [p(X) for p in pipelines]
    receiver = (
        f"import pickle, runpy, sys; runpy.run_path({__file__!r});"  # For the custom operator.
        "pipelines, x = pickle.load(sys.stdin.buffer);"
        "pickle.dump([p(x) for p in pipelines], sys.stdout.buffer)"
    )
    sent = pickle.dumps((pipelines, X.numpy()))
    done = subprocess.run([sys.executable, "-c", receiver], input=sent, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    np.testing.assert_equal(pickle.loads(done.stdout), expected)


def test_files_are_reproducible_and_name_no_source_file(with_sidecar, tmp_path):
    content = build_with_sidecar(tmp_path / "again.axm").read_bytes()
    assert content == with_sidecar.read_bytes()
    assert Path(__file__).name.encode() not in content and b"site-packages" not in content


class Zeros:
    def __init__(self, output_infos, width, height):
        pass

    def __call__(self, y):
        return np.zeros_like(y)


def test_a_kernel_replaces_the_tail_and_its_sidecar(with_sidecar):
    model = op.load(with_sidecar, trust=True, using_postamble=Postamble(kernel=Zeros))
    np.testing.assert_array_equal(model(X), np.zeros((1, 4, 12, 12), np.float32), strict=True)


@pytest.mark.parametrize(
    "end",
    [
        torch.special.i0e,
        torch.fft.fft,
        lambda y: torch.special.i0e(y[y > -50]),
    ],
    ids=["aten", "complex", "data-dependent"],
)
def test_other_tails_stay_in_pytorch(end):
    module = Net(end=end).eval()
    np.testing.assert_allclose(
        compiler.quantize(module, SAMPLES)(X),
        expected := module(X).detach().numpy(),
        atol=0.03 * np.abs(expected).max(),
    )
