"""From a PyTorch module to one ONNX file, by either of torch's exporters."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch import nn

DATA = Path(os.environ.get("AXFUSE_TEST_DATA", Path(__file__).parents[3] / "shared"))

Writer = Callable[[Path], object]


class Outputs(nn.Module):
    """Gives the named entries of a module's result, which is a mapping, as a tuple."""

    def __init__(self, module: nn.Module, *names: str) -> None:
        super().__init__()
        self.module, self.names = module, names

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.module(*inputs)
        return tuple(result[name] for name in self.names)


def export(
    module: nn.Module,
    inputs: Mapping[str, torch.Tensor],
    path: Path,
    *,
    outputs: Sequence[str] | None = None,
    legacy_opset: int | None = None,
) -> None:
    """The default exporter, or with `legacy_opset` the older one, which traces."""
    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamo=legacy_opset is None,
            opset_version=legacy_opset,
            external_data=False,
            verbose=False,
        )
