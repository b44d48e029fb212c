"""Network interfaces."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator

from cloudsync.adapter.engine import Lock, Unique
from cloudsync.adapter.specs import (
    REMOVE,
    At,
    Exactly,
    Flag,
    FrozenMapping,
    Removable,
    folded,
    unwrap,
)
from cloudsync.azure.ids import ArmId, id_of
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.network.addresses import PrivateAddress
from cloudsync.azure.kinds.network.application_group import ApplicationGroups
from cloudsync.azure.kinds.network.ip_configurations import (
    CONFIGURATIONS,
    GROUPS,
    NAT_RULES,
    POOLS,
    IPConfiguration,
    Secondary,
    joined,
    share_with_secondaries,
)
from cloudsync.azure.kinds.network.load_balancer import NatRules, Pools, membership
from cloudsync.azure.kinds.network.parts import Memberships, Named
from cloudsync.azure.kinds.network.public_ip import PublicIPReference
from cloudsync.azure.kinds.network.security_group import SecurityGroupReference
from cloudsync.azure.kinds.network.subnet import SubnetReference
from cloudsync.azure.kinds.properties import Derived, Link, Property
from cloudsync.azure.kinds.resource import ArmResource, binding, lock_on
from cloudsync.azure.kinds.spec import BY_ID, ById, sole_uses, uniques
from cloudsync.azure.wire.documents import PRIMARY, Body, dig, primary

_PRIMARY = f"{CONFIGURATIONS}.{PRIMARY}"
_ADDRESS = f"{_PRIMARY}.properties.privateIPAddress"
_METHOD = f"{_PRIMARY}.properties.privateIPAllocationMethod"
_SUBNET = f"{_PRIMARY}.properties.subnet"
_GROUPS = Memberships(f"{_PRIMARY}.{GROUPS}")
_MACHINE = "properties.virtualMachine.id"


def _not_ipv6(address: str) -> str:
    if ":" in address:
        raise ValueError("the primary address is IPv4. Give this one in ip_configurations")
    return address


def private_addresses(interface: Body) -> tuple[str, ...]:
    return _of_each_configuration(interface, "properties.privateIPAddress")


def public_ips(interface: Body) -> tuple[str, ...]:
    return _of_each_configuration(interface, "properties.publicIPAddress.id")


def network_of(interface: Body) -> str:
    return network_around(dig(interface, f"{_SUBNET}.id"))


def network_around(subnet: Any) -> str:
    return folded(subnet).partition("/subnets/")[0]


def _changes_network(old: Any, new: Any) -> bool:
    return network_around(old) != network_around(new)


def _of_each_configuration(interface: Body, path: str) -> tuple[str, ...]:
    """The primary one's comes first."""
    configurations = dig(interface, CONFIGURATIONS) or []
    values = (dig(each, path) for each in [primary(configurations), *configurations])
    return tuple(dict.fromkeys(filter(None, values)))


def _is_static(interface: Body) -> bool:
    return folded(dig(interface, _METHOD)) == "static"


class NetworkInterfaceResult(LocatedResult):
    """A network interface."""

    subnet: str | None
    """The subnet's ARM id."""
    address: Annotated[str | None, Property(_ADDRESS)]
    """The primary private address."""
    addresses: Annotated[tuple[str, ...], Derived(private_addresses)]
    """The private addresses of all its IP configurations, the primary one first."""
    static: Annotated[bool, Derived(_is_static)]
    """Whether `address` is static."""
    public_ip: str | None
    """The public IP's ARM id, if it has one."""
    security_group: str | None
    """The NSG's ARM id, if it has one of its own."""
    ip_forwarding: bool
    """Whether it may pass on traffic for other addresses."""
    accelerated_networking: bool
    """Whether it uses SR-IOV."""
    attached_to: Annotated[str | None, Property(_MACHINE)]
    """The ARM id of the VM that has it, if any."""
    pools: tuple[str, ...] = ()
    """The ARM ids of the load balancers' pools that it is in."""
    nat_rules: tuple[str, ...] = ()
    """The ARM ids of the NAT rules that lead to it."""
    application_security_groups: tuple[str, ...] = ()
    """The ARM ids of those that it is in."""
    ip_configurations: tuple[IPConfiguration, ...] = ()
    """Those beside the primary one. One has an `address` only if that is static."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        return super()._for_spec(values) | {"address": self.address if self.static else None}

    def _without(self, used: str) -> "NetworkInterface":
        """The spec that takes its IP configurations off a resource, or off a part of one."""

        def is_used(reference: Any) -> bool:
            return used in (id_of(reference).key, id_of(reference).top.key)

        def update(each: Any) -> dict[str, Any]:
            lists = {name: getattr(each, name) or () for name in ("pools", "nat_rules")}
            staying = {
                name: Exactly([link for link in links if not is_used(link)])
                for name, links in lists.items()
                if any(map(is_used, links))
            }
            has_it = each.public_ip and is_used(each.public_ip)
            return staying | ({"public_ip": REMOVE} if has_it else {})

        others = [
            IPConfiguration(name=c.name, **update(c)) for c in self.ip_configurations if update(c)
        ]
        return NetworkInterface(id=self.id, ip_configurations=others or None, **update(self))

    if TYPE_CHECKING:

        def to_spec(self) -> "NetworkInterface": ...


class _Interface(ArmResource[Any, NetworkInterfaceResult]):
    async def locks(self, *, deleting: bool) -> list[Lock]:
        """NICs join a pool side by side, as Kubernetes' cloud-provider-azure has them do.

        Azure refuses many at once that take NAT rules (Azure/azure-powershell#4889).
        """
        rules = map(self.id_of, joined(self.spec, "nat_rules"))
        return await super().locks(deleting=deleting) + [lock_on(r, exclusive=True) for r in rules]


class NetworkInterface(GroupedSpec):
    """A network interface. Creating one needs `subnet`.

    Its fields are about its primary IP configuration, and `ip_configurations` has the others. Its
    lists merge with what is there, and `Exactly` removes the rest.

    Many NICs can join a load balancer's pool at once, and a change of the load balancer waits for
    them. NICs with `nat_rules` are written one at a time.

    For IPv6, the vnet needs an IPv6 range, the subnet a /64 in its `prefixes`, and the NIC an
    `IPConfiguration(name="v6", ip_version=6)`.
    """

    _noun = "network interface"
    _type = "Microsoft.Network/networkInterfaces"
    _result = NetworkInterfaceResult
    _short_name = "NIC"
    _model = "NetworkInterface"
    _layer = 5
    _created_with = FrozenMapping({f"{_PRIMARY}.name": "ipconfig1", _METHOD: "Dynamic"})
    _answers_in_full = True
    _bind = binding(NetworkInterfaceResult, _Interface)

    subnet: Annotated[
        SubnetReference | None, Link(_SUBNET, immutable=_changes_network, required=True)
    ] = None
    """In the NIC's region. It can change within its vnet, which restarts the NIC's VM."""
    address: Annotated[Annotated[PrivateAddress, AfterValidator(_not_ipv6)] | None, At()] = None
    """A static private address, or `"dynamic"`, the default. A new one restarts the NIC's VM."""
    public_ip: Annotated[
        Removable[PublicIPReference] | None,
        Link(f"{_PRIMARY}.properties.publicIPAddress", exposes=True),
    ] = None
    """`REMOVE` detaches it. No traffic comes in by it until an NSG allows that."""
    security_group: Annotated[
        Removable[SecurityGroupReference] | None, Link("properties.networkSecurityGroup")
    ] = None
    """An NSG that applies besides the subnet's. `REMOVE` detaches it."""
    ip_forwarding: Annotated[Flag | None, Property("properties.enableIPForwarding")] = None
    """Whether it may pass on traffic for other addresses. Off by default."""
    accelerated_networking: Annotated[
        Flag | None, Property("properties.enableAcceleratedNetworking")
    ] = None
    """Whether it uses SR-IOV, which its VM's size must support. Off by default. A change takes
    effect only once its VM has been deallocated and started.
    """
    pools: Annotated[Pools | None, Memberships(f"{_PRIMARY}.{POOLS}")] = None
    """Load balancers' pools to be in: `[load_balancer.pool("web")]`, or their ARM ids."""
    nat_rules: Annotated[NatRules | None, Memberships(f"{_PRIMARY}.{NAT_RULES}")] = None
    """NAT rules that lead to it: `[load_balancer.nat_rule("ssh")]`, or their ARM ids."""
    application_security_groups: Annotated[ApplicationGroups | None, _GROUPS] = None
    """Those to be in, with all its IPv4 addresses."""
    ip_configurations: Annotated[
        Named[IPConfiguration] | None, Secondary(CONFIGURATIONS, model=IPConfiguration)
    ] = None
    """Further addresses, such as an IPv6 one. They are matched by name."""

    def _unique_values(self, id: ArmId, result: Any) -> tuple[list[Unique], list[Unique]]:
        """A link that its spec leaves out may have left a stack's code."""

        def links(holder: Any) -> list[Unique]:
            parts = (
                id_of(each).within(id.subscription) for each in joined(holder, "pools", "nat_rules")
            )
            sole = sole_uses(id, joined(holder, "public_ip", "nat_rules"))
            return [*sole, *(membership(id, part) for part in parts)]

        has, will_have = list[Unique](), links(self)
        if result:
            has = links(result) + uniques(network_around(result.subnet), *result.addresses)
        if subnet := self.subnet or (result and result.subnet):
            subnet = id_of(subnet).within(id.subscription)
            stays = result and folded(result.subnet) == subnet.key
            given = None if self.address == "dynamic" else self.address
            will_have += uniques(subnet.top.key, given or (result.address if stays else None))
            others = (each.address for each in unwrap(self.ip_configurations or ())[0])
            will_have += uniques(subnet.top.key, *(each for each in others if each != "dynamic"))
        return has, will_have

    def _edit(self, draft: Draft) -> None:
        former_groups = _GROUPS.read(draft.body)
        super()._edit(draft)
        share_with_secondaries(draft, former_groups)
        if not draft.creating and any(c.field == "subnet" and not c.needs for c in draft.changes):
            if draft.get(_MACHINE):
                draft.demand("subnet", "restart")
            if self.address == "dynamic" or not _is_static(draft.body):
                draft.put(_ADDRESS, None)
        wanted, held = self.address, draft.get(_ADDRESS)
        current = held if _is_static(draft.body) else "dynamic"
        if wanted in (None, current):
            return
        moves = draft.get(_MACHINE) and wanted not in ("dynamic", held)
        draft.note(
            "address", None if draft.creating else current, wanted, "restart" if moves else None
        )
        draft.put(_METHOD, "Dynamic" if wanted == "dynamic" else "Static")
        if wanted != "dynamic":
            draft.put(_ADDRESS, wanted)

    @classmethod
    def _guard(cls, before: Body, draft: Draft) -> None:
        """A new primary address or subnet restarts the NIC's VM."""
        for path in (_ADDRESS, f"{_SUBNET}.id") if dig(before, _MACHINE) else ():
            if draft.get(path) and folded(draft.get(path)) != folded(dig(before, path)):
                draft.demand(CONFIGURATIONS, "restart")


InterfaceReference = Annotated[NetworkInterface | NetworkInterfaceResult | ById, BY_ID]
