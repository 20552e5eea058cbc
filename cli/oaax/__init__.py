"""`axfuse oaax`: the toolchain and the runtime libraries of the OAAX standard."""

import typer

from axfuse.cli.oaax.build import build_runtime
from axfuse.cli.oaax.convert import convert

app = typer.Typer(
    help="Convert models and build libraries for OAAX applications.", no_args_is_help=True
)
app.command("convert")(convert)
app.command("build")(build_runtime)
