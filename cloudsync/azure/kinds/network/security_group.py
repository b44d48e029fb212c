"""Network security groups and their rules."""

import ipaddress
import re
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, PlainValidator, Strict

from cloudsync.adapter.engine import Unique
from cloudsync.adapter.specs import AnyCase, Around, Naming, Text, as_part, cidr, unwrap
from cloudsync.azure.ids import ArmId, id_of
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.listing import Filters
from cloudsync.azure.kinds.network import rule_marks
from cloudsync.azure.kinds.network.application_group import (
    ApplicationGroupReference,
    ApplicationSecurityGroup,
    ApplicationSecurityGroupResult,
)
from cloudsync.azure.kinds.network.marked_rules import Group, Rule
from cloudsync.azure.kinds.properties import Inline, Links, OneOrMany, Property, Word, children_at
from cloudsync.azure.kinds.resource import binding
from cloudsync.azure.kinds.spec import (
    BY_ID,
    AzureResult,
    ById,
    NestableSpec,
    Nested,
    of_listed,
    uniques,
)
from cloudsync.azure.wire.documents import Body


def _is_tag(text: str) -> bool:
    """`*`, or a service tag such as `Storage.WestUS`. Which tags exist is Azure's to judge."""
    return re.fullmatch(r"\*|[A-Za-z][\w.]*", text) is not None


def _is_group(end: Any) -> bool:
    """Whether a rule's source or destination is an application security group, or its id."""
    return end.startswith("/") if isinstance(end, str) else isinstance(end, BaseModel | Mapping)


def _group(end: Any, as_reference: Callable[[Any], Any]) -> Any:
    if not isinstance(end, str) or isinstance(end, Naming):
        return as_reference(end)
    if not (id := ArmId.parse(end)).is_a(ApplicationSecurityGroup._type):
        raise ValueError(f"{id.label} is not an application security group")
    return end.strip()


def address_or_tag(text: str) -> str:
    if _is_tag(text):
        return text
    return cidr(text) if "/" in text else str(ipaddress.ip_address(text))


def _several(value: Any, *types: type) -> tuple[str, ...]:
    values = value if isinstance(value, list | tuple) else [value]
    values = [each.value if isinstance(each, Enum) else each for each in values]
    if not values:
        raise ValueError("give at least one, or '*' for any")
    if wrong := [each for each in values if type(each) not in types]:
        raise ValueError(f"expected {' or '.join(t.__name__ for t in types)}, got {wrong[0]!r}")
    texts = tuple(str(each).strip() for each in values)
    if len(texts) > 1 and (alone := [text for text in texts if _is_tag(text)]):
        raise ValueError(f"Azure takes {alone[0]!r} only on its own: use a rule for each")
    return texts


def _ports(value: Any) -> tuple[str, ...]:
    for port in (ports := _several(value, int, str)):
        ends = list(map(int, port.split("-"))) if re.fullmatch(r"[0-9]+(-[0-9]+)?", port) else []
        if port != "*" and not (ends and ends[0] <= ends[-1] <= 65535):
            raise ValueError(f"{port!r} is not a port, a range such as '8000-8099', or '*'")
    return ports


def _addresses(value: Any, as_reference: Callable[[Any], Any]) -> tuple[Any, ...]:
    ends = value if isinstance(value, list | tuple) else [value]
    if not any(map(_is_group, ends)):
        return tuple(map(address_or_tag, _several(value, str)))
    if not all(map(_is_group, ends)):
        raise ValueError("give addresses or application security groups, but not both")
    return tuple(_group(each, as_reference) for each in ends)


def _as_json(ends: Sequence[Any], as_reference: Callable[[Any], Any]) -> tuple[Any, ...]:
    return tuple(each if isinstance(each, str) else as_reference(each) for each in ends)


_Group = ApplicationSecurityGroup | ApplicationSecurityGroupResult
Ports = Annotated[Sequence[int | str] | int | str, PlainValidator(_ports)]
Addresses = Annotated[
    Sequence[str | _Group] | str | _Group,
    Around(_addresses, _as_json, inner=lambda union: ApplicationGroupReference),
]


class _End(OneOrMany):
    def edit(self, draft: Draft, name: str, value: Any) -> None:
        """On a new rule it matches anything by default, which the changes then show."""
        super().edit(draft, name, value or (("*",) if draft.creating else None))


class _Addresses(_End):
    """These have a third form, application security groups. Azure takes one form at a time."""

    @property
    def groups(self) -> Links:
        return Links(self.path.replace("AddressPrefix", "ApplicationSecurityGroups"))

    def read(self, body: Body) -> tuple[str, ...]:
        return self.groups.read(body) or super().read(body)

    def encode(self, draft: Draft, value: Sequence[Any]) -> tuple[str, ...]:
        return tuple(draft.id_of(each) if _is_group(each) else each for each in value)

    def write(self, draft: Draft, value: Sequence[str]) -> None:
        groups = [{"id": each} for each in value if _is_group(each)]
        super().write(draft, () if groups else value)
        draft.put(self.groups.path, groups or None)


class _Note(Property):
    def read(self, body: Body) -> str | None:
        text = super().read(body)
        return text and (rule_marks.without_mark(text) or None)

    def encode(self, draft: Draft, value: str) -> str | None:
        """An empty one is as good as none."""
        return value if value or self.read(draft.body) else None

    def write(self, draft: Draft, value: str) -> None:
        draft.put(self.path, rule_marks.keeping_mark(draft.get(self.path), value))


def _unmarked(description: str) -> str:
    if rule_marks.without_mark(description) != description:
        raise ValueError("the [cloudsync ...] at its end is cloudsync's own")
    return description


def _priorities(group: ArmId, rule: Any, old: Any) -> tuple[list[Unique], list[Unique]]:
    """The one that a rule has, and the one that it will have.

    Both lists also say where it allows or denies, which passes to nobody but tells what a rule may
    be parked beyond.
    """
    fields = "direction", "priority", "access"
    has = [getattr(old, name, None) for name in fields]
    wanted = [getattr(rule, name, None) or each for name, each in zip(fields, has, strict=True)]
    now, then = (uniques((group.key, way), n) for way, n, _ in (has, wanted))
    sorts = [u for way, n, sort in (has, wanted) for u in uniques(((group.key, way), sort), n)]
    return now + sorts, then + sorts


class SecurityRuleResult(AzureResult):
    """A security rule."""

    priority: int
    """The lowest number that matches decides."""
    direction: str
    """`"inbound"` or `"outbound"`."""
    access: str
    """`"allow"` or `"deny"`."""
    protocol: str
    """In lower case, such as `"tcp"`, or `"*"` for any."""
    source: tuple[str, ...]
    """Addresses, CIDR ranges, application security groups' ids, a service tag or `"*"`."""
    source_ports: tuple[str, ...]
    """Ports, ranges or `"*"`, as text."""
    destination: tuple[str, ...]
    """Addresses, CIDR ranges, application security groups' ids, a service tag or `"*"`."""
    destination_ports: tuple[str, ...]
    """Ports, ranges or `"*"`, as text."""
    description: str | None
    """Its note, if it has one."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        ends = {"source": self.source, "destination": self.destination}
        return super()._for_spec(values) | {
            name: [ApplicationSecurityGroup(id=id) for id in ids]
            for name, ids in ends.items()
            if any(map(_is_group, ids))
        }

    if TYPE_CHECKING:

        def to_spec(self) -> "SecurityRule": ...


class _RuleFilters(Filters):
    security_group: "SecurityGroupReference"


class SecurityRule(NestableSpec):
    """One rule, on its own or in a group's `rules`.

    A new one needs `priority`, `direction`, `access` and `protocol`. Ports and addresses take one
    value or several, and on a new rule default to `"*"`.

    A new `source` or `destination` replaces the old one, whether that was addresses, a service tag
    or application security groups.

    If a stack adds a rule to an NSG that it does not own, the rule gets a mark at the end of its
    description, which results leave out. So the rule is found even by a stack that owns nothing
    else, or after a `temporary()` block was killed. The mark needs 59 of the 140 characters, or 35
    for a rule in `rules`. Without that room, another of the stack's resources keeps the record, as
    it does for subnets and routes.
    """

    _noun = "security rule"
    _type = "Microsoft.Network/networkSecurityGroups/securityRules"
    _result = SecurityRuleResult
    _short_name = "rule"
    _model = "SecurityRule"
    _layer = 3
    _parent = "security_group"
    _listed_in = "rules"
    _identity = ("security_group", "name")
    _filters = _RuleFilters
    _bind = binding(SecurityRuleResult, Rule)

    security_group: (
        Annotated[
            "NetworkSecurityGroup | NetworkSecurityGroupResult | ById",
            BY_ID,
        ]
        | None
    ) = None
    """Its NSG's ARM id, spec or result. Leave it out in an NSG's `rules`."""
    priority: Annotated[
        Annotated[int, Strict(), Field(ge=100, le=4096)] | None,
        Property("properties.priority", required=True),
    ] = None
    """100 to 4096, and unique in its direction. The lowest number that matches decides."""
    direction: Annotated[
        AnyCase[Literal["inbound", "outbound"]] | None, Word("properties.direction", required=True)
    ] = None
    """As seen from the subnet or NIC that has the NSG."""
    access: Annotated[
        AnyCase[Literal["allow", "deny"]] | None, Word("properties.access", required=True)
    ] = None
    """What happens to the traffic that matches."""
    protocol: Annotated[
        AnyCase[Literal["tcp", "udp", "icmp", "esp", "ah", "*"]] | None,
        Word("properties.protocol", required=True),
    ] = None
    """`"*"` matches any."""
    source: Annotated[Addresses | None, _Addresses("properties.sourceAddressPrefix")] = None
    """Addresses and CIDR ranges, application security groups, or one tag: `"Internet"`."""
    source_ports: Annotated[Ports | None, _End("properties.sourcePortRange")] = None
    """Ports and ranges, such as `[22, "8000-8099"]`."""
    destination: Annotated[Addresses | None, _Addresses("properties.destinationAddressPrefix")] = (
        None
    )
    """As `source`. A service tag here is mostly `"VirtualNetwork"`."""
    destination_ports: Annotated[Ports | None, _End("properties.destinationPortRange")] = None
    """Ports and ranges, such as `443` or `[22, "8000-8099"]`."""
    description: Annotated[
        Annotated[Text, Field(max_length=rule_marks.LONGEST), AfterValidator(_unmarked)] | None,
        _Note(rule_marks.DESCRIPTION),
    ] = None
    """A note of up to 140 characters."""

    def _unique_values(self, id: ArmId, result: Any) -> tuple[list[Unique], list[Unique]]:
        return _priorities(id.top, self, result)

    def _uses(self) -> list[ArmId]:
        ends: tuple[Any, ...] = (*(self.source or ()), *(self.destination or ()))
        return [id_of(each) for each in ends if _is_group(each)] + self._named_in_extra()


class NetworkSecurityGroupResult(LocatedResult):
    """A network security group."""

    rules: tuple[str, ...]
    """The names of its rules, without Azure's default ones."""
    rule_details: Annotated[
        tuple[SecurityRuleResult, ...], children_at("properties.securityRules", SecurityRule)
    ] = Field(default=(), repr=False)
    """Those rules themselves."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        return super()._for_spec(values) | {"rules": list(map(as_part, self.rule_details))}

    if TYPE_CHECKING:

        def to_spec(self) -> "NetworkSecurityGroup": ...


class NetworkSecurityGroup(GroupedSpec):
    """A network security group.

    Deleting it also deletes the rules that its spec lists. If it has any others, the delete needs
    `cascade=True`.
    """

    _noun = "network security group"
    _type = "Microsoft.Network/networkSecurityGroups"
    _result = NetworkSecurityGroupResult
    _short_name = "NSG"
    _model = "NetworkSecurityGroup"
    _cascades = True
    _bind = binding(NetworkSecurityGroupResult, Group)

    rules: Annotated[Nested[SecurityRule] | None, Inline("properties.securityRules")] = None
    """Matched by name. `Exactly` removes the others, but never Azure's default rules."""

    def _unique_values(self, id: ArmId, result: Any) -> tuple[list[Unique], list[Unique]]:
        return of_listed(self.rules, result and result.rule_details, partial(_priorities, id))

    def _uses(self) -> list[ArmId]:
        rules = unwrap(self.rules or ())[0]
        return [id for rule in rules for id in rule._uses()] + self._named_in_extra()


SecurityGroupReference = Annotated[NetworkSecurityGroup | NetworkSecurityGroupResult | ById, BY_ID]

# Or a subclass in another module could not resolve the name of its parent's kind.
SecurityRule.model_rebuild()
