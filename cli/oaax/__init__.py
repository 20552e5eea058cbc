"""`axfuse oaax`: the toolchain and the runtime libraries of the OAAX standard."""

import typer

app = typer.Typer(
    help="Convert models and build libraries for OAAX applications.", no_args_is_help=True
)
