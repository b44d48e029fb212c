"""The files and names that the architecture page cites exist."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import cloudsync

ROOT = Path(__file__).parents[1]
SOURCE = Path(cloudsync.__file__).parent
ADAPTERS = [SOURCE / cloud for cloud in ("azure", "vsphere", "opennebula")]
TOUR = (ROOT / "docs/architecture.md").read_text().partition("## What is public")[0]
CITED = set(re.findall(r"`([\w./-]+)`", re.sub(r"(?s)```.*?```", "", TOUR))) - {"None"}
PATHS = {each for each in CITED if "/" in each or each.endswith((".py", ".toml"))}


def members(node):
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield child.name, child
        elif isinstance(child, ast.Assign | ast.AnnAssign):
            yield ast.unparse(getattr(child, "target", None) or child.targets[0]), child


def test_each_file_exists_and_a_bare_name_is_in_every_adapter():
    def exists(path):
        in_each = all((adapter / path).exists() for adapter in ADAPTERS)
        return in_each or (SOURCE / path).exists() or (ROOT / path).exists()

    assert len(PATHS) > 20
    assert [path for path in PATHS if not exists(path)] == []


def test_each_name_is_defined():
    defined = defaultdict(set)
    for pattern in ("[!tvo]*/**/*.py", "testing/*.py"):
        for file in SOURCE.glob(pattern):
            for name, node in members(ast.parse(file.read_bytes())):
                defined[name] |= dict(members(node)).keys() if hasattr(node, "bases") else set()

    def is_defined(cited):
        name, _, member = cited.partition(".")
        return name in defined and (not member or member in defined[name])

    assert len(CITED - PATHS) > 20
    assert [name for name in CITED - PATHS if not is_defined(name)] == []
