import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = ("ir", "passes", "runtime", "compiler", "oaax", "cli")


def test_the_package_list_matches_the_tree():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    sources = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py"))
    found = {".".join(("axfuse", *path.parent.relative_to(ROOT).parts)) for path in sources}
    assert sorted(listed) == sorted(found)
