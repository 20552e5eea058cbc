"""`axfuse oaax build`."""

from pathlib import Path
from typing import Annotated

import typer

from axfuse.oaax.libraries import build_libraries


def build_runtime(
    output_dir: Annotated[Path, typer.Argument(help="The folder for v1/ and v2/.")],
) -> None:
    """Compile the runtime library for both versions of the interface. Needs a C compiler."""
    for library in build_libraries(output_dir):
        print(library)
