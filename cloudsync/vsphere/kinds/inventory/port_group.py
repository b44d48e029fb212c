"""Port groups of distributed switches."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, Strict, model_validator
from pyVmomi import vim

from cloudsync.adapter.engine import Operation, Options, Step, refused
from cloudsync.adapter.errors import InvalidSpec, NotFound, OperationFailed, in_use
from cloudsync.adapter.specs import At, Change, Name, NameFilter, Page, bears_exactly, reference
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.kinds import extra, marks
from cloudsync.vsphere.kinds.base import (
    Setting,
    Unmarked,
    VSphereResult,
    XmlText,
    as_read,
    as_text,
    settings_of,
)
from cloudsync.vsphere.kinds.described import Described
from cloudsync.vsphere.kinds.entity import Entity, EntityResource, EntitySpec
from cloudsync.vsphere.kinds.infrastructure.network import Network, NetworkResult
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire import tasks
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.inventory import Near
from cloudsync.vsphere.wire.names import escape, unescape
from cloudsync.vsphere.wire.properties import Properties

SWITCH = "config.distributedVirtualSwitch"

_Group = vim.dvs.DistributedVirtualPortgroup
_Vmware = vim.dvs.VmwareDistributedVirtualSwitch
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
_SETTABLE = {each.name for each in _Group.ConfigSpec._GetPropertyList()}
_SHOWN = {each.name for each in _Group.ConfigInfo._GetPropertyList()}
_OTHERS = sorted(name for name in _SETTABLE & _SHOWN - {*_KEPT} if not name.startswith("dynamic"))
_REFUSED = {
    "configVersion": "cloudsync sets it",
    "name": "give name=",
    "description": "give description=",
}
_REFUSED |= dict.fromkeys(_SETTABLE - _SHOWN, "vCenter does not show it again")
_Extra = Annotated[
    Mapping[str, object],
    extra.in_form_of(_Group.ConfigSpec, _REFUSED, defaultPortConfig=_Vmware.VmwarePortConfigPolicy),
    extra.AS_JSON,
]
_VLAN = Setting(
    "config.defaultPortConfig",
    sent_as="defaultPortConfig.vlan",
    decode=lambda ports: _vlan_id(getattr(ports, "vlan", None)),
    encode=lambda id: _Vmware.VlanIdSpec(vlanId=id, inherited=False),
)
_PORTS = Setting("config.numPorts", sent_as="numPorts", default=8, decode=lambda count: count or 0)
_DESCRIPTION = Setting(
    "config.description", sent_as="description", decode=marks.without_mark, compare=as_read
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

    if TYPE_CHECKING:

        def to_spec(self) -> "DistributedPortGroup": ...


class _Filters(NameFilter):
    switch: Name | None = None


class DistributedPortGroup(EntitySpec):
    """A port group on a distributed switch. A new one has static binding, and grows as needed.

    One that a VM uses is never deleted, even with `cascade=True`.
    """

    _noun = "port group"
    _result = DistributedPortGroupResult
    _filters = _Filters
    _type = _Group
    _paths = ("vm", *(f"config.{path}" for path in (*_KEPT, *_OTHERS)))
    _parent_path = SWITCH
    _marked = True
    _mark_paths = ("config.description",)
    _scope = ("switch",)

    switch: Name | None = None
    """With `name`, its identity. The only distributed switch by default."""
    vlan: Annotated[Annotated[int, Strict(), Field(ge=0, le=4094)] | None, _VLAN] = None
    """The VLAN id, up to 4094. 0 is untagged."""
    ports: Annotated[Annotated[int, Strict(), Field(ge=0, le=60000)] | None, _PORTS] = None
    """In a group that grows by itself, the least that it is to have."""
    description: Annotated[Annotated[XmlText, Unmarked] | None, _DESCRIPTION] = None
    """Free text."""
    extra: Annotated[_Extra | None, At()] = None
    """The rest of a `DVPortgroupConfigSpec`, such as a trunk or a security policy. A policy that
    is given is no longer inherited from the switch."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_extra()
        return self

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "_PortGroup":
        return _PortGroup(self, session, op, options)

    async def _find_parent(self, session: VSphereSession, op: Operation) -> Ref:
        try:
            return await _find_switch(session, op, self.switch)
        except NotFound:
            # A switch that the login may not see must not make its port groups seem absent. Without
            # System.Read on it, they show no switch (API reference).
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
        refs = cursor or await session.inventory.matching(op, cls._type, filters, within)
        page = await super()._page(session, op, filters, refs)
        wanted = [each for each in page.members if not switch or each.switch == switch._moId]
        return Page(wanted, page.cursor)

    @classmethod
    def _is_marked(cls, own: Properties, stack: str) -> bool:
        ours = _mark(own.get(SWITCH), unescape(own["name"]), stack)
        return bears_exactly(marks.in_description(own.get("config.description")), ours)

    @classmethod
    def _record_in(cls, own: Properties) -> str | None:
        place = _mark(own.get(SWITCH), unescape(own["name"]), None)
        stamp = marks.stamp_in_description(own.get("config.description"), place)
        return stamp.record if stamp else None


NetworkReference = Annotated[
    DistributedPortGroup | DistributedPortGroupResult | Network | NetworkResult | str,
    reference(str),
    BeforeValidator(partial(as_text, vim.Network)),
]


async def _find_switch(session: VSphereSession, op: Operation, switch: str | None) -> Ref:
    return await session.inventory.find(
        op, vim.DistributedVirtualSwitch, "distributed switch", switch
    )


def _vlan_id(vlan: Any) -> int | None:
    return vlan.vlanId if isinstance(vlan, _Vmware.VlanIdSpec) else None


def _disinherit(data: Any, given: Mapping[str, Any]) -> None:
    """vCenter ignores the value of a policy that says it is inherited (API reference)."""
    if isinstance(data, vim.InheritablePolicy) and "inherited" not in given:
        data.inherited = False
    for name, value in given.items():
        if isinstance(value, Mapping):
            _disinherit(getattr(data, name, None), value)


def _mark(switch: Ref | None, name: str, stack: str | None) -> str:
    return marks.mark(DistributedPortGroup._noun, getattr(switch, "_moId", ""), name, stack)


class _PortGroup(
    Described[Entity, DistributedPortGroupResult],
    EntityResource[Entity, DistributedPortGroupResult],
):
    def identity(self, state: Entity) -> tuple[str, str]:
        return getattr(state.parent, "_moId", ""), state.name

    def description(self, state: Entity) -> str | None:
        return state.own.get("config.description")

    def redescribe(self, state: Entity, description: str) -> Step:
        return self._update(state, [], description)

    def move(self, state: Entity, changes: Sequence[Change]) -> Step:
        return refused(InvalidSpec("vCenter cannot move a port group to another switch"), *changes)

    async def plan_create(self, changes: Sequence[Change]) -> list[Step]:
        switch: Any = await self._find_parent(required=True)
        config = _Group.ConfigSpec(
            name=escape(self.spec.name), type="earlyBinding", autoExpand=True
        )
        config = self._written(config, None)
        config.description = self.first_description(switch._moId) or config.description
        return [self.step("create", "AddDVPortgroup_Task", switch, changes, spec=[config])]

    async def plan_update(self, state: Entity) -> list[Step]:
        ports, current = self.spec.ports, self.spec._read_settings(state.own)
        if state.own.get("config.autoExpand") and (ports or 0) < current["ports"]:
            current["ports"] = ports  # It has grown by itself.
        if state.own.get("config.type") == "ephemeral" and ports not in (None, current["ports"]):
            raise InvalidSpec("it has ephemeral binding, for which vCenter ignores ports=")
        config = {path.removeprefix("config."): value for path, value in state.own.items()}
        moves = await self.moving_steps(state)
        if any(step.refusal for step in moves):
            return moves
        changes = [
            *(change for step in moves for change in step.changes),
            *self.spec._changes(current),
            *extra.differences("extra", config, self.spec.extra, running=False),
        ]
        if not (changes or self.is_stamped_for_another_name(state)):
            return []
        step = self._update(state, changes, self.next_description(state, changes))
        return [replace(step, records=True)]

    def _update(self, state: Entity, changes: Sequence[Change], description: str | None) -> Step:
        config = _Group.ConfigSpec(**{name: state.own.get(f"config.{name}") for name in _KEPT})
        if any(each.field == "name" for each in changes):
            config.name = escape(self.spec.name)
        config = self._written(config, changes)
        config.description = self.description(state) if description is None else description
        return self.step("update", "ReconfigureDVPortgroup_Task", state.ref, changes, spec=config)

    def _written(self, config: Any, changes: Sequence[Change] | None) -> Any:
        """`changes` is `None` for a create."""
        has_extra = changes is None or any(each.field.startswith("extra.") for each in changes)
        more = (has_extra and self.spec.extra) or {}
        if self.spec.vlan is not None or more:  # A copy, since other calls share what was read.
            ports = copy.copy(config.defaultPortConfig)
            config.defaultPortConfig = ports or _Vmware.VmwarePortConfigPolicy()
        settings = changes and [
            each for each in changes if each.field in settings_of(DistributedPortGroup)
        ]
        config = extra.overlaid(self.spec._write_settings(config, settings), more)
        _disinherit(config, more)
        return config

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
