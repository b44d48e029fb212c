"""What the import rules in pyproject.toml cannot see: cycles, private attributes and homes."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

import cloudsync
from tests.packaging.public_api import public_modules

SOURCE = Path(cloudsync.__file__).parent
TOY = Path(__file__).parent / "fourth_cloud/toy"
CLOUDS = [SOURCE / "azure", SOURCE / "vsphere", SOURCE / "opennebula", TOY]


def modules_in(folder):
    for file in sorted(folder.rglob("*.py")):
        parts = file.relative_to(SOURCE.parent).with_suffix("").parts
        yield ".".join(parts).removesuffix(".__init__"), ast.parse(file.read_bytes())


@pytest.fixture(scope="module")
def modules():
    return dict(modules_in(SOURCE))


def imports_at_run_time(node):
    if isinstance(node, ast.ImportFrom):
        yield from ((node.module, each.name) for each in node.names)
    elif isinstance(node, ast.Import):
        yield from ((each.name, "") for each in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_at_run_time(child)


def test_no_modules_import_each_other(modules):
    needs = {
        name: {
            f"{home}.{each}" if f"{home}.{each}" in modules else home
            for home, each in imports_at_run_time(tree)
        }
        for name, tree in modules.items()
    }
    graphlib.TopologicalSorter(needs).prepare()


@pytest.mark.parametrize("cloud", CLOUDS, ids=lambda path: path.name)
def test_a_cloud_imports_only_the_adapter_surface(cloud):
    own = ".".join(cloud.relative_to(SOURCE.parent).parts)
    trees = [tree for _, tree in modules_in(cloud)]
    homes = {n.module for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)}
    ours = {home for home in homes if home.split(".")[0] == "cloudsync"}
    assert [home for home in ours if not home.startswith((own, "cloudsync.adapter"))] == []


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def trespasses(modules):
    """Uses of a private name that another package defines, and the user's own package does not.

    A class may use what it inherits, through `self`, `cls` or `super()`.
    """
    homes, uses = defaultdict(set), []
    for module, tree in modules.items():
        package = ".".join(module.split(".")[:2])
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                homes[node.name].add(package)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                homes[node.id].add(package)
            elif isinstance(node, ast.ImportFrom) and not f"{node.module}.".startswith(package):
                uses += [(module, package, each.name, node.lineno) for each in node.names]
            elif isinstance(node, ast.Attribute) and is_private(node.attr):
                if ast.unparse(node.value) not in ("self", "cls", "super()"):
                    uses.append((module, package, node.attr, node.lineno))
                elif isinstance(node.ctx, ast.Store):
                    homes[node.attr].add(package)
    return [
        f"{module}:{line} {name}"
        for module, package, name, line in uses
        if is_private(name) and homes[name] and package not in homes[name]
    ]


def test_no_package_touches_anothers_private_attributes(modules):
    assert trespasses(modules) == []


def test_that_search_can_fail():
    sources = {"x.a.m": "class A:\n    _own = 1", "x.b.m": "A()._own", "x.a.n": "A()._own"}
    assert trespasses({name: ast.parse(text) for name, text in sources.items()}) == ["x.b.m:1 _own"]


@pytest.mark.parametrize("module", public_modules(), ids=lambda module: module.__name__)
def test_a_public_name_reports_its_public_package(module):
    exported = {name: getattr(module, name) for name in module.__all__}
    homes = {n: each.__module__ for n, each in exported.items() if hasattr(each, "__qualname__")}
    assert {name: home for name, home in homes.items() if home != module.__name__} == {}
