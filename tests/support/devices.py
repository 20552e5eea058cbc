"""Small models for the scheduler, and a view of the emulated cores."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from axfuse.runtime import BoardConfig, DeviceConfig
from axfuse.runtime.backends import get_backend

_SHAPE = (1, 4, 8, 8)


def conv_network(seed=0):
    weight = np.random.default_rng(seed).normal(size=(4, 4, 3, 3)).astype(np.float32)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, _SHAPE) for name in "xy")
    conv = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    graph = helper.make_graph([conv], "conv", [x], [y], [numpy_helper.from_array(weight, "w")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def frame(seed):
    return np.random.default_rng(seed).uniform(-1, 1, _SHAPE).astype(np.float32)


def limited(percent, board="110m"):
    return DeviceConfig({board: BoardConfig(percent)})


def cores():
    emulator = get_backend("emulator")
    return [emulator.core(x, core) for x in emulator.devices() for core in range(x.cores)]
