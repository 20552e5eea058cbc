"""Inputs that become constants."""

import json

import numpy as np
import onnx
import pytest

from axfuse import compiler
from axfuse.compiler import CompilerConfig
from axfuse.runtime import op
from support.commands import axfuse
from support.compiling import assert_near, built, outputs_of
from support.onnx_models import Net, run_source

SAMPLES = list(np.random.default_rng(0).uniform(-1, 1, (4, 1, 4, 6, 6)).astype(np.float32))


def by_rate():
    net, sides = Net(), {}
    rate, x = net.input(dtype=np.int64, name="sr"), net.input(1, 4, 6, 6, name="x")
    for seed, side in enumerate(("then_branch", "else_branch")):
        branch = Net(prefix=side, seed=seed)
        sides[side] = branch.graph(branch.conv(x, 4, 4))
    return net.model(net.If(net.Equal(rate, 16000), **sides))


@pytest.mark.parametrize("rate", [16000, 8000.0, np.array([8000])])
def test_a_pinned_input_chooses_its_branch_and_leaves_the_signature(rate):
    model = by_rate()
    loaded = built(model, SAMPLES, input_values={"sr": rate})
    assert [x.name for x in loaded.model.graph.inputs] == ["x"]
    expected = run_source(model, [np.array(rate, np.int64).reshape(()), SAMPLES[0]])
    assert_near(outputs_of(loaded, SAMPLES[:1]), expected)
    assert [x.name for x in model.graph.input] == ["sr", "x"]


def test_the_error_for_a_branch_on_an_input_names_the_remedy():
    with pytest.raises(compiler.CompileError, match=r"--input-value sr=.* input_values={'sr'"):
        compiler.check(by_rate())


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"rate": 1}, "inputs are 'sr', 'x'"),
        ({"sr": 0.5}, "cannot hold 0.5"),
        ({"x": 1e300}, "cannot hold 1e"),
        ({"sr": [1, 2]}, r"the shape \(2,\)"),
        ({"sr": 1, "x": 0}, "every input"),
        ({"sr": "fast"}, "numbers or arrays"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(values, cause):
    with pytest.raises(compiler.CompileError, match=cause):
        compiler.check(by_rate(), CompilerConfig(input_values=values))


def test_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(by_rate(), "m.onnx")
    for number, x in enumerate(SAMPLES):
        np.save(f"{number}.npy", x)
    assert "NAME=16000" in axfuse("check", "m.onnx", "--input-value", "sr")
    flags = "--input-value", "sr=16000", "--precision", "int8", "--precision", "*Conv*=int16"
    assert axfuse("compile", "m.onnx", "--images", ".", "-o", "m.axm", *flags, "--json") == 0
    assert json.loads(capsys.readouterr().out)["int16_mac_share"] == 1
    assert axfuse("eval", "m.axm", "--images", ".", "--against", "m.onnx") == 0


def test_a_pytorch_module():
    torch = pytest.importorskip(
        "torch", reason="needs the torch extra: pip install 'axfuse[torch]'"
    )

    class Scaled(torch.nn.Conv2d):
        def forward(self, gain, x):
            return super().forward(x) * gain

    module = Scaled(4, 4, 1)
    loaded = built(module, SAMPLES, input_values={"gain": 2.5})
    expected = module(2.5, torch.from_numpy(SAMPLES[0])).detach().numpy()
    assert_near([loaded(SAMPLES[0])], [expected])


def test_silero_runs_mostly_on_the_device(shared):
    source, rate = shared / "models/silero_vad.onnx", np.array(16000)
    reference, random = op.onnx_model(source), np.random.default_rng(0)
    time = np.arange(576 * 96) / 16000
    pitch = 2 * np.pi * (120 * time + 6 * np.sin(4 * time))
    voice = sum(np.sin(k * pitch) / (1 + abs(k - 5 - 3 * np.sin(9 * time))) for k in range(1, 25))
    sound = 0.1 * voice * (np.sin(7 * time) > 0) + random.normal(0, 0.003, len(time))
    state, samples, expected = np.zeros((2, 1, 128), np.float32), [], []
    for chunk in sound.astype(np.float32).reshape(-1, 1, 576):
        samples.append((chunk, state))
        probability, state = reference(chunk, state, rate)
        expected.append(probability)
    quantized = compiler.quantize(source, samples[::2], CompilerConfig(input_values={"sr": rate}))
    assert quantized.report.device_mac_share > 0.5 and np.ptp(expected) > 0.5
    found = [quantized(*x)[0] for x in samples[1::2]]
    assert np.abs(np.subtract(found, expected[1::2])).mean() < 0.05
