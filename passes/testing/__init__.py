"""Hypothesis strategies, and `check_fusion`, which holds a rule to the results that it replaces."""

try:
    import hypothesis  # noqa: F401
except ImportError as error:
    raise ImportError(
        "axfuse.passes.testing needs Hypothesis; install the `testing` extra: "
        "pip install 'axfuse[testing]'"
    ) from error

from axfuse.passes.testing.checking import check_fusion
from axfuse.passes.testing.decoders import TAIL_FUSION, tails
from axfuse.passes.testing.graphs import onnx_graphs
from axfuse.passes.testing.inputs import images, inputs_for, tensors
from axfuse.passes.testing.sequences import classifiers, detectors, pipelines, preprocessors

__all__ = [
    "TAIL_FUSION",
    "check_fusion",
    "classifiers",
    "detectors",
    "images",
    "inputs_for",
    "onnx_graphs",
    "pipelines",
    "preprocessors",
    "tails",
    "tensors",
]
