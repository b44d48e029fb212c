"""A delete without `cascade` never takes along a VM that joined after its look."""

import asyncio
from dataclasses import replace

import pytest

from cloudsync import NotFound
from cloudsync.locks.table import LockTable
from cloudsync.vsphere import Tag, TagCategory
from tests.support import after
from tests.vsphere.support import named


@pytest.mark.parametrize("field", ["tags", "cluster_module"])
async def test_no_vm_is_told_that_it_joined_what_is_being_deleted(
    vcenter, vsphere, monkeypatch, field
):
    vcenter.add_vm("web")
    await vsphere.ensure(TagCategory(name="env"))
    tag = await vsphere.ensure(Tag(category="env", name="prod"))
    module = await vsphere.create_cluster_module()
    holder, value = (tag, [tag]) if field == "tags" else (module, module)
    decode = vcenter._rest.decode

    def slow_to_delete(incoming):
        call = decode(incoming)
        slow = incoming.method == "DELETE" and not incoming.path.endswith("/session")
        return replace(call, run=lambda: after(5, call.run())) if slow else call

    monkeypatch.setattr(vcenter._rest, "decode", slow_to_delete)
    deleted, joined = await asyncio.gather(
        vsphere.delete(holder),
        after(1, vsphere.ensure(named(**{field: value}))),
        return_exceptions=True,
    )
    assert (deleted, type(joined)) == (True, NotFound)
    joins = [each for each in vcenter.writes if each.operation.endswith(("=attach", "=add"))]
    assert 200 not in [each.status for each in joins]


async def test_the_stored_names_of_these_locks(vsphere, monkeypatch):
    await vsphere.ensure(TagCategory(name="env"))
    tag = await vsphere.ensure(Tag(category="env", name="Prod"))
    module = await vsphere.create_cluster_module()
    keys, request = set(), LockTable.request

    def record(table, claim, wants):
        request(table, claim, wants)
        keys.update(key.stored_name.partition("/")[2] for key, _ in claim.wants)

    monkeypatch.setattr(LockTable, "request", record)
    await asyncio.gather(vsphere.delete(tag), vsphere.delete(module))
    assert keys == {"tag/prod", "tag/prod#members", f"{module.id}#members"}
