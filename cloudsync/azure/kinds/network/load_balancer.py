"""Load balancers, and references to their parts."""

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from cloudsync.adapter.engine import Unique
from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import Children, Entry, FrozenMapping, Naming, Part, folded, unwrap
from cloudsync.azure.ids import OF_THE_CLIENT, ArmId, declare_type, id_of
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.network.addresses import ADDRESS
from cloudsync.azure.kinds.network.balancer_parts import (
    Frontend,
    InboundNatRule,
    LoadBalancingRule,
    OutboundRule,
    PoolOrName,
    Probe,
)
from cloudsync.azure.kinds.network.balancer_writing import (
    LISTS,
    TYPE,
    Balancer,
    link_parts,
    members_by_name,
    part_id,
)
from cloudsync.azure.kinds.network.parts import Named, PartName
from cloudsync.azure.kinds.properties import Derived
from cloudsync.azure.kinds.resource import binding
from cloudsync.azure.kinds.spec import BY_ID, ById, distinct_ids, sole_uses, uniques
from cloudsync.azure.wire.documents import Body, copied, dig

MEMBERSHIP = "membership"

for _list in LISTS.values():
    declare_type(f"{TYPE}/{_list.path.rpartition('.')[2]}", _list.model._noun, None)


def _private_addresses(body: Body) -> dict[str, str]:
    addresses = {each["name"]: dig(each, ADDRESS) for each in LISTS["frontends"].members(body)}
    return {name: address for name, address in addresses.items() if address}


class _HasParts:
    def pool(self, name: str) -> "LoadBalancerPart":
        """A reference to one of its pools, for a NIC or a scale set."""
        return self._part("pool", name)

    def nat_rule(self, name: str) -> "LoadBalancerPart":
        """A reference to one of its NAT rules, for a NIC."""
        return self._part("nat_rule", name)

    def probe(self, name: str) -> "LoadBalancerPart":
        """A reference to one of its probes."""
        return self._part("probe", name)

    def frontend(self, name: str) -> "LoadBalancerPart":
        """A reference to one of its front ends."""
        return self._part("frontend", name)

    def _part(self: Any, kind: Any, name: str) -> "LoadBalancerPart":
        part = LoadBalancerPart(load_balancer=self, kind=kind, name=name)
        if (listed := unwrap(getattr(self, f"{kind}s"))[0]) is not None:
            names = [getattr(each, "name", each) for each in listed]
            if name.lower() not in map(folded, names):
                raise InvalidSpec(f"{name!r} is not among the load balancer's {kind}s: {names}")
        return part


class LoadBalancerResult(LocatedResult, _HasParts):
    """A load balancer."""

    frontends: tuple[Frontend, ...]
    """Its front ends. One has an `address` only if that is static."""
    pools: Annotated[tuple[str, ...], Derived(LISTS["pools"].read)]
    """The names of its pools."""
    probes: tuple[Probe, ...]
    """Its health checks."""
    rules: tuple[LoadBalancingRule, ...]
    """Its load-balancing rules."""
    nat_rules: tuple[InboundNatRule, ...]
    """Its inbound NAT rules."""
    outbound_rules: tuple[OutboundRule, ...]
    """Its outbound rules."""
    address: Annotated[
        str | None, Derived(lambda body: next(iter(_private_addresses(body).values()), None))
    ]
    """The first of its `addresses`. A public one is on its `PublicIP`."""
    addresses: Annotated[dict[str, str], Derived(_private_addresses)]
    """The private address of each front end that is in a subnet, by its name."""
    members: Annotated[
        dict[str, tuple[str, ...]], Derived(partial(members_by_name, field="pools"))
    ] = Field(repr=False)
    """For each pool, the ARM ids of the IP configurations in it."""
    nat_targets: Annotated[
        dict[str, tuple[str, ...]], Derived(partial(members_by_name, field="nat_rules"))
    ] = Field(repr=False)
    """For each NAT rule, the ARM id of the IP configuration that has it, if any."""

    if TYPE_CHECKING:

        def to_spec(self) -> "LoadBalancer": ...


class LoadBalancer(GroupedSpec, _HasParts):
    """A Standard load balancer, public or internal.

    Its lists are matched by name, and `Exactly` removes the others. It lets nothing in from the
    internet until an NSG allows that.

    - Removing a pool or NAT rule that a NIC is in is refused, and so is deleting the load balancer
      then. A stack first takes its own NICs out.
    - Deleting it also deletes the rules that its spec lists. If it has any others, the delete needs
      `cascade=True`.
    - A replacement keeps the NICs.
    """

    _noun = "load balancer"
    _type = TYPE
    _result = LoadBalancerResult
    _model = "LoadBalancer"
    _layer = 4
    _created_with = FrozenMapping({"sku.name": "Standard"})
    _bind = binding(LoadBalancerResult, Balancer)

    frontends: Annotated[Named[Frontend] | None, LISTS["frontends"]] = None
    """The addresses that it answers at. New `zones` on one, or removing the last one, needs a
    replacement.
    """
    pools: Annotated[Named[PoolOrName] | None, LISTS["pools"]] = None
    """Their names are enough. `pool(name)` refers to one."""
    probes: Annotated[Named[Probe] | None, LISTS["probes"]] = None
    """Health checks for its rules."""
    rules: Annotated[Named[LoadBalancingRule] | None, LISTS["rules"]] = None
    """Which ports it spreads over which pool."""
    nat_rules: Annotated[Named[InboundNatRule] | None, LISTS["nat_rules"]] = None
    """Which ports it forwards to single machines. `nat_rule(name)` refers to one."""
    outbound_rules: Annotated[Named[OutboundRule] | None, LISTS["outbound_rules"]] = None
    """How its pools' members reach the internet."""

    def _edit(self, draft: Draft) -> None:
        before = copied(draft.body)
        super()._edit(draft)
        link_parts(draft, ArmId.parse(draft.id_of(self)), self, before)

    def _unique_values(self, id: ArmId, result: Any) -> tuple[list[Unique], list[Unique]]:
        """A front end that its spec leaves out may have left a stack's code."""
        held = {each.name.lower(): each for each in result.frontends} if result else {}
        addresses = {folded(n): each for n, each in result.addresses.items()} if result else {}

        def values(frontend: Frontend, old: Frontend | None, address: str | None) -> list[Unique]:
            given = frontend.public_ip or frontend.public_ip_prefix or frontend.subnet
            where = frontend if given or not old else old
            if not where.subnet:
                return sole_uses(id, filter(None, [where.public_ip, where.public_ip_prefix]))
            static = None if frontend.address == "dynamic" else frontend.address
            return uniques(id_of(where.subnet).within(id.subscription).top.key, static or address)

        has = [u for name, each in held.items() for u in values(each, None, addresses.get(name))]
        wanted = ((each, each.name.lower()) for each in unwrap(self.frontends or ())[0])
        return has, [u for each, n in wanted for u in values(each, held.get(n), addresses.get(n))]

    def _needs_freed(self, id: ArmId, result: Any, leaving: Collection[Entry]) -> list[Unique]:
        found = []
        for field, joined in (("pools", result.members), ("nat_rules", result.nat_targets)):
            listed, exactly = unwrap(getattr(self, field) or ())
            names = {each.name.lower() for each in listed}
            for name, members in joined.items():
                if Entry(field, name.lower()) in leaving or (exactly and name.lower() not in names):
                    part = part_id(id, field, name)
                    found += [membership(ArmId.parse(each), part) for each in members]
        return found


LoadBalancerReference = Annotated[LoadBalancer | LoadBalancerResult | ById, BY_ID]


class LoadBalancerPart(Part):
    """A reference to a part of a load balancer, as `LoadBalancer.pool` and its like give."""

    _known_by: ClassVar[str] = ""  # Two load balancers may each have a pool of one name.

    load_balancer: LoadBalancerReference
    """Its ARM id, spec or result."""
    kind: Literal["pool", "nat_rule", "probe", "frontend"]
    """Which of its lists the part is in."""
    name: PartName
    """The part's name."""

    def _arm_id(self) -> ArmId:
        return part_id(id_of(self.load_balancer), f"{self.kind}s", self.name)


def membership(member: ArmId, part: ArmId) -> Unique:
    """What a NIC or a scale set must give up before that pool or NAT rule can go."""
    return Unique((MEMBERSHIP, member.top.key), part.key)


def part_at(value: Any) -> Any:
    """The reference that a part's ARM id stands for. Any other value is returned as it is."""
    if not isinstance(value, str):
        return value
    id = ArmId.parse(value)
    for kind in ("pool", "nat_rule", "probe", "frontend"):
        if id.top.is_a(TYPE) and part_id(id.top, f"{kind}s", id.name).key == id.key:
            balancer = (
                value.spec if isinstance(value, Naming) else str(id.top.within(OF_THE_CLIENT))
            )
            return {"load_balancer": balancer, "kind": kind, "name": id.name}
    raise ValueError(f"{id.label} is no part of a load balancer")


def _reference_to(kind: str) -> Any:
    def check(part: LoadBalancerPart) -> LoadBalancerPart:
        if part.kind != kind:
            raise ValueError(f"expected a load balancer's {kind}, and got its {part.kind}")
        return part

    def read(value: Any) -> Any:
        if isinstance(value, LoadBalancer | LoadBalancerResult):
            raise ValueError(f"expected a part of it, as in load_balancer.{kind}('name')")
        return part_at(value)

    return Annotated[LoadBalancerPart, BeforeValidator(read), AfterValidator(check)]


if TYPE_CHECKING:
    PoolReference = LoadBalancerPart | str
    NatRuleReference = LoadBalancerPart | str
    ProbeReference = LoadBalancerPart | str
else:
    PoolReference = _reference_to("pool")
    NatRuleReference = _reference_to("nat_rule")
    ProbeReference = _reference_to("probe")

Pools = Annotated[Children[PoolReference], distinct_ids]
NatRules = Annotated[Children[NatRuleReference], distinct_ids]
