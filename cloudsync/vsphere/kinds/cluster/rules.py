"""DRS rules: which hosts a group of VMs runs on, and which VMs stay apart."""

from typing import Any

from pyVmomi import vim

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import Children, Flag, require, unwrap
from cloudsync.vsphere.kinds.base import VSphereResult, resolve
from cloudsync.vsphere.kinds.cluster.groups import (
    HostGroupReference,
    VmGroupReference,
    cluster_named_by,
    group_name,
)
from cloudsync.vsphere.kinds.cluster.item import Item, ItemSpec, ids, merged
from cloudsync.vsphere.kinds.cluster.state import Cluster
from cloudsync.vsphere.kinds.vm.spec import VmReference
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.inventory import Near


class _RuleResult(VSphereResult):
    enabled: bool
    """Whether DRS applies it. vCenter disables the newer of two rules that conflict."""
    mandatory: bool
    """Whether it stops a power-on that would break it."""


class _Rule(ItemSpec):
    enabled: Flag | None = None
    """True by default for a new rule."""
    mandatory: Flag | None = None
    """A mandatory rule stops a power-on that would break it. False by default for a new rule."""

    @classmethod
    def _describe(cls, item: Any) -> dict[str, Any]:
        return {"enabled": bool(item.enabled), "mandatory": bool(item.mandatory)}

    def _wanted(self, cluster: Cluster, item: Any, named: list[Ref]) -> dict[str, Any]:
        defaults = {} if item else {"enabled": True, "mandatory": False}
        given = {"enabled": self.enabled, "mandatory": self.mandatory}
        return defaults | {field: value for field, value in given.items() if value is not None}


class VmHostRuleResult(_RuleResult):
    """A VM-host rule. Its `id` is the cluster's and its name."""

    vm_group: str | None
    """The VM group's name."""
    host_group: str | None
    """The host group's name."""
    avoid: bool
    """Whether it keeps the VMs off those hosts."""


class VmHostRule(_Rule):
    """Keeps a VM group on a host group. Creating one needs both."""

    _noun = "VM-host rule"
    _result = VmHostRuleResult
    _info = vim.cluster.VmHostRuleInfo

    vm_group: VmGroupReference | None = None
    """The VMs that it binds. Needed to create."""
    host_group: HostGroupReference | None = None
    """The hosts that they run on. Needed to create."""
    avoid: Flag | None = None
    """Keep the VMs off those hosts instead."""

    def _bind(
        self, session: VSphereSession, op: Operation, options: Options
    ) -> Item[VmHostRuleResult]:
        return Item(self, session, op, options)

    @classmethod
    def _describe(cls, item: Any) -> dict[str, Any]:
        return super()._describe(item) | {
            "vm_group": item.vmGroupName,
            "host_group": item.affineHostGroupName or item.antiAffineHostGroupName,
            "avoid": not item.affineHostGroupName,
        }

    async def _references(self, session: VSphereSession, op: Operation, cluster: Ref) -> list[Ref]:
        for group in (self.vm_group, self.host_group):
            if await cluster_named_by(session, op, group) not in (None, cluster):
                raise InvalidSpec(f"the group {group_name(group)!r} is in another cluster")
        return []

    def _wanted(self, cluster: Cluster, item: Any, named: list[Ref]) -> dict[str, Any]:
        if item is None:
            require(self, "vm_group", "host_group")
        current = self._describe(item) if item else {"avoid": False}
        vms = group_name(self.vm_group) or current["vm_group"]
        hosts = group_name(self.host_group) or current["host_group"]
        cluster.require(vim.cluster.VmGroup, str(vms))
        cluster.require(vim.cluster.HostGroup, str(hosts))
        avoid = current["avoid"] if self.avoid is None else self.avoid
        return super()._wanted(cluster, item, named) | {
            "vmGroupName": vms,
            "affineHostGroupName": None if avoid else hosts,
            "antiAffineHostGroupName": hosts if avoid else None,
        }


class AntiAffinityRuleResult(_RuleResult):
    """An anti-affinity rule. Its `id` is the cluster's and its name."""

    vms: tuple[str, ...]
    """The VMs' ids."""


class AntiAffinityRule(_Rule):
    """Keeps two or more VMs on different hosts."""

    _noun = "anti-affinity rule"
    _result = AntiAffinityRuleResult
    _info = vim.cluster.AntiAffinityRuleSpec

    vms: Children[VmReference] | None = None
    """Other members stay, unless this is `Exactly(...)`."""

    def _bind(
        self, session: VSphereSession, op: Operation, options: Options
    ) -> Item[AntiAffinityRuleResult]:
        return Item(self, session, op, options)

    @classmethod
    def _describe(cls, item: Any) -> dict[str, Any]:
        return super()._describe(item) | {"vms": ids(item.vm)}

    async def _references(self, session: VSphereSession, op: Operation, cluster: Ref) -> list[Ref]:
        wanted = unwrap(self.vms or ())[0]
        near = Near(cluster) if self.id or self.cluster else None
        return [await resolve(session, op, vim.VirtualMachine, "VM", vm, near) for vm in wanted]

    def _wanted(self, cluster: Cluster, item: Any, named: list[Ref]) -> dict[str, Any]:
        vms = merged(item.vm if item else (), self.vms, named)
        if len(vms) < 2 and (item is None or self.vms is not None):
            raise InvalidSpec(f"an anti-affinity rule needs two or more vms=, and has {len(vms)}")
        return super()._wanted(cluster, item, named) | {"vm": vms}
