"""What a stack needs to know of Azure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cloudsync.adapter.engine import Key, Operation, StackSupport
from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import Change, Part, Spec, bears_exactly, unwrap
from cloudsync.azure.documents import place
from cloudsync.azure.ids import NETWORK_TYPE, ArmId
from cloudsync.azure.kinds.connection import VirtualNetworkGatewayConnection
from cloudsync.azure.kinds.disk import ManagedDisk
from cloudsync.azure.kinds.gateway import VirtualNetworkGateway
from cloudsync.azure.kinds.generic import GenericResource
from cloudsync.azure.kinds.generic_paths import at, names_at
from cloudsync.azure.kinds.group import ResourceGroup
from cloudsync.azure.kinds.interface import NetworkInterface
from cloudsync.azure.kinds.local_gateway import LocalNetworkGateway
from cloudsync.azure.kinds.nat_gateway import NatGateway
from cloudsync.azure.kinds.network import VirtualNetwork
from cloudsync.azure.kinds.public_ip import PublicIP
from cloudsync.azure.kinds.route_table import Route, RouteTable
from cloudsync.azure.kinds.security_group import NetworkSecurityGroup, SecurityRule
from cloudsync.azure.kinds.spec import AzureSpec, NestableSpec
from cloudsync.azure.kinds.subnet import Subnet
from cloudsync.azure.kinds.vm_spec import VirtualMachine
from cloudsync.azure.marks import mark_of, mark_on
from cloudsync.azure.session import AzureSession

# Each uses only those before it. Most of what has no kind here sits on a network.
_LAYERS: list[tuple[type[AzureSpec], ...]] = [
    (ResourceGroup,),
    (PublicIP, NetworkSecurityGroup, RouteTable, ManagedDisk, LocalNetworkGateway),
    (NatGateway,),
    (VirtualNetwork,),
    (GenericResource,),
    (NetworkInterface, VirtualNetworkGateway),
    (VirtualMachine, VirtualNetworkGatewayConnection),
]
_LAYER_OF = {kind: layer for layer, kinds in enumerate(_LAYERS) for kind in kinds}
_KINDS = {kind._type.lower(): kind for kind in _LAYER_OF if kind is not GenericResource}
_CHILDREN: dict[type[AzureSpec], tuple[str, type[AzureSpec]]] = {
    VirtualNetwork: ("subnets", Subnet),
    NetworkSecurityGroup: ("rules", SecurityRule),
    RouteTable: ("routes", Route),
}


class AzureStacks(StackSupport[AzureSession]):
    keys_are_ids = True

    def __init__(self, subscription: str) -> None:
        super().__init__("azure")
        self._subscription = subscription

    def key(self, spec: AzureSpec) -> Key | None:
        if isinstance(spec, NestableSpec) and not (spec.id or getattr(spec, spec._parent_field())):
            return None
        return self._id(spec).key

    def id_key(self, spec: Any, id: object) -> Key:
        return str(id).lower()

    def canonical(self, spec: Any, field: str, value: Any) -> Any:
        if isinstance(value, str) and (id := ArmId.find(value)):
            return id.key
        return place(value) if field == "location" else super().canonical(spec, field, value)

    def mentions(self, spec: AzureSpec) -> Iterable[Key]:
        return [each.key for id in self._ids_in(spec) for each in _with_containers(id)]

    def check(self, specs: Mapping[Key, Any]) -> None:
        for spec in filter(lambda each: isinstance(each, AzureSpec), specs.values()):
            id = self._id(spec)
            if (parent := specs.get(id.top.key)) is None or _kind_of(parent) not in _CHILDREN:
                continue
            field, kind = _CHILDREN[_kind_of(parent)]
            if not id.is_a(kind._type):
                continue
            listed, exactly = _listed_in(parent)
            if id.name.lower() in listed:
                raise InvalidSpec(
                    f"{id.label} is given both on its own and in its parent's {field}"
                )
            if exactly:
                raise InvalidSpec(
                    f"{id.label} would be removed by its parent's {field}=Exactly(...)"
                )

    def can_be_marked(self, spec: AzureSpec) -> bool:
        if isinstance(spec, GenericResource) and spec.body is not None:
            return bool(spec.body.keys() & {"location", "tags"})
        return isinstance(spec, GenericResource) or len(self._id(spec).path) < 2

    def parent(self, spec: AzureSpec) -> Key | None:
        id = self._id(spec)
        return id.top.key if id != id.top else None

    def children(self, spec: AzureSpec, result: Any) -> Iterable[Spec]:
        if _kind_of(spec) not in _CHILDREN:
            return ()
        field, kind = _CHILDREN[_kind_of(spec)]
        is_generic, (listed, _) = isinstance(spec, GenericResource), _listed_in(spec)
        there = names_at(result.raw, _path_of(kind)) if is_generic else getattr(result, field)
        names = (name for name in there if name.lower() not in listed)
        return [kind(id=str(self._id(spec).child(kind._type, name))) for name in names]

    def cascades(self, spec: AzureSpec) -> bool:
        if isinstance(spec, GenericResource):  # A generic vnet stays while it has subnets.
            return _kind_of(spec) in (NetworkSecurityGroup, RouteTable)
        return _kind_of(spec) in _CHILDREN

    def inline_child(self, spec: AzureSpec, found: Any, change: Change) -> Spec | None:
        for parent, (field, kind) in _CHILDREN.items():
            listed = unwrap(getattr(spec, field, None) or ())[0] if isinstance(spec, parent) else ()
            for each in listed:
                is_new = each.name.lower() not in map(str.lower, getattr(found, field))
                if is_new and change.field.rpartition(".")[0] == f"{field}.{each.name}":
                    return kind(id=str(self._id(spec).child(kind._type, each.name)))
        return None

    def occupies(self, spec: AzureSpec) -> Iterable[Key]:
        if isinstance(spec, VirtualNetworkGateway) and spec.subnet:
            return [self._id(spec.subnet).top.key]
        if isinstance(spec, GenericResource) and _kind_of(spec) is VirtualNetworkGateway:
            return {id.top.key for id in self._ids_in(spec) if id.top.is_a(NETWORK_TYPE)}
        return ()

    def touches(self, spec: AzureSpec) -> Iterable[Key]:
        return {id.top.key for id in self._ids_in(spec)}

    def layer(self, spec: AzureSpec) -> int:
        return _LAYER_OF.get(_kind_of(spec), _LAYER_OF[VirtualNetwork])

    async def members(
        self, session: AzureSession, op: Operation, stack: str
    ) -> Sequence[tuple[Spec, int]]:
        # Filtered by tag, ARM would leave the tags out of its answer.
        wire, everything = session.wire, ArmId(self._subscription, "")
        found: list[AzureSpec] = []
        for collection in ("resourcegroups", "resources"):
            async for body in wire.pages(op, wire.url_of(everything, collection)):
                id, mark = ArmId.find(body["id"]), mark_on(body)
                if id and bears_exactly(mark, mark_of(id, stack)):
                    found += _spec_for(id, str(mark))
        return [(spec, self.layer(spec)) for spec in found]

    def _id(self, reference: Any) -> ArmId:
        id = reference._arm_id() if isinstance(reference, AzureSpec) else ArmId.parse(reference)
        return id.within(self._subscription)

    def _ids_in(self, value: Any) -> Iterator[ArmId]:
        """A spec's own id, and every id that its fields name."""
        if isinstance(value, AzureSpec) and self.key(value):
            yield self._id(value)
        for field, each in value:
            if field != "tags":  # An id in a tag is a note, and no reference.
                yield from self._named_by(each)

    def _named_by(self, value: Any) -> Iterator[ArmId]:
        value = unwrap(value)[0]
        if isinstance(value, AzureSpec) and self.key(value):
            yield self._id(value)
        elif isinstance(value, Part):
            yield from self._ids_in(value)
        elif isinstance(value, Mapping | tuple):
            for each in [*value, *value.values()] if isinstance(value, Mapping) else value:
                yield from self._named_by(each)
        elif id := ArmId.find(value):
            yield id


def _kind_of(spec: AzureSpec) -> type[AzureSpec]:
    """By its ARM type, so that a subclass or a generic resource is taken for what it is."""
    if isinstance(spec, GenericResource):
        return _KINDS.get(spec._arm_id().type.lower(), GenericResource)
    return _KINDS.get(spec._type.lower(), type(spec))


def _listed_in(parent: AzureSpec) -> tuple[set[str], bool]:
    """The names of the children in its spec, and whether it removes any others."""
    field, kind = _CHILDREN[_kind_of(parent)]
    if isinstance(parent, GenericResource):
        names, given = names_at(parent.body, _path_of(kind)), at(parent.body, _path_of(kind))
        return set(map(str.lower, names)), unwrap(given)[1]
    listed, exactly = unwrap(getattr(parent, field, None) or ())
    return {each.name.lower() for each in listed}, exactly


def _path_of(children: type[AzureSpec]) -> str:
    return f"properties.{children._type.rpartition('/')[2]}"


def _with_containers(id: ArmId) -> Iterator[ArmId]:
    yield id.resource_group
    for depth in range(len(id.path)):
        yield replace(id, path=id.path[: depth + 1])


def _spec_for(id: ArmId, mark: str) -> list[AzureSpec]:
    if version := mark.split(":")[3:4]:
        return [GenericResource(id=str(id), api_version=version[0])]
    return [kind(id=str(id))] if (kind := _KINDS.get(id.type.lower())) else []
