"""The postamble of a classifier."""

from axfuse.ir.parameters import Count
from axfuse.ir.types import Array
from axfuse.runtime.postamble.built_in import BuiltInKernel, softmax


class ClassificationPostamble(BuiltInKernel):
    """From one vector of logits for each image to probabilities, batch x classes."""

    num_classes: Count

    def __post_init__(self) -> None:
        if [info.unpadded_shape[1:] for info in self.output_infos] != [(1, 1, self.num_classes)]:
            raise self.shape_error(f"one vector of num_classes={self.num_classes} logits")
        super().__post_init__()

    def __call__(self, *buffers: Array) -> Array:
        (logits,) = self.dequantized(buffers)
        return softmax(logits.reshape(-1, self.num_classes), axis=1)
