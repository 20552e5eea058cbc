"""Runs the passes of one compile, and keeps what they have to tell."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from axfuse.ir.errors import CompileError, VerificationError
from axfuse.ir.graph import Graph
from axfuse.passes.manager import Pass, run_passes
from axfuse.passes.rewrite import Event
from axfuse.runtime.formats.archive import write_file


class PassError(CompileError, VerificationError):
    """A pass of the user's has misbehaved during a compile."""


@dataclass(eq=False)
class PassRunner:
    dump_folder: Path | None = None
    log: list[Event] = field(default_factory=list)
    dumped: int = 0

    def run(self, graph: Graph, passes: Iterable[Pass], *, logged: bool = False) -> Graph:
        try:
            return run_passes(graph, passes, self.log if logged else None, self.dump)
        except VerificationError as error:
            raise PassError(str(error)) from error

    def dump(self, name: str, graph: Graph) -> None:
        if not (folder := self.dump_folder):
            return
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not self.dumped:  # An earlier compile's files would mix with these.
                for stale in folder.glob("[0-9][0-9]-*.ir.txt"):
                    stale.unlink()
            stem = re.sub(r"[^\w+]", "", name)[:80]
            write_file(folder / f"{self.dumped:02}-{stem}.ir.txt", f"{graph}\n".encode())
        except OSError as error:
            raise CompileError(f"dump_ir: cannot write to {folder}: {error.strerror}") from error
        self.dumped += 1
