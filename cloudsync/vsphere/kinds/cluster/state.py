"""One read of a cluster: its hosts, DRS groups and rules, and what follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pyVmomi import vim

from cloudsync.adapter.errors import InvalidSpec, missing
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.kinds.base import spec_class_of
from cloudsync.vsphere.wire import tasks
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.inventory import unescape
from cloudsync.vsphere.wire.properties import Found, Properties, Query
from cloudsync.vsphere.wire.reading import Shape


def _noun(item: Any) -> str:
    spec = spec_class_of(item)
    return spec._noun if spec else "different kind of rule"


@dataclass(frozen=True)
class Cluster:
    """One read. A host outside any cluster has one too, without groups or rules."""

    ref: Ref
    name: str
    own: Properties
    hosts: Sequence[Ref]
    groups: dict[str, Any]
    rules: Sequence[Any]
    busy_with: Sequence[Properties]
    lacks_drs: bool
    """DRS is off or manual. A clone that names no host then gets a random one (API reference)."""

    @classmethod
    def build(cls, own: Properties, found: Found) -> Self:
        config = own.get("configurationEx")
        drs = getattr(config, "drsConfig", None)
        return cls(
            own.ref,
            unescape(own["name"]),
            own,
            own.get("host") or (),
            {group.name: group for group in getattr(config, "group", ())},
            getattr(config, "rule", ()),
            [
                task
                for task in tasks.unfinished(own, found)
                if "reconfigure" in task.get("info.descriptionId", "").lower()
            ],
            drs is not None and (drs.enabled is False or drs.defaultVmBehavior == "manual"),
        )

    @property
    def pool(self) -> Ref:
        """Its root pool, on which a login that edits groups needs no rights."""
        return self.own["resourcePool"]

    @cached_property
    def vm_ids(self) -> dict[str, frozenset[str]]:
        """The members of each VM group."""
        groups = self.every(vim.cluster.VmGroup)
        return {group.name: frozenset(vm._moId for vm in group.vm) for group in groups}

    def every(self, kind: Any) -> list[Any]:
        return [each for each in (*self.groups.values(), *self.rules) if isinstance(each, kind)]

    def item(self, kind: Any, name: str) -> Any:
        """The group or rule of this kind and name, or `None`."""
        is_group = issubclass(kind, vim.cluster.GroupInfo)
        named = [e for e in (self.groups.values() if is_group else self.rules) if e.name == name]
        if len(named) > 1:
            raise InvalidSpec(f"cluster {self.name} has {len(named)} rules named {name!r}")
        if named and not isinstance(named[0], kind):
            nouns = f"{_noun(named[0])}, not a {_noun(kind())}"
            raise InvalidSpec(f"{name!r} in cluster {self.name} is a {nouns}")
        return next(iter(named), None)

    def require(self, kind: Any, name: str) -> Any:
        if (item := self.item(kind, name)) is None:
            known = listing(each.name for each in self.every(kind))
            raise missing(
                f"there is no {_noun(kind())} {name!r} in cluster {self.name}, "
                f"which has {known or 'none'}",
                name=name,
            )
        return item

    def has_member(self, group: str, vm: Ref) -> bool:
        self.require(vim.cluster.VmGroup, group)
        return vm._moId in self.vm_ids[group]

    def groups_of(self, vm: Ref) -> list[str]:
        return [name for name, members in self.vm_ids.items() if vm._moId in members]

    def rules_using(self, group: str) -> list[Any]:
        return [
            rule
            for rule in self.every(vim.cluster.VmHostRuleInfo)
            if group in (rule.vmGroupName, rule.affineHostGroupName, rule.antiAffineHostGroupName)
        ]

    def allowed_hosts(self, group: str, *, preferred: bool = False) -> set[Ref]:
        """Where the mandatory rules, or with `preferred` all rules, let a group's VMs run."""
        hosts = set(self.hosts)
        for rule in self.rules_using(group):
            if rule.enabled and (rule.mandatory or preferred):
                if wanted := self.groups.get(rule.affineHostGroupName):
                    hosts &= set(wanted.host)
                if avoided := self.groups.get(rule.antiAffineHostGroupName):
                    hosts -= set(avoided.host)
        return hosts

    def rival_group(self, vm: Ref, wanted: str) -> str | None:
        """A group of the VM's that keeps it off every host which `wanted` would allow."""
        for name in self.groups_of(vm):
            if self.allowed_hosts(name).isdisjoint(self.allowed_hosts(wanted)):
                return name
        return None


_PATHS = ("name", "resourcePool", "host", "configurationEx", "recentTask")
SHAPE = Shape(
    "the groups and rules of a cluster",
    Query({vim.ComputeResource: _PATHS, vim.Task: tasks.SUMMARY}, [tasks.RECENT]),
    Cluster.build,
)
