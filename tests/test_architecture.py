import re
import tomllib
from pathlib import Path

import grimp
import networkx as nx

ROOT = Path(__file__).parent.parent
FOLDERS = ("ir", "passes", "runtime", "compiler", "oaax", "cli")
SOURCES = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]


def test_the_package_list_matches_the_tree():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(("axfuse", *path.parent.relative_to(ROOT).parts)) for path in SOURCES}
    assert sorted(listed) == sorted(found)


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those for type checkers only, count too."""
    found = grimp.build_graph(*(f"axfuse.{folder}" for folder in FOLDERS), cache_dir=None)
    assert len(found.modules) >= len(SOURCES)
    imports = nx.DiGraph({x: found.find_modules_directly_imported_by(x) for x in found.modules})
    assert [sorted(x) for x in nx.strongly_connected_components(imports) if len(x) > 1] == []


def test_run_time_state_hides_in_two_context_variables_at_most():
    made = [x for path in SOURCES for x in re.findall(r"ContextVar\(.*", path.read_text("utf-8"))]
    assert 0 < len(made) <= 2, made


def test_built_in_simplifications_use_only_public_operators():
    rules = [*(ROOT / "passes/simplify").glob("*.py"), *(ROOT / "passes/legalize").glob("*.py")]
    assert [path.name for path in rules if "dialects" in path.read_text("utf-8")] == []
