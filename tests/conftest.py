import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import onnxruntime themselves.

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever of our modules happen to be imported, so one test
# would change another's examples. It has no setting against that, and older releases don't.
with suppress(ImportError):
    from hypothesis.internal.conjecture.providers import _local_constants

    pytest.MonkeyPatch().setattr(
        "hypothesis.internal.conjecture.providers._get_local_constants", lambda: _local_constants
    )


@pytest.fixture(scope="session", autouse=True)
def _private_code_cache(tmp_path_factory):
    """Empty at the start of each run, and shared by its worker processes."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AXFUSE_CACHE_DIR", str(folder / "code"))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real models and photos, which cannot ship with the project."""
    folder = Path(os.environ.get("AXFUSE_TEST_DATA", ROOT.parent / "shared"))
    if not (folder / "models").is_dir():
        pytest.skip("needs real models and photos: set AXFUSE_TEST_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def demo_axm(tmp_path_factory):
    """The bundled detector, compiled once."""
    from axfuse.cli.demo.command import compile_demo

    return compile_demo(tmp_path_factory.mktemp("demo") / "shapes.axm")
