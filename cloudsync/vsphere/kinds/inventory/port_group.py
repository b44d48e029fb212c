"""Port groups of distributed switches."""

import copy
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field, Strict
from pyVmomi import vim

from cloudsync.adapter.engine import Operation, Options, Step
from cloudsync.adapter.errors import InvalidSpec, NotFound, OperationFailed, in_use
from cloudsync.adapter.specs import (
    Change,
    Name,
    NameFilter,
    Page,
    bears_exactly,
    reference,
    with_raw,
)
from cloudsync.adapter.wire import listing
from cloudsync.vsphere import marks
from cloudsync.vsphere.kinds.base import Unmarked, VSphereResult, XmlText, differing
from cloudsync.vsphere.kinds.entity import Entity, EntityResource, EntitySpec, entity_shape
from cloudsync.vsphere.kinds.listing import matching, page_of
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire import tasks
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.inventory import Near, escape, unescape

SWITCH = "config.distributedVirtualSwitch"
DESCRIPTION = "config.description"

_Group = vim.dvs.DistributedVirtualPortgroup
_Vmware = vim.dvs.VmwareDistributedVirtualSwitch
_FIELDS = ("vlan", "ports", "description")
# Sent back as they were read, with the version that guards them.
_KEPT = (
    "configVersion",
    "name",
    "type",
    "numPorts",
    "autoExpand",
    "description",
    "policy",
    "portNameFormat",
    "defaultPortConfig",
)


class DistributedPortGroupResult(VSphereResult):
    """A port group. Its `id` is the managed object's, such as `dvportgroup-12`."""

    switch: str | None
    """The switch's id."""
    vlan: int | None
    """0 is untagged. `None` stands for a trunk or a private VLAN."""
    ports: int
    """How many ports it has now."""
    description: str
    """Without a stack's mark."""


class _Filters(NameFilter):
    switch: Name | None = None


class DistributedPortGroup(EntitySpec):
    """A port group on a distributed switch. A new one has static binding, and grows as needed."""

    _noun = "port group"
    _result = DistributedPortGroupResult
    _filters = _Filters
    _type = _Group
    _shape = entity_shape(_Group, "vm", *(f"config.{path}" for path in _KEPT), parent=SWITCH)
    _scope = ("switch",)

    switch: Name | None = None
    """With `name`, its identity. The only distributed switch by default."""
    vlan: Annotated[int, Strict(), Field(ge=0, le=4094)] | None = None
    """The VLAN id, up to 4094. 0 is untagged."""
    ports: Annotated[int, Strict(), Field(ge=0, le=60000)] | None = None
    """In a group that grows by itself, the least that it is to have."""
    description: Annotated[XmlText, Unmarked] | None = None
    """Free text."""

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "_PortGroup":
        return _PortGroup(self, session, op, options)

    async def _find_parent(self, session: VSphereSession, op: Operation) -> Ref:
        try:
            return await _find_switch(session, op, self.switch)
        except NotFound:
            # A switch that the login may not see must not make its port groups seem absent.
            for ref in (await session.inventory.names(op, _Group)).get(str(self.name), ()):
                if SWITCH not in (own := await session.reader.values(op, ref, SWITCH)):
                    raise own.unset(SWITCH) from None
            raise

    @classmethod
    async def _page(
        cls, session: VSphereSession, op: Operation, filters: _Filters, cursor: Sequence[Ref] | None
    ) -> Page[DistributedPortGroupResult]:
        switch = filters.switch and await _find_switch(session, op, filters.switch)
        within = switch and await session.inventory.datacenter_of(op, Near(switch))
        refs = cursor or await matching(session, op, cls._type, filters, within)
        page = await page_of(session, op, cls._shape, refs)
        wanted = (each for each in page.members if not switch or each.parent == switch)
        return Page([_result(each) for each in wanted], page.cursor)


NetworkReference = Annotated[
    DistributedPortGroup | DistributedPortGroupResult | str, reference(str)
]


async def _find_switch(session: VSphereSession, op: Operation, switch: str | None) -> Ref:
    return await session.inventory.find(
        op, vim.DistributedVirtualSwitch, "distributed switch", switch
    )


def is_marked(own: Mapping[str, Any], stack: str) -> bool:
    ours = _mark(own.get(SWITCH), unescape(own["name"]), stack)
    return bears_exactly(marks.in_description(own.get(DESCRIPTION)), ours)


def _mark(switch: Ref | None, name: str, stack: str) -> str:
    return marks.mark(DistributedPortGroup._noun, getattr(switch, "_moId", ""), name, stack)


class _PortGroup(EntityResource[Entity, DistributedPortGroupResult]):
    async def next_write(self, state: Entity | None) -> Step | None:
        wanted = {field: getattr(self.spec, field) for field in _FIELDS}
        if state is None:
            name = self.name_to_create()
            spec = _Group.ConfigSpec(
                name=escape(name), type="earlyBinding", numPorts=8, autoExpand=True
            )
            changes = differing({"name": name, **wanted}, {})
            stack = self.options.stack
            spec = _changed(spec, changes, stack and _mark(self.parent, name, stack))
            return self.step("create", "AddDVPortgroup_Task", self.parent, changes, spec=[spec])
        current = dict(_result(state))
        if state.own.get("config.autoExpand") and (wanted["ports"] or 0) < current["ports"]:
            del wanted["ports"]
        ephemeral = state.own.get("config.type") == "ephemeral"
        if ephemeral and wanted.get("ports") not in (None, current["ports"]):
            raise InvalidSpec("it has ephemeral binding, for which vCenter ignores ports=")
        if not (changes := differing(wanted, current)):
            return None
        spec = _Group.ConfigSpec(**{name: state.own.get(f"config.{name}") for name in _KEPT})
        spec = _changed(spec, changes, marks.in_description(spec.description))
        return self.step("update", "ReconfigureDVPortgroup_Task", state.ref, changes, spec=spec)

    async def next_removal(self, state: Entity) -> Step:
        if users := await self.labels_of(state.own.get("vm") or ()):
            raise in_use(OperationFailed(f"it is used by {listing(users)}. Move those first"))
        return self.step("destroy", "Destroy_Task", state.ref)

    async def wait_for_late_create(self) -> bool:
        if self.parent is None:
            return False
        try:
            in_progress = await self.session.reader.require(self.op, tasks.IN_PROGRESS, self.parent)
        except NotFound:
            return False
        for task in in_progress:
            if "addportgroup" in (about := task.get("info.descriptionId", "")).lower():
                await tasks.wait_out(self.session.watcher, self.op, task.ref, about)
        return True  # One may also have ended since we looked.

    def bears_our_mark(self, state: Entity) -> bool:
        return self.options.stack is not None and is_marked(state.own, self.options.stack)

    def result(self, state: Entity) -> DistributedPortGroupResult:
        return _result(state)


def _changed(spec: Any, changes: Sequence[Change], mark: str | None) -> Any:
    new = {change.field: change.after for change in changes}
    spec.numPorts = new.get("ports", spec.numPorts)
    if "description" in new or (mark and not spec.description):
        spec.description = marks.with_mark(new.get("description"), mark)
    if "vlan" in new:
        ports = copy.copy(spec.defaultPortConfig) or _Vmware.VmwarePortConfigPolicy()
        ports.vlan = _Vmware.VlanIdSpec(vlanId=new["vlan"], inherited=False)
        spec.defaultPortConfig = ports
    return spec


def _result(state: Entity) -> DistributedPortGroupResult:
    vlan = getattr(state.own.get("config.defaultPortConfig"), "vlan", None)
    return with_raw(
        DistributedPortGroupResult(
            id=state.ref._moId,
            name=state.name,
            switch=state.parent and state.parent._moId,
            vlan=vlan.vlanId if isinstance(vlan, _Vmware.VlanIdSpec) else None,
            ports=state.own.get("config.numPorts") or 0,
            description=marks.without_mark(state.own.get(DESCRIPTION)),
        ),
        state.as_vendor_object,
    )
