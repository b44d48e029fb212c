"""What a stack needs to know of Azure."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cloudsync.adapter.engine import Address, Key, Operation, StackSupport, Unique
from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import (
    REMOVE,
    Change,
    Entry,
    Exactly,
    Kind,
    Spec,
    bears_exactly,
    folded,
    kind_of,
    spec_of,
    stands_alone,
    unwrap,
)
from cloudsync.azure.ids import ArmId, id_of
from cloudsync.azure.kinds import parking
from cloudsync.azure.kinds.compute.disk import ManagedDisk
from cloudsync.azure.kinds.compute.extension import VirtualMachineExtension
from cloudsync.azure.kinds.compute.kept_disks import Berth, KeptDisk, is_kept_by
from cloudsync.azure.kinds.compute.vm import VirtualMachine
from cloudsync.azure.kinds.extra import extras_in
from cloudsync.azure.kinds.generic import arm_types, as_typed, management_locks
from cloudsync.azure.kinds.generic.body import ids_in, value_at
from cloudsync.azure.kinds.generic.entries import entry_of_child
from cloudsync.azure.kinds.generic.resource import GenericResource, GenericResourceResult
from cloudsync.azure.kinds.identity.role_assignment import RoleAssignment
from cloudsync.azure.kinds.identity.user_assigned import IdentifiedResult, UserAssignedIdentity
from cloudsync.azure.kinds.listing import names_beside
from cloudsync.azure.kinds.network import peering, rule_marks
from cloudsync.azure.kinds.network.interface import NetworkInterfaceResult
from cloudsync.azure.kinds.network.load_balancer import LoadBalancer
from cloudsync.azure.kinds.network.marked_rules import marked_rules
from cloudsync.azure.kinds.network.peering import VirtualNetworkPeering
from cloudsync.azure.kinds.network.public_ip import PublicIP
from cloudsync.azure.kinds.network.route_table import Route, RouteTable
from cloudsync.azure.kinds.network.security_group import NetworkSecurityGroup, SecurityRule
from cloudsync.azure.kinds.network.subnet import Subnet, SubnetResult
from cloudsync.azure.kinds.properties import Inline, occupying
from cloudsync.azure.kinds.spec import BY_TYPE, SOLE_USE, AzureSpec, NestableSpec
from cloudsync.azure.kinds.tags import mark_of, mark_on
from cloudsync.azure.session import REPLICATION_LAG, AzureSession
from cloudsync.azure.wire.documents import place
from cloudsync.azure.wire.stock import AzureStock
from cloudsync.azure.wire.watcher import WORTH_A_LIST

_LOOSELY_HELD = "/publicipaddresses/", "/publicipprefixes/", "/inboundnatrules/"
_INLINE = Subnet, VirtualNetworkPeering, SecurityRule, Route


class _MarkedRule(SecurityRule):
    is_inline: bool


class AzureStacks(StackSupport[AzureSession]):
    keys_are_ids = True
    denies_new_for = REPLICATION_LAG
    worth_a_stock = WORTH_A_LIST

    def __init__(self, subscription: str) -> None:
        super().__init__("azure")
        self._subscription = subscription

    def stock(self, session: AzureSession, specs: Sequence[AzureSpec]) -> AzureStock:
        listed, inline, alone = list[ArmId](), list[ArmId](), list[ArmId]()
        for spec in specs:
            id = self._id(spec)
            if isinstance(spec, _INLINE):
                inline.append(id)
            else:
                (listed if _is_listed_in_full(spec, id) else alone).append(id)
        return AzureStock(session, listed=listed, inline=inline, alone=alone)

    def key(self, spec: AzureSpec) -> Key | None:
        return self._id(spec).key if stands_alone(spec) else None

    def id_key(self, spec: Any, id: object) -> Key:
        return str(id).lower()

    def canonical(self, spec: Any, field: str, value: Any) -> Any:
        if field == "group" and isinstance(spec, GenericResource):
            return self._id(value).key
        if isinstance(value, str) and (id := ArmId.find(value)):
            return id.within(self._subscription).key
        return place(value) if field == "location" else super().canonical(spec, field, value)

    def mentions(self, spec: AzureSpec) -> Iterable[Key]:
        ids = map(self._id, (spec, *spec._mentions()))
        keys = [each.key for id in ids for each in _with_containers(id)]
        return [*keys, *peering.awaited(spec, self._id)]

    def aliases(self, spec: AzureSpec) -> Iterable[Key]:
        return peering.offered(spec, self._id)

    def unsettled_by(self, spec: Any, need: Any, changes: Sequence[Change]) -> list[str]:
        return peering.unsettled_by(spec, self._id(need), changes, self._id)

    def check(self, specs: Mapping[Key, Any]) -> None:
        for spec in filter(lambda each: isinstance(each, AzureSpec), specs.values()):
            id = self._id(spec)
            kind, parent = BY_TYPE.get(id.type.lower()), specs.get(id.top.key)
            if kind and parent and (field := kind_of(kind).listed_in):
                listed, exactly = parent._listed(kind)
                if id.name.lower() in listed:
                    raise InvalidSpec(
                        f"{id.label} is given both on its own and in its parent's {field}"
                    )
            elif isinstance(parent, GenericResource) and len(id.path) == 2:
                listed, exactly = parent._listed_at(field := f"properties.{id.path[1][0]}")
                # Most children are not in their parent's JSON, where `Exactly` could remove them.
                exactly &= value_at(parent._json, field) is not None or kind is not None
            else:
                continue
            if exactly and id.name.lower() not in listed:
                raise InvalidSpec(
                    f"{id.label} would be removed by its parent's {field}=Exactly(...)"
                )

    def can_be_marked(self, spec: AzureSpec) -> bool:
        return spec._has_tags()

    def parent(self, spec: AzureSpec) -> Key | None:
        if isinstance(spec, KeptDisk):
            return spec.vm
        return (home := _home_of(self._id(spec))) and home.key

    def parent_spec(self, spec: AzureSpec) -> Spec | None:
        if not (home := _home_of(self._id(spec))):
            return None
        if kind := BY_TYPE.get(home.type.lower()):
            return kind(id=str(home))
        return GenericResource(id=str(home), api_version=home.version) if home.version else None

    def as_entry(self, child: AzureSpec) -> Entry | None:
        return entry_of_child(self._id(child))

    def is_a_setting(self, child: AzureSpec) -> bool:
        return issubclass(BY_TYPE.get(self._id(child).type.lower(), AzureSpec), NestableSpec)

    def is_a_part(self, child: AzureSpec) -> bool:
        return self._id(child).is_a(VirtualMachineExtension._type)

    def address(self, spec: AzureSpec, result: Any, keeper: AzureSpec) -> Address:
        """Its collection. A generic resource adds `?` and its API version, and perhaps its name."""
        id, home = self._id(spec), self._id(keeper).key
        if result and isinstance(spec, RoleAssignment):  # Another tool may have named it.
            id = replace(ArmId.parse(result.id), version=id.version)
        place = id.collection
        place = place[len(home) + 1 :] if place.lower().startswith(f"{home}/") else place
        if id.version:
            place += f"?{id.version}" + (f"?{id.name}" if arm_types.may_have_no_list(id) else "")
        return Address(place, id.name.lower())

    async def found_at(
        self, session: AzureSession, op: Operation, place: str, keeper: Any
    ) -> dict[str, Spec]:
        path, version, name = (*place.split("?"), "", "")[:3]
        collection = path if path.startswith("/") else f"{keeper.id}/{path}"
        sample = replace(ArmId.parse(f"{collection}/any"), version=version or None)
        found = dict[str, Spec]()
        for each in [name] if name else await names_beside(session, op, sample):
            id = f"{collection}/{each}"
            spec = GenericResource(id=id, api_version=version, body={}) if version else None
            found[each.lower()] = spec or BY_TYPE[sample.type.lower()](id=id)
        return found

    def is_lock(self, spec: AzureSpec) -> bool:
        return isinstance(spec, GenericResource) and management_locks.is_lock(self._id(spec))

    def blocks(self, lock: Any, result: Any, other: AzureSpec, *, deleting: bool) -> bool:
        levels = list(map(management_locks.level_in, (lock._json, result and result.body)))
        return management_locks.forbids(self._id(lock), levels, self._id(other), deleting=deleting)

    def can_restore(self, lock: Any) -> bool:
        return management_locks.level_in(lock._json) is not None

    def depends_on(self, spec: AzureSpec, result: Any) -> Iterable[Key]:
        own = self._id(spec)
        is_generic = isinstance(result, GenericResourceResult)
        used = _held_by(own, result.body) if is_generic else result.to_spec()._uses()
        # Only its spec knows whose identity has the role.
        used = [*used, *spec._uses()] if isinstance(spec, RoleAssignment) else used
        ids = (own, *map(self._id, used))
        return [each.key for id in ids for each in _with_containers(id)]

    def let_go(self, result: Any, used: Any) -> Spec | None:
        """Without its NSG or route table it would be more open than its owner meant."""
        result, id = as_typed.typed_result(result), ArmId.parse(used.id)
        if isinstance(result, NetworkInterfaceResult):
            is_optional = id.is_a(PublicIP._type) or id.is_a(LoadBalancer._type)
            return result._without(id.key) if is_optional else None
        if isinstance(result, SubnetResult) and folded(result.nat_gateway) == id.key:
            return spec_of(result).model_copy(update={"nat_gateway": REMOVE})
        if isinstance(result, IdentifiedResult) and id.is_a(UserAssignedIdentity._type):
            staying = [each for each in result.identities if folded(each) != id.key]
            return spec_of(result).model_copy(update={"identities": Exactly(staying)})
        return None

    def unique_values(self, spec: AzureSpec, result: Any) -> tuple[list[Unique], list[Unique]]:
        if isinstance(spec, GenericResource):
            return as_typed.unique_values(spec, self._id(spec), result)
        return spec._unique_values(self._id(spec), as_typed.typed_result(result))

    def needs_freed(self, spec: AzureSpec, result: Any, leaving: Collection[Entry]) -> list[Unique]:
        return spec._needs_freed(self._id(spec), result, leaving)

    def parked(self, result: Any, value: Unique, taken: Collection[Unique]) -> Spec | None:
        return parking.parked(as_typed.typed_result(result), value, taken)

    def parks_when_dropped(self, value: Unique, *, users_stay: bool) -> bool:
        """A VM restarts to give up a disk, a NIC or an address, and a subnet in use cannot move."""
        if value.scope == SOLE_USE:
            return users_stay or any(each in str(value.value) for each in _LOOSELY_HELD)
        return isinstance(value.scope, tuple) or (users_stay and isinstance(value.value, str))

    def can_evict(self, taker: Any, holder: Any) -> bool:
        return isinstance(taker, NestableSpec | NetworkSecurityGroup | RouteTable)

    def pairing(self, spec: Any, result: Any) -> Hashable | None:
        """The two directions of a peering."""
        remote = getattr(result or spec, "remote_network", None)
        return frozenset((self._id(spec).top.key, self._id(remote).key)) if remote else None

    def marks_in_text(self, spec: Any) -> bool:
        return isinstance(spec, SecurityRule) and rule_marks.has_room(spec.description)

    def looks_after(self, spec: Any, member: Any) -> bool:
        if not isinstance(member, _MarkedRule):
            return isinstance(member, KeptDisk)
        is_listed = self._id(member).name.lower() in spec._listed(SecurityRule)[0]
        return is_listed or (member.is_inline and isinstance(spec, NetworkSecurityGroup))

    def children(self, spec: AzureSpec, result: Any) -> Iterator[Spec]:
        for field, kind in _children(spec):
            inline = Inline(kind._path_in_parent())  # A generic result has them only in its JSON.
            names = (
                getattr(result, field)
                if hasattr(result, field)
                else inline.read(as_typed.raw_json(result))
            )
            listed = spec._listed(kind)[0]
            yield from (self._child(spec, kind, n) for n in names if n.lower() not in listed)

    def cascades(self, spec: AzureSpec) -> bool:
        return _kind_of(spec).cascades

    def inline_child(self, spec: AzureSpec, found: Any, change: Change) -> Spec | None:
        for field, kind in _children(spec):
            for each in unwrap(getattr(spec, field, None) or ())[0]:
                is_new = each.name.lower() not in map(str.lower, getattr(found, field))
                if is_new and change.field.rpartition(".")[0] == f"{field}.{each.name}":
                    return self._child(spec, kind, each.name)
        return None

    def occupies(self, spec: AzureSpec) -> Iterable[Key]:
        kind = BY_TYPE.get(self._id(spec).type.lower())
        links = occupying(kind) if kind and not kind._made_in_seconds else {}
        others = (spec._linked(name, link) for name, link in links.items())
        return [self._id(other).top.key for other in others if other]

    def touches(self, spec: AzureSpec) -> Iterable[Key]:
        return {self._id(each).top.key for each in (spec, *spec._mentions())}

    def layer(self, spec: AzureSpec) -> int:
        # What it is seen to use lifts it from there.
        is_low = isinstance(spec, GenericResource) and arm_types.may_be_used_unseen(self._id(spec))
        return 0 if is_low else _kind_of(spec).layer

    async def members(
        self, session: AzureSession, op: Operation, stack: str
    ) -> Sequence[tuple[Spec, int]]:
        # Filtered by tag, ARM would leave the tags out of its answer.
        wire, everything = session.wire, ArmId(self._subscription, "")
        found: list[AzureSpec] = []
        has_groups = False
        for collection in ("resourcegroups", "resources"):
            async for body in wire.pages(op, wire.url_of(everything, collection)):
                id, mark = ArmId.find(body["id"]), mark_on(body)
                if id and bears_exactly(mark, mark_of(id, stack)):
                    found += _spec_for(id, str(mark))
                elif id and is_kept_by(stack, body) and not body.get("managedBy"):
                    berth = Berth.of(body)
                    found.append(KeptDisk(id=str(id), vm=berth and berth.vm_beside(id).key))
                has_groups |= bool(id and id.is_a(NetworkSecurityGroup._type))
        found += await self._marked_rules(session, op, stack) if has_groups else ()
        return [(spec, self.layer(spec)) for spec in found]

    async def _marked_rules(self, session: AzureSession, op: Operation, stack: str) -> list[Any]:
        sample, found = ArmId(self._subscription, "").child(NetworkSecurityGroup._type, "*"), []
        url = session.wire.url_at(sample.collection, sample.api_version)
        async for group in session.wire.pages(op, url):
            for id, mark, _ in marked_rules(ArmId.parse(group["id"]), group):
                if mark.is_of(id, stack):
                    found.append(
                        _MarkedRule(id=str(id), is_inline=mark.record == rule_marks.INLINE)
                    )
        return found

    def _id(self, reference: Any) -> ArmId:
        return id_of(reference).within(self._subscription)

    def _child(self, parent: AzureSpec, kind: type[AzureSpec], name: str) -> AzureSpec:
        return kind(id=str(self._id(parent).child(kind._type, name)))


def _kind_of(spec: AzureSpec) -> Kind:
    """A top-level generic resource is taken for the kind that its ARM type has, if any."""
    if isinstance(spec, GenericResource) and (id := spec._arm_id()) == id.top:
        return kind_of(BY_TYPE.get(id.type.lower()) or spec)
    return kind_of(spec)


def _is_listed_in_full(spec: AzureSpec, id: ArmId) -> bool:
    """Whether a list shows all that is compared. `extra` could name anything that it leaves out."""
    is_networks = id.provider.lower() == "microsoft.network" and spec._listed_in_full
    is_known = is_networks or isinstance(spec, VirtualMachine | ManagedDisk)
    return is_known and not any(extras_in(spec))


def _home_of(id: ArmId) -> ArmId | None:
    """What it goes with: its top-level parent, or the group that a lock or a role is on."""
    if id != id.top:
        return id.top
    return id.resource_group if id.group and arm_types.keeps_tags(id) is False else None


def _held_by(id: ArmId, body: Any) -> Iterator[ArmId]:
    """Of what a body names, what Azure keeps from being deleted. Two peered vnets hold neither."""
    for other in ids_in(body):
        is_held = other.provider.lower() in ("microsoft.network", "microsoft.compute")
        if is_held and not other.top.is_a(id.type):
            yield other


def _children(spec: AzureSpec) -> list[tuple[str, Any]]:
    return [(field, kind.spec) for field, kind in _kind_of(spec).children.items()]


def _with_containers(id: ArmId) -> Iterator[ArmId]:
    yield id.resource_group
    for depth in range(len(id.path)):
        yield replace(id, path=id.path[: depth + 1])


def _spec_for(id: ArmId, mark: str) -> list[AzureSpec]:
    if version := mark.split(":")[3:4]:
        return [GenericResource(id=str(id), api_version=version[0])]
    return [kind(id=str(id))] if (kind := BY_TYPE.get(id.type.lower())) else []
