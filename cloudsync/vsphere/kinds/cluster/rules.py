"""DRS rules: which hosts a group of VMs runs on, and which VMs stay apart."""

from typing import TYPE_CHECKING, Annotated, Any

from pyVmomi import vim

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import At, Children, Flag, unwrap
from cloudsync.vsphere.kinds.base import Setting, resolve
from cloudsync.vsphere.kinds.cluster.config import Cluster
from cloudsync.vsphere.kinds.cluster.groups import (
    HostGroupReference,
    VmGroupReference,
    cluster_named_by,
    group_name,
)
from cloudsync.vsphere.kinds.cluster.item import Item, ItemResult, ItemSpec, ids, merged
from cloudsync.vsphere.kinds.vm.spec import VM_LAYER, VmReference
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.inventory import Near


class _RuleResult(ItemResult):
    enabled: bool
    """Whether DRS applies it. vCenter disables the newer of two rules that conflict."""
    mandatory: bool
    """Whether it stops a power-on that would break it."""


class _Rule(ItemSpec):
    enabled: Annotated[Flag | None, Setting("enabled", default=True, decode=bool)] = None
    """True by default for a new rule."""
    mandatory: Annotated[Flag | None, Setting("mandatory", default=False, decode=bool)] = None
    """A mandatory rule stops a power-on that would break it. False by default for a new rule."""


class VmHostRuleResult(_RuleResult):
    """A VM-host rule. Its `id` is the cluster's and its name."""

    vm_group: str | None
    """The VM group's name."""
    host_group: str | None
    """The host group's name."""
    avoid: bool
    """Whether it keeps the VMs off those hosts."""

    if TYPE_CHECKING:

        def to_spec(self) -> "VmHostRule": ...


class VmHostRule(_Rule):
    """Keeps a VM group on a host group. Creating one needs both."""

    _noun = "VM-host rule"
    _result = VmHostRuleResult
    _type = vim.cluster.VmHostRuleInfo
    _layer = 1

    vm_group: Annotated[VmGroupReference | None, At(required=True)] = None
    """The VMs that it binds. Needed to create."""
    host_group: Annotated[HostGroupReference | None, At(required=True)] = None
    """The hosts that they run on. Needed to create."""
    avoid: Annotated[Flag | None, At()] = None
    """Keep the VMs off those hosts instead."""

    def _bind(
        self, session: VSphereSession, op: Operation, options: Options
    ) -> Item[VmHostRuleResult]:
        return Item(self, session, op, options)

    @classmethod
    def _describe(cls, item: Any) -> dict[str, Any]:
        return {
            "vm_group": item.vmGroupName,
            "host_group": item.affineHostGroupName or item.antiAffineHostGroupName,
            "avoid": not item.affineHostGroupName,
        }

    async def _references(self, session: VSphereSession, op: Operation, cluster: Ref) -> list[Ref]:
        for group in (self.vm_group, self.host_group):
            if await cluster_named_by(session, op, group) not in (None, cluster):
                raise InvalidSpec(f"the group {group_name(group)!r} is in another cluster")
        return []

    def _edit(self, cluster: Cluster, item: Any, named: list[Ref], *, new: bool) -> None:
        current = self._describe(item)
        item.vmGroupName = group_name(self.vm_group) or current["vm_group"]
        hosts = group_name(self.host_group) or current["host_group"]
        cluster.require(vim.cluster.VmGroup, str(item.vmGroupName))
        cluster.require(vim.cluster.HostGroup, str(hosts))
        avoid = (current["avoid"] and not new) if self.avoid is None else self.avoid
        item.affineHostGroupName = None if avoid else hosts
        item.antiAffineHostGroupName = hosts if avoid else None


class AntiAffinityRuleResult(_RuleResult):
    """An anti-affinity rule. Its `id` is the cluster's and its name."""

    vms: tuple[str, ...]
    """The VMs' ids."""

    if TYPE_CHECKING:

        def to_spec(self) -> "AntiAffinityRule": ...


class AntiAffinityRule(_Rule):
    """Keeps two or more VMs on different hosts.

    A rule that is left with one VM stays, with no effect, until an `ensure` fills it again.
    """

    _noun = "anti-affinity rule"
    _result = AntiAffinityRuleResult
    _type = vim.cluster.AntiAffinityRuleSpec
    _layer = VM_LAYER + 1
    _members = "vms", "vm"

    vms: Annotated[Children[VmReference] | None, At()] = None
    """Other members stay, unless this is `Exactly(...)`."""

    def _bind(
        self, session: VSphereSession, op: Operation, options: Options
    ) -> Item[AntiAffinityRuleResult]:
        return Item(self, session, op, options)

    @classmethod
    def _describe(cls, item: Any) -> dict[str, Any]:
        return {"vms": ids(item.vm)}

    async def _references(self, session: VSphereSession, op: Operation, cluster: Ref) -> list[Ref]:
        wanted = unwrap(self.vms or ())[0]
        near = Near(cluster) if self.id or self.cluster else None
        return [await resolve(session, op, vim.VirtualMachine, "VM", vm, near) for vm in wanted]

    def _edit(self, cluster: Cluster, item: Any, named: list[Ref], *, new: bool) -> None:
        item.vm = vms = merged(item.vm, self.vms, named)
        if len(vms) < 2 and (new or self.vms is not None):
            raise InvalidSpec(f"an anti-affinity rule needs two or more vms=, and has {len(vms)}")
