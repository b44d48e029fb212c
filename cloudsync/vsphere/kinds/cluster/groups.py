"""DRS groups of VMs and of hosts."""

from typing import Annotated, Any

from pyVmomi import vim

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.errors import InvalidSpec, OperationFailed, in_use, not_empty
from cloudsync.adapter.specs import Children, Name, reference, unwrap
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.kinds.base import VSphereResult
from cloudsync.vsphere.kinds.cluster.item import Item, ItemSpec, ids, merged
from cloudsync.vsphere.kinds.cluster.state import Cluster
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref


class VmGroupResult(VSphereResult):
    """A VM group. Its `id` is the cluster's and its name, as in `domain-c8/zone-a`."""

    members: tuple[str, ...]
    """The VMs' ids."""


class VmGroup(ItemSpec):
    """A VM group of a cluster. VMs join it through their own `vm_group`."""

    _noun = "VM group"
    _result = VmGroupResult
    _info = vim.cluster.VmGroup

    def _bind(
        self, session: VSphereSession, op: Operation, options: Options
    ) -> Item[VmGroupResult]:
        return Item(self, session, op, options)

    @classmethod
    def _describe(cls, item: Any) -> dict[str, Any]:
        return {"members": ids(item.vm)}

    def _check_removal(self, cluster: Cluster, item: Any, options: Options) -> None:
        _require_unused(cluster, item)
        if item.vm and not options.cascade:
            raise not_empty([f"VM {id}" for id in ids(item.vm)])


class HostGroupResult(VSphereResult):
    """A host group. Its `id` is the cluster's and its name, as in `domain-c8/rack-1`."""

    hosts: tuple[str, ...]
    """The hosts' ids."""


class HostGroup(ItemSpec):
    """A host group of a cluster."""

    _noun = "host group"
    _result = HostGroupResult
    _info = vim.cluster.HostGroup

    hosts: Children[Name] | None = None
    """Names or inventory paths. Other members stay, unless this is `Exactly(...)`."""

    def _bind(
        self, session: VSphereSession, op: Operation, options: Options
    ) -> Item[HostGroupResult]:
        return Item(self, session, op, options)

    @classmethod
    def _describe(cls, item: Any) -> dict[str, Any]:
        return {"hosts": ids(item.host)}

    async def _references(self, session: VSphereSession, op: Operation, cluster: Ref) -> list[Ref]:
        names = await session.inventory.names(op, vim.HostSystem, cluster)
        own = {ref for refs in names.values() for ref in refs}
        hosts = []
        for name in unwrap(self.hosts or ())[0]:
            (host,) = names.get(name) or [
                await session.inventory.find(op, vim.HostSystem, "host", name)
            ]
            if host not in own:
                raise InvalidSpec(f"host {name!r} is not in the group's cluster")
            hosts.append(host)
        return hosts

    def _wanted(self, cluster: Cluster, item: Any, named: list[Ref]) -> dict[str, Any]:
        return {"host": merged(item.host if item else (), self.hosts, named)}

    def _check_removal(self, cluster: Cluster, item: Any, options: Options) -> None:
        _require_unused(cluster, item)
        if item.host and not options.cascade:
            raise not_empty([f"host {id}" for id in ids(item.host)])


VmGroupReference = Annotated[VmGroup | VmGroupResult | str, reference(str)]
HostGroupReference = Annotated[HostGroup | HostGroupResult | str, reference(str)]


def group_name(group: object) -> str | None:
    if isinstance(group, ItemSpec):
        return group._item_name()
    return group if isinstance(group, str) else None


async def cluster_named_by(session: VSphereSession, op: Operation, group: object) -> Ref | None:
    if isinstance(group, ItemSpec) and (group.id or group.cluster):
        return await group._cluster(session, op)
    return None


def _require_unused(cluster: Cluster, group: Any) -> None:
    if rules := [rule.name for rule in cluster.rules_using(group.name)]:
        raise in_use(OperationFailed(f"it is used by the rule {listing(rules)}"))
