"""The entry point, which turns every failure into one line and a non-zero exit."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Annotated, Any

import typer

from axfuse.cli.terminal import one_line

# Only the command that runs is imported, so the list of them appears at once.
_COMMANDS = {
    "compile": ("compile:compile_model", "Compile a model to an .axm, or a packaged .axe."),
    "check": ("check:check_model", "Say what would run on the device, what not, and why."),
    "estimate": ("estimate:estimate_model", "Estimate frames a second on the chip."),
    "inspect": ("inspect:inspect_file", "Show what an .axm or .axe holds."),
    "run": ("run:run_model", "Run a file on photos, videos or .npy arrays."),
    "eval": ("eval:evaluate_file", "Measure accuracy, or agreement with the float model."),
    "bench": ("bench:bench_file", "Time each step, unfused and fused."),
    "devices": ("devices:list_devices", "List each back end's boards."),
    "demo": ("demo.command:demo", "Compile and run a small bundled detector."),
    "oaax": ("oaax:app", "Convert models and build libraries for OAAX."),
}
_TRACEBACK = "--traceback"
# OpenCV logs on its own what it also reports to us.
_QUIET_OPENCV = {"OPENCV_LOG_LEVEL": "OFF", "OPENCV_FFMPEG_LOGLEVEL": "-8"}


def main(arguments: Sequence[str] | None = None) -> None:
    given = list(sys.argv[1:] if arguments is None else arguments)
    words = [word for word in given if word != _TRACEBACK]  # It may stand anywhere.
    for variable, quiet in _QUIET_OPENCV.items():
        os.environ.setdefault(variable, quiet)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app = application(words[0] if words else "")
            status = app(words or ["--help"], prog_name="axfuse", standalone_mode=False)
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes on exit.
        status = 1
    except KeyboardInterrupt:
        status = 130
    except Exception as error:
        if _TRACEBACK in given:
            raise
        status = _exit_status(error)
    sys.exit(status or 0)


def oaax_convert() -> None:
    """The two-argument entry point that OAAX asks of a toolchain."""
    main(["oaax", "convert", *sys.argv[1:]])


def application(chosen: str) -> typer.Typer:
    """Every command is listed, and the chosen one can run."""
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_shared_options)
    for name, (place, summary) in _COMMANDS.items():
        command = resolve_name(f"axfuse.cli.{place}") if name == chosen else lambda: None
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, short_help=summary)(command)
    return app


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version  # It would slow every other start.

        print(f"axfuse {version('axfuse')}")
        raise typer.Exit


def _shared_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
    traceback: Annotated[
        bool, typer.Option(_TRACEBACK, help="Show the traceback of an error.")
    ] = False,
) -> None:
    """Compile models for an integer edge accelerator, and run them on its emulator.

    \b
    axfuse compile yolov8n.onnx --images photos -o yolov8n.axe
    axfuse run yolov8n.axe street.jpg --save results
    """


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"axfuse: warning: {one_line(message)}", file=sys.stderr)


def _exit_status(error: Exception) -> int | str:
    """Python prints a status that is text on standard error, and exits with 1."""
    if hasattr(error, "format_message"):  # The parser's classes move between Typer's releases.
        message = error.format_message()
        if not message.startswith("Usage:"):
            message = f"axfuse: error: {one_line(message).rstrip('.')} (see --help)"
        print(message, file=sys.stderr)
        return 2
    notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
    if isinstance(error, OSError) and error.filename:
        return f"axfuse: error: {one_line(f'{error.filename}: {error.strerror}{notes}')}"
    if isinstance(error, ValueError | OSError | ImportError):
        return f"axfuse: error: {one_line(f'{error}{notes}')}"
    cause = one_line(f"{type(error).__name__}: {error}{notes}")
    return f"axfuse: error: {cause}; add {_TRACEBACK} to see where"
