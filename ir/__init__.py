"""The graph that models and pipelines both lower into."""

import sys

from axfuse.ir.dialects.onnx.exchange import from_onnx, to_onnx
from axfuse.ir.errors import VerificationError
from axfuse.ir.graph import Builder, Graph, Node, Value, substituted
from axfuse.ir.interpreter import evaluate
from axfuse.ir.operator import Operator
from axfuse.ir.support.aliases import AliasImporter
from axfuse.ir.types import TensorType
from axfuse.ir.verifier import verify

sys.meta_path.insert(0, AliasImporter())

__all__ = [
    "Builder",
    "Graph",
    "Node",
    "Operator",
    "TensorType",
    "Value",
    "VerificationError",
    "evaluate",
    "from_onnx",
    "substituted",
    "to_onnx",
    "verify",
]
