"""Programs written against a release keep working, and the files that it wrote still open.

Each folder of `releases` in the test data records one release.
"""

import ast
import importlib
import inspect
import json
import subprocess
import sys
from enum import EnumType
from inspect import Parameter
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import typer.main

from axfuse.cli.main import application
from axfuse.runtime import op

EXAMPLES = Path(__file__).parent.parent / "examples"
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
BY_KEYWORD = (Parameter.KEYWORD_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


@pytest.fixture(scope="module")
def releases(shared):
    found = [path.parent for path in sorted(shared.absolute().glob("releases/*/surface.json"))]
    if not found:
        pytest.skip("needs the records of releases, in the folder `releases` of AXFUSE_TEST_DATA")
    return found


def command_faults(command, flags):
    words = command.split()[1:]
    found = typer.main.get_command(application(words[0]))
    for word in words:
        found = found.commands[word]
    options = {"--help", *(flag for parameter in found.params for flag in parameter.opts)}
    return [f"lost {flag}" for flag in flags if flag.removesuffix("=") not in options]


def name_faults(name, recorded):
    """A recorded parameter that ends in `=` was keyword-only."""
    found = resolve_name(f"axfuse.{name}")
    if not recorded or isinstance(found, EnumType):  # Python decides an enum's signature.
        return []
    parameters = inspect.signature(found).parameters.values()
    positional = [x.name for x in parameters if x.kind in POSITIONAL]
    keywords = [f"{x.name}=" for x in parameters if x.kind in BY_KEYWORD]
    ordered = [x for x in recorded if not x.endswith("=")]
    faults = [f"lost {x}" for x in recorded if x.endswith("=") and x not in keywords]
    if positional[: len(ordered)] != ordered:
        faults.append(f"takes {positional}, not {ordered}")
    required = [x.name for x in parameters if x.default is x.empty and x.kind in BY_KEYWORD]
    return faults + [f"now needs {x}" for x in required if not {x, f"{x}="} & set(recorded)]


def faults(name, recorded):
    try:
        return (command_faults if " " in name else name_faults)(name, recorded)
    except (AttributeError, ImportError, KeyError):
        return ["is gone"]


def test_every_name_parameter_and_flag_still_exists(releases):
    for release in releases:
        surface = json.loads((release / "surface.json").read_text("utf-8"))
        assert [f"{x} {fault}" for x in surface for fault in faults(x, surface[x])] == []


@pytest.mark.parametrize(
    ("name", "recorded"),
    [
        ("runtime.op.no_such_operator", []),
        ("compiler.check", ["config", "model"]),
        ("compiler.check", ["model", "config", "verbose="]),
        ("compiler.build", ["model", "output", "calibration"]),
        ("compiler.build", ["model"]),
        ("axfuse oaax publish", []),
        ("axfuse devices", ["--all="]),
    ],
)
def test_a_break_would_be_found(name, recorded):
    assert faults(name, recorded)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("axfuse.ir.tensor.spatial", "Conv"),
        ("axfuse.ir.vision.drawing", "draw_results"),
        ("axfuse.cli.demo.command", "MODEL"),
        ("axfuse.cli.demo.scenes", "draw_scene"),
    ],
)
def test_a_documented_private_path_gives_the_same_module_as_the_present_one(module, name):
    found = importlib.import_module(module)
    assert hasattr(found, name)
    assert found is importlib.import_module(found.__name__)


def meaning_of(script):
    """The objects that a script imports, and the rest of its code."""
    imported, rest = {}, []
    for statement in ast.parse(script.read_bytes()).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            exec(ast.unparse(statement), imported)
        else:
            rest.append(ast.dump(statement))
    return imported, rest


def test_the_examples_run_unchanged(releases, tmp_path_factory):
    for release in releases:
        scripts = sorted(release.glob("examples/*.py"))
        assert scripts
        for script in scripts:
            current = EXAMPLES / script.name
            if current.exists() and meaning_of(current) == meaning_of(script):
                continue  # test_examples.py runs this very program.
            command, folder = [sys.executable, script], tmp_path_factory.mktemp(script.stem)
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert result.returncode == 0, f"{script}: {result.stderr}"
            assert result.stdout


def test_the_files_give_the_recorded_answers(releases, shared):
    photo = sorted((shared / "images/coco/val").iterdir())[3]
    letterboxed = op.seq(op.letterbox(416, 416), op.to_image_tensor(), op.to_dtype())(photo)
    noise = np.random.default_rng(9).uniform(-1, 1, (1, 3, 48, 192)).astype(np.float32)
    for release in releases:
        answers, detector = np.load(release / "answers.npz"), op.load(release / "yolox.axe")
        for key, result in [
            ("rows", detector(photo)),
            ("rows", detector.optimized()(photo)),
            ("raw", op.load(release / "yolox.axm")(letterboxed)[:, ::50]),
            ("direction", op.load(release / "direction.axm")(noise)),
        ]:
            # The host's float functions differ in their last bits between CPUs.
            np.testing.assert_allclose(result, answers[key], 1e-5, 1e-6, err_msg=key, strict=True)
