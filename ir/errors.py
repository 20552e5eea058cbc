"""The errors that axfuse raises on purpose. Each message names a cause and a remedy."""


class CompileError(ValueError):
    """A model, its calibration data or the compiler's settings cannot give a compiled model."""


class FormatError(ValueError):
    """A file is damaged, or is not in a format that axfuse reads."""


class VerificationError(ValueError):
    """A graph breaks a rule of the IR, or a pass has misbehaved."""
