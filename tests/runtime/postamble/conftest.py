import numpy as np
import pytest

from axfuse import compiler


@pytest.fixture
def compiled(tmp_path):
    """Compiles a `Net` that has one input, and gives the file and an input."""

    def build(net, *outputs, **config):
        shape = [size.dim_value for size in net.inputs[0].type.tensor_type.shape.dim]
        samples = list(np.random.default_rng(0).random((4, *shape), np.float32))
        path, config = tmp_path / "model.axm", compiler.CompilerConfig(**config)
        compiler.build(net.model(*outputs), path, calibration=samples, config=config)
        return path, samples[0]

    return build
