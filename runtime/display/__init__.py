"""Shows frames with their results: in windows, in a terminal, or nowhere."""

from axfuse.runtime.display.app import App, create_display
from axfuse.runtime.display.window import Window, format_objects

__all__ = ["App", "Window", "create_display", "format_objects"]
