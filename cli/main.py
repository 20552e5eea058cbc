"""The entry point, which turns bad input into one line and a non-zero exit."""

import sys
from collections.abc import Sequence

import typer

from axfuse.cli import oaax
from axfuse.cli.compile import compile_model
from axfuse.cli.demo.command import demo
from axfuse.cli.devices import list_devices
from axfuse.cli.run import run_model

app = typer.Typer(
    help="Compile models for an int8 edge accelerator, and run them on its emulator.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("compile")(compile_model)
app.command("run")(run_model)
app.command("devices")(list_devices)
app.command("demo")(demo)
app.add_typer(oaax.app, name="oaax")


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="axfuse")
    except (ValueError, OSError) as error:
        sys.exit(f"axfuse: error: {' '.join(str(error).split())}")


def oaax_convert() -> None:
    """The two-argument entry point that OAAX asks of a toolchain."""
    main(["oaax", "convert", *sys.argv[1:]])
