"""The reference's tables of fields follow the kinds' declarations."""

import runpy
from typing import Annotated

import pytest

from cloudsync import azure, opennebula, vsphere
from cloudsync.specs.base import Part
from cloudsync.specs.kinds import TABLE, At
from tests.manual.samples import ROOT

TOOL = runpy.run_path(str(ROOT / "docs/tools/field_tables.py"))
CLOUDS = (azure, opennebula, vsphere)
KINDS = [k for k in TABLE.values() if any(k.spec in vars(cloud).values() for cloud in CLOUDS)]


def rows(part, meaning="Text."):
    """The default and the cost of each field."""
    table = TOOL["table"](part, lambda name: "int", dict.fromkeys(part.model_fields, meaning))
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
    return {row[0].strip("`"): tuple(row[3:]) for row in cells}


class Volume(Part):
    name: str
    zone: Annotated[int | None, At(immutable=True, required=True)] = None
    size: Annotated[int | None, At(immutable=lambda old, new: new < old, default=8)] = None
    image: Annotated[str | None, At(create_only=True)] = None
    wait: Annotated[bool, At(per_call=True)] = True
    note: Annotated[str | None, At()] = None
    undeclared: int | None = None


def test_each_declaration_shows():
    assert rows(Volume) == {
        "name": ("Required", "Identity"),
        "zone": ("Needed to create", "Replacement (immutable)"),
        "size": ("`8` if new", "Replacement for some values"),
        "image": ("", "Replacement (create-only)"),
        "wait": ("`True`", "Steers the call"),
        "note": ("", "In place"),
        "undeclared": ("", ""),
    }


def test_a_field_that_speaks_of_a_restart_is_not_summed_up_as_in_place():
    assert rows(Volume, "A change needs\na restart.")["note"] == ("", "See its meaning")


@pytest.mark.parametrize("cloud", CLOUDS, ids=lambda cloud: cloud.__name__)
def test_the_table_agrees_with_the_comparison_that_plans_use(cloud):
    kinds = [kind for kind in KINDS if kind.spec in vars(cloud).values()]
    assert kinds
    for kind in kinds:
        for name, (_, cost) in rows(kind.spec).items():
            at = kind.fields.get(name)
            if cost in ("In place", "Replacement (immutable)"):
                needs = None if cost == "In place" else "replacement"
                plain = At(immutable=at.immutable, create_only=at.create_only)
                assert plain.change(name, "old", "new").needs == needs, (kind.spec, name)


def test_the_filters_of_list_are_named():
    assert "`vm` (required)" in TOOL["listing"](vsphere.Snapshot)
    assert TOOL["listing"](vsphere.Disk) == ""
