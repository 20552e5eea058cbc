"""Compiles the two runtime libraries."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

SOURCES = Path(__file__).parent
_CORE = ("error", "exchange", "process", "protocol", "settings", "tensors", "v2")


def build_libraries(folder: Path, flags: Sequence[str] = ()) -> list[Path]:
    """v1/ and v2/, each with its library, its header and an example host."""
    if sys.platform != "linux":
        raise OSError("the OAAX runtime libraries build on Linux only")
    return [_build(folder.absolute() / version, flags) for version in ("v1", "v2")]


def compile_c(*arguments: str | Path) -> None:
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not shutil.which(compiler[0]):
        raise FileNotFoundError(
            f"the C compiler {compiler[0]!r} was not found; install gcc or clang, or set CC to one"
        )
    common = ["-std=gnu11", "-O2", "-pthread", "-D_GNU_SOURCE", f"-I{SOURCES / 'include'}"]
    done = subprocess.run([*compiler, *common, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{compiler[0]} failed: {done.stderr}")


def _build(folder: Path, flags: Sequence[str]) -> Path:
    version, library = folder.name, folder / "libRuntimeLibrary.so"
    folder.mkdir(parents=True, exist_ok=True)
    release = re.findall(r"\d+", metadata.version("axfuse"))[:3]  # The interface asks for SemVer.
    compile_c(
        *("-shared", "-fPIC", "-o", str(library), *flags),
        *("-Xlinker", f"--version-script={SOURCES / 'src' / version}.map"),
        f"-DAXFUSE_PYTHON={_c_string(sys.executable)}",
        f"-DAXFUSE_VERSION={_c_string('.'.join(release))}",
        *(SOURCES / "src" / f"{name}.c" for name in sorted({*_CORE, version})),
    )
    shutil.copyfile(SOURCES / "include" / f"oaax_{version}.h", folder / f"oaax_{version}.h")
    if not (host := folder / "host.c").exists():  # It may have become the user's own program.
        shutil.copyfile(SOURCES / "examples" / f"host_{version}.c", host)
    return library


def _c_string(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'
