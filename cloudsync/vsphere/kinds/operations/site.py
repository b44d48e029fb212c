"""One read of a cluster, and what speaks against each of its hosts for a VM."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple, Self

from pyVmomi import vim

from cloudsync.adapter.engine import Operation
from cloudsync.adapter.errors import NotFound, OperationFailed
from cloudsync.vsphere.kinds.cluster.config import Cluster, ClusterEditor
from cloudsync.vsphere.kinds.cluster.module import modules_in
from cloudsync.vsphere.kinds.infrastructure.host import Host, HostResult
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire import obstacles, tasks
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.names import unescape
from cloudsync.vsphere.wire.properties import Found, Properties, Query, Shape

_CPUS, _MEMORY = "config.hardware.numCPU", "config.hardware.memoryMB"
_CONSUMED = "summary.quickStats.hostMemoryUsage"
_AGENT_MANAGERS = ("com.vmware.vim.eam", "VirtualCenter")


@dataclass(frozen=True, kw_only=True)
class Resident:
    """A VM, as far as its place goes."""

    id: str
    name: str
    host: str | None
    is_running: bool
    is_agent: bool
    """It is one of vCenter's own, such as vCLS, which vCenter stops or moves by itself."""
    cpus: int
    memory_mb: int
    """What it takes of a host's."""
    datastores: Mapping[str, str]
    """Names by id."""
    networks: Mapping[str, str]
    obstacle: OperationFailed | None
    busy_with: Sequence[Properties]

    @classmethod
    def build(cls, own: Properties, found: Found) -> Self:
        def named(path: str) -> dict[str, str]:
            ids = (ref._moId for ref in own.get(path) or ())
            return {id: unescape((found.get(id) or {"name": id})["name"]) for id in ids}

        is_running = own.get("runtime.powerState") == "poweredOn"
        return cls(
            id=own.ref._moId,
            name=unescape(own["name"]),
            host=getattr(own.get("runtime.host"), "_moId", None),
            is_running=is_running,
            is_agent=getattr(own.get("config.managedBy"), "extensionKey", "") in _AGENT_MANAGERS,
            cpus=own.get(_CPUS, 0),
            memory_mb=(own.get(_CONSUMED) or own.get(_MEMORY, 0)) * is_running,
            datastores=named("datastore"),
            networks=named("network"),
            obstacle=obstacles.obstacle(own),
            busy_with=tasks.unfinished(own, found),
        )


RESIDENT = Shape(
    "the place and needs of a VM",
    Query(
        {
            vim.VirtualMachine: (
                *("name", "runtime.host", "runtime.powerState", *obstacles.PATHS, "recentTask"),
                *("datastore", "network", "config.managedBy", _CPUS, _MEMORY, _CONSUMED),
            ),
            vim.Datastore: ("name",),
            vim.Network: ("name",),
            vim.Task: tasks.SUMMARY,
        },
        [(vim.VirtualMachine, "datastore"), (vim.VirtualMachine, "network"), tasks.RECENT],
    ),
    Resident.build,
)


class Weight(IntEnum):
    WISH = 0
    """A rule that is broken already, or that counts only once a VM runs."""
    PREFERENCE = 1
    """A rule that holds now, and that vCenter would let us break."""
    BAR = 2


class Objection(NamedTuple):
    weight: Weight
    text: str


class Tie(NamedTuple):
    """A rule or module that keeps VMs apart, or together."""

    key: str
    label: str
    members: frozenset[str]
    is_together: bool = False
    is_mandatory: bool = False


@dataclass(frozen=True)
class Site:
    cluster: Cluster
    hosts: Mapping[str, HostResult]
    ties: Sequence[Tie]
    """Those of the VMs that it was read for."""
    peers: Mapping[str, Resident]
    """The members of those."""
    leaving: str | None
    """The id of a host that is being emptied, whose VMs hold nobody back."""

    @classmethod
    async def read(
        cls,
        session: VSphereSession,
        op: Operation,
        ref: Ref,
        vms: Sequence[Resident],
        leaving: str | None = None,
    ) -> Self:
        cluster, ids = await ClusterEditor(session, op, ref).read(), {vm.id for vm in vms}
        hosts = await session.reader.each(op, Host._shape(), cluster.hosts)
        ties = [tie for tie in await _ties_in(session, op, cluster) if tie.members & ids]
        members = sorted({id for tie in ties for id in tie.members})
        peers = await session.reader.each(op, RESIDENT, list(map(vim.VirtualMachine, members)))
        return cls(cluster, {h.id: h for h in hosts}, ties, {p.id: p for p in peers}, leaving)

    def without_rules(self) -> Self:
        return replace(self, ties=(), cluster=replace(self.cluster, rules=()))

    def holds(self, tie: Tie) -> bool:
        hosts = [peer.host for peer in self._members(tie) if peer.is_running]
        if tie.is_together:
            return len(set(hosts) - {self.leaving}) <= 1
        return len(set(hosts)) == len(hosts)

    def separations(self, vm: Resident) -> list[Tie]:
        """Those that two moves at once could break."""
        apart = (tie for tie in self.ties if vm.id in tie.members and not tie.is_together)
        return [tie for tie in apart if tie.is_mandatory or self.holds(tie)]

    def zone_rules(self, vm: Resident) -> list[Any]:
        groups = self.cluster.groups_of(vim.VirtualMachine(vm.id))
        rules = self.cluster.every(vim.cluster.VmHostRuleInfo)
        return [rule for rule in rules if rule.enabled and rule.vmGroupName in groups]

    def objections(
        self, vm: Resident, host: HostResult, planned: Mapping[str, str]
    ) -> list[Objection]:
        """The weightiest first. `planned` has the hosts that other VMs are about to go to."""
        found = [
            *(Objection(Weight.BAR, text) for text in _lacks(vm, host)),
            *self._against_zones(vm, host),
            *self._against_ties(vm, host, planned),
        ]
        return sorted(found, key=lambda each: -each.weight)

    def _against_zones(self, vm: Resident, host: HostResult) -> Iterator[Objection]:
        for rule in self.zone_rules(vm):
            group = self.cluster.groups.get(
                rule.affineHostGroupName or rule.antiAffineHostGroupName
            )
            listed = {ref._moId for ref in getattr(group, "host", ())}
            unfit = self.hosts.keys() - listed if rule.affineHostGroupName else listed
            if group and host.id in unfit:
                weight = _weight(bool(rule.mandatory), holds=vm.host not in unfit)
                yield Objection(weight, f"rule {rule.name} keeps it off there")

    def _against_ties(
        self, vm: Resident, host: HostResult, planned: Mapping[str, str]
    ) -> Iterator[Objection]:
        for tie in (tie for tie in self.ties if vm.id in tie.members):
            weight = _weight(tie.is_mandatory, holds=self.holds(tie))
            for peer in (peer for peer in self._members(tie) if peer.id != vm.id):
                there = planned.get(peer.id, peer.host)
                if there not in (host.id, self.leaving) if tie.is_together else there == host.id:
                    text = f"{tie.label} keeps it {'with' if tie.is_together else 'apart from'}"
                    both_run = vm.is_running and peer.is_running
                    yield Objection(weight if both_run else Weight.WISH, f"{text} VM {peer.name}")

    def _members(self, tie: Tie) -> list[Resident]:
        return [self.peers[id] for id in sorted(tie.members) if id in self.peers]


def _weight(is_mandatory: bool, *, holds: bool) -> Weight:
    return Weight.BAR if is_mandatory else Weight.PREFERENCE if holds else Weight.WISH


def _lacks(vm: Resident, host: HostResult) -> Iterator[str]:
    if host.state != "ready" and host.id != vm.host:
        yield f"its state is {host.state!r}"
    for noun, needs, has in (
        ("datastore", vm.datastores, host.datastores),
        ("network", vm.networks, host.networks),
    ):
        yield from (f"it lacks {noun} {name}" for id, name in needs.items() if id not in has)
    if vm.is_running and vm.cpus > host.cpus > 0:
        yield f"it has {host.cpus} CPUs, and the VM {vm.cpus}"


async def _ties_in(session: VSphereSession, op: Operation, cluster: Cluster) -> list[Tie]:
    ties = [
        Tie(
            f"{cluster.ref._moId}/{rule.key}",
            f"rule {rule.name}",
            frozenset(vm._moId for vm in rule.vm),
            is_together=isinstance(rule, vim.cluster.AffinityRuleSpec),
            is_mandatory=bool(rule.mandatory),
        )
        for rule in cluster.every((vim.cluster.AffinityRuleSpec, vim.cluster.AntiAffinityRuleSpec))
        if rule.enabled
    ]
    if isinstance(cluster.ref, vim.ClusterComputeResource):
        with suppress(NotFound):  # They came with 7.0 U1.
            modules = await modules_in(session, op, cluster.ref)
            ties += [Tie(m.id, f"cluster module {m.id}", frozenset(m.members)) for m in modules]
    return ties
