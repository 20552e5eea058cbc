"""The graph that models and pipelines both lower into."""

from axfuse.ir.errors import VerificationError
from axfuse.ir.graph import Builder, Graph, Node, Value
from axfuse.ir.interpreter import evaluate
from axfuse.ir.operator import Operator
from axfuse.ir.types import TensorType
from axfuse.ir.verifier import verify

__all__ = [
    "Builder",
    "Graph",
    "Node",
    "Operator",
    "TensorType",
    "Value",
    "VerificationError",
    "evaluate",
    "verify",
]
