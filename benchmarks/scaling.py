"""How the time of a whole compile grows from 2,000 to 20,000 nodes."""

import runpy
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from onnx import ModelProto

from axfuse import compiler
from axfuse.passes.testing.network import Network

SHAPE = (1, 8, 8, 8)
SIZES = (2_000, 20_000)


def plain(net: Network, x: str) -> str:
    return net.Relu(net.conv(x, 8, 8))


def residual(net: Network, x: str) -> str:
    return net.Tanh(net.Add(x, net.silu(net.batch_norm(net.conv(x, 8, 8), 8))))


def islands(net: Network, x: str) -> str:
    for _ in range(5):
        x = plain(net, x)
    return net.Sin(x)


def shrinking(net: Network, x: str) -> str:
    """For the passes of `examples/model_passes.py`, which rewrite each Shrink."""
    return net.Shrink(plain(net, plain(net, x)), lambd=0.1, bias=0.1)


def chain(block: Callable[[Network, str], str], nodes: int) -> ModelProto:
    net = Network()
    x = net.input(*SHAPE)
    while len(net.nodes) < nodes:
        x = block(net, x)
    return net.model(x)


def seconds(model: ModelProto, config: compiler.CompilerConfig | None = None) -> float:
    """CPU time, which other work on the machine disturbs less than the clock's."""
    samples = np.random.default_rng(0).standard_normal((4, *SHAPE), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        compiler.build(model, Path(folder, "model.axm"), calibration=samples, config=config)
        return time.process_time() - start


if __name__ == "__main__":
    seconds(chain(islands, 50))  # Imports are not counted.
    print("| Blocks | 2,000 nodes | 20,000 nodes | Ratio |\n|---|---|---|---|")
    own = runpy.run_path(str(Path(__file__).parents[1] / "examples/model_passes.py"))
    passes = compiler.CompilerConfig(onnx_passes=own["ONNX_PASSES"], passes=own["PASSES"])
    for block, config in {plain: None, residual: None, islands: None, shrinking: passes}.items():
        small, large = (seconds(chain(block, nodes), config) for nodes in SIZES)
        print(
            f"| {block.__name__} | {small:.1f} s | {large:.1f} s | {large / small:.1f} |",
            flush=True,
        )
