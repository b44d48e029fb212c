"""DRS groups of VMs and of hosts."""

from typing import TYPE_CHECKING, Annotated, Any

from pyVmomi import vim

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.errors import InvalidSpec, OperationFailed, in_use, not_empty
from cloudsync.adapter.specs import At, Children, reference, unwrap
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.kinds.cluster.config import Cluster
from cloudsync.vsphere.kinds.cluster.item import Item, ItemResult, ItemSpec, ids, merged
from cloudsync.vsphere.kinds.infrastructure.host import HostName
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref


class VmGroupResult(ItemResult):
    """A VM group. Its `id` is the cluster's and its name, as in `domain-c8/zone-a`."""

    members: tuple[str, ...]
    """The VMs' ids."""

    if TYPE_CHECKING:

        def to_spec(self) -> "VmGroup": ...


class VmGroup(ItemSpec):
    """A VM group of a cluster. VMs join it through their own `vm_group`.

    Deleting it with `cascade=True` leaves its members as they are. A group that a rule uses is
    never deleted. A deleted VM leaves its groups and rules, and a new VM of the same name does not
    inherit them.
    """

    _noun = "VM group"
    _result = VmGroupResult
    _type = vim.cluster.VmGroup

    def _bind(
        self, session: VSphereSession, op: Operation, options: Options
    ) -> Item[VmGroupResult]:
        return Item(self, session, op, options)

    @classmethod
    def _describe(cls, item: Any) -> dict[str, Any]:
        return {"members": ids(item.vm)}

    def _check_removal(self, cluster: Cluster, item: Any, options: Options) -> None:
        _check_unused(cluster, item, [f"VM {id}" for id in ids(item.vm)], options)


class HostGroupResult(ItemResult):
    """A host group. Its `id` is the cluster's and its name, as in `domain-c8/rack-1`."""

    hosts: tuple[str, ...]
    """The hosts' ids."""

    if TYPE_CHECKING:

        def to_spec(self) -> "HostGroup": ...


class HostGroup(ItemSpec):
    """A host group of a cluster.

    Deleting it with `cascade=True` leaves its hosts as they are. A group that a rule uses is never
    deleted.
    """

    _noun = "host group"
    _result = HostGroupResult
    _type = vim.cluster.HostGroup
    _members = "hosts", "host"
    _cascades = True  # Its hosts are left as they are.

    hosts: Annotated[Children[HostName] | None, At()] = None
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
        for name in map(str, unwrap(self.hosts or ())[0]):
            (host,) = names.get(name) or [await session.inventory.host(op, name)]
            if host not in own:
                raise InvalidSpec(f"host {name!r} is not in the group's cluster")
            hosts.append(host)
        return hosts

    def _edit(self, cluster: Cluster, item: Any, named: list[Ref], *, new: bool) -> None:
        item.host = merged(item.host, self.hosts, named)

    def _check_removal(self, cluster: Cluster, item: Any, options: Options) -> None:
        _check_unused(cluster, item, [f"host {id}" for id in ids(item.host)], options)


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


def _check_unused(cluster: Cluster, group: Any, members: list[str], options: Options) -> None:
    if rules := [rule.name for rule in cluster.rules_using(group.name)]:
        raise in_use(OperationFailed(f"it is used by the rule {listing(rules)}"))
    if members and not options.cascade:
        raise not_empty(members)
