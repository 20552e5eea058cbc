"""The runtime libraries, driven from C hosts that open them with dlopen."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from axfuse.cli.main import application, main
from axfuse.ir.errors import FormatError
from axfuse.oaax.libraries import SOURCES, build_libraries, compile_c
from axfuse.oaax.served import ServedModel
from axfuse.runtime import op
from support.compiling import built as compiled

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)
STRICT = ["-Wall", "-Wextra", "-Werror"]
SANITIZED = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
PICK = """pick (float[3] x, int64[1] index) => (float[1] picked, int64[1, n] places) {
    picked = Gather(x, index)
    places = NonZero(x)
}"""


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}')


def ids(letter, *numbers):
    return {f"{letter}-{number:02}" for number in numbers}


GROUPS = {
    "life_cycle": ids("S", *range(3, 10)) | ids("L", 1, 2, 3, 5, 6, 7, 9, 10, 12, 15, 16, 17),
    "loading": ids("L", 11, 13, 14) | ids("M", 1, 2, 3, 4),
    "stalling": {"load-timeout", "no-worker-left"},
    "serving": ids("L", 4, 8) | ids("M", *range(5, 31), 32, 33, 34, 36),
    "rounds": ids("M", 31, 35),
    "failures": {"dynamic-output", "empty-output", "failed-request", "killed-worker"},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, demo_axm):
    folder, model = tmp_path_factory.mktemp("oaax"), op.load(demo_axm)
    shutil.copy(demo_axm, folder / "model.oaax")
    (folder / "corrupt.oaax").write_bytes(demo_axm.read_bytes()[:999])
    (folder / "stalls").write_text("#!/bin/sh\nexec sleep 600\n")
    (folder / "stalls").chmod(0o755)
    op.seq(model).save_axe(folder / "package.axe")
    for seed in range(2):
        x = np.random.default_rng(seed).random(model.signature.types[0].dims, np.float32)
        x.tofile(folder / f"input{seed}")
        model(x).tofile(folder / f"output{seed}")
    onnx.save(parsed(PICK), folder / "pick.onnx")
    arguments = ["oaax", "convert", str(folder / "pick.onnx"), str(folder / "pick")]
    application("oaax")(arguments, standalone_mode=False)
    return folder


@pytest.fixture(scope="module")
def ports(demo_axm):
    info = ServedModel(demo_axm, trust=False).info()
    return {"INPUT": info["inputs"][0], "OUTPUT": info["outputs"][0]}


def build_hosts(target, ports, flags):
    defines = [f'-D{side}="{x["name"]}"' for side, x in ports.items()]
    defines += [f"-D{side}_SHAPE={str(x['shape'])[1:-1]}" for side, x in ports.items()]
    for library in build_libraries(target, flags):
        source = Path(__file__).with_name(f"checks_{library.parent.name}.c")
        compile_c(source, "-O0", "-o", library.with_name("checks"), *flags, *defines, "-ldl")
    return target


@pytest.fixture(scope="module")
def plain(folder, ports):
    return build_hosts(folder / "plain (é, too)", ports, STRICT)


@pytest.fixture(scope="module")
def sanitized(folder, ports):
    try:
        (folder / "empty.c").write_text("int main(void) {}")
        compile_c(folder / "empty.c", "-o", folder / "empty", *SANITIZED)
        subprocess.run([folder / "empty"], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs a C compiler with AddressSanitizer")
    return build_hosts(folder / "sanitized", ports, SANITIZED)


def command(built, group):
    return [built / "checks", built / "libRuntimeLibrary.so", group]


def passed(folder, built, group):
    done = subprocess.run(
        command(built, group), cwd=folder, capture_output=True, text=True, timeout=300
    )
    lines = [line.split(" ", 2) for line in done.stdout.splitlines()]
    assert not {" ".join(line) for line in lines if line[0] == "FAIL"}, done.stderr
    assert done.returncode == 0, done.stderr
    assert all(json.loads(text)["models"] for kind, _, text in lines if kind == "info")
    return {name for _, names, _ in lines for name in names.split(",")}


# Resident memory means nothing under the sanitizer, so the groups that measure it run plain too.
@pytest.mark.parametrize(
    ("build", "group"),
    [("sanitized", x) for x in GROUPS]
    + [("plain", x) for x in ("life_cycle", "serving", "rounds")],
)
def test_version_2(request, folder, build, group):
    assert passed(folder, request.getfixturevalue(build) / "v2", group) >= GROUPS[group]


def test_version_1(folder, sanitized):
    assert {"order", "again"} <= passed(folder, sanitized / "v1", "all")


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_only_the_nine_functions_are_exported(plain, version):
    """S-01 and S-02."""
    listing = ["nm", "-D", "--defined-only", plain / version / "libRuntimeLibrary.so"]
    names = subprocess.check_output(listing, text=True).split()[2::3]
    header = (SOURCES / "include" / f"oaax_{version}.h").read_text()
    assert len(names) == 9 and all(f"{name}(" in header for name in names)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_killed_host_leaves_no_worker(folder, plain):
    arguments = command(plain / "v2", "lingering")
    with subprocess.Popen(arguments, cwd=folder, stdout=subprocess.PIPE) as host:
        try:
            worker = psutil.Process(json.loads(host.stdout.readline())["extra"]["worker_pid"])
        finally:
            host.kill()
    deadline = time.monotonic() + 10
    while is_alive(worker) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not is_alive(worker)


def test_the_command_builds_example_hosts_that_run(tmp_path, demo_axm, ports, capsys, monkeypatch):
    python = tmp_path / 'a "python\\ ??/é'
    python.parent.mkdir()
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", os.fspath(python))
        application("oaax")(["oaax", "build", str(tmp_path)], standalone_mode=False)
    libraries = [tmp_path / version / "libRuntimeLibrary.so" for version in ("v1", "v2")]
    assert capsys.readouterr().out.splitlines() == list(map(str, libraries))
    given, result = ([x["name"], *map(str, x["shape"])] for x in ports.values())
    for library in libraries:
        compile_c(library.with_name("host.c"), "-o", tmp_path / "host", *STRICT, "-ldl")
        printed = subprocess.check_output([tmp_path / "host", library, demo_axm, *given], text=True)
        assert printed.splitlines() == [f"request {i}: {' '.join(result)}" for i in range(3)]


def test_building_again_keeps_an_edited_host(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "true")
    host = build_libraries(tmp_path)[0].with_name("host.c")
    host.write_text("mine")
    build_libraries(tmp_path)
    assert host.read_text() == "mine"


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    with pytest.raises(SystemExit, match="install gcc or clang"):
        main(["oaax", "build", str(tmp_path)])


def test_a_package_with_other_steps_is_refused(tmp_path, demo_axm):
    package = op.seq(op.to_tensor(), op.load(demo_axm)).save_axe(tmp_path / "more.axe")
    with pytest.raises(FormatError, match="its one step is a compiled model"):
        ServedModel(package, trust=False)


def test_a_model_with_strings_is_refused(tmp_path):
    model = parsed("text (float[2] x) => (string[2] words) { words = Cast<to = 8>(x) }")
    package = op.seq(compiled(model, [np.ones(2, np.float32)])).save_axe(tmp_path / "text.axe")
    with pytest.raises(FormatError, match="'words' is not a tensor of plain numbers"):
        ServedModel(package, trust=False)
