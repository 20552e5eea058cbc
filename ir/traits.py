"""What operators declare about themselves, so that passes need no lists of classes."""

from enum import Flag, auto


class Trait(Flag):
    NONE = 0
    POINTWISE = auto()
    """Each result element depends only on the input elements at its position."""
    MOVES_DATA = auto()
    """It rearranges elements of any dtype, in a way that does not depend on their values."""
    SELECTS = auto()
    """Each result element is an element of an input."""
    AVERAGES = auto()
    """Each result element is a weighted mean of the input elements of its channel."""
    REDUCES = auto()
    """It combines the elements along an axis, or in a window, and treats every channel alike."""
    HAS_WEIGHTS = auto()
    """It multiplies by trained weights: a convolution or a matrix product."""
    MONOTONIC = auto()
    """It is monotonic in each input on either side of 0."""
    COMMUTES = auto()
    """The order of its inputs makes no difference."""
    STRETCHES = auto()
    """Its result may span far more magnitudes than its input, as an exponential's does."""
    NORMALIZES = auto()
    """Its result does not depend on its input's scale."""
    SQUASHES = auto()
    """It maps logits into a small fixed range, as a sigmoid does."""
