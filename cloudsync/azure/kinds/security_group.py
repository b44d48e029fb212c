"""Network security groups and their rules."""

import re
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, Strict

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import AnyCase, Children, Text, unwrap
from cloudsync.azure.documents import Body, dig, linked, names, one_or_many
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.addresses import address_or_tag, group_id, is_group, is_tag
from cloudsync.azure.kinds.child import ChildResource, unlisted
from cloudsync.azure.kinds.draft import Draft, folded, unordered
from cloudsync.azure.kinds.filters import Filters
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.results import basics, named
from cloudsync.azure.kinds.spec import (
    BY_ID,
    AzureResult,
    NestableSpec,
    by_name,
    distinct_names,
    only_named,
)
from cloudsync.azure.session import AzureSession

_RULES = "properties.securityRules"
# Each field's property for one value, and for several.
_ENDS = {
    f"{end}{suffix}": (f"properties.{end}{one}", f"properties.{end}{many}")
    for end in ("source", "destination")
    for suffix, one, many in (
        ("", "AddressPrefix", "AddressPrefixes"),
        ("_ports", "PortRange", "PortRanges"),
    )
}
# An address has a third form. Azure takes only one of the three at a time.
_GROUPS = {end: f"properties.{end}ApplicationSecurityGroups" for end in ("source", "destination")}
_WORDS = ("direction", "access", "protocol")


def _several(value: Any, *types: type) -> tuple[str, ...]:
    values = value if isinstance(value, list | tuple) else [value]
    values = [each.value if isinstance(each, Enum) else each for each in values]
    if not values:
        raise ValueError("give at least one, or '*' for any")
    if wrong := [each for each in values if type(each) not in types]:
        raise ValueError(f"expected {' or '.join(t.__name__ for t in types)}, got {wrong[0]!r}")
    texts = tuple(str(each).strip() for each in values)
    if len(texts) > 1 and (alone := [text for text in texts if is_tag(text)]):
        raise ValueError(f"Azure takes {alone[0]!r} only on its own: use a rule for each")
    return texts


def _ports(value: Any) -> tuple[str, ...]:
    for port in (ports := _several(value, int, str)):
        ends = list(map(int, port.split("-"))) if re.fullmatch(r"[0-9]+(-[0-9]+)?", port) else []
        if port != "*" and not (ends and ends[0] <= ends[-1] <= 65535):
            raise ValueError(f"{port!r} is not a port, a range such as '8000-8099', or '*'")
    return ports


def _addresses(value: Any) -> tuple[str, ...]:
    texts = _several(value, str)
    if len(set(map(is_group, texts))) > 1:
        raise ValueError("give addresses or application security groups, but not both")
    return tuple(map(group_id if is_group(texts[0]) else address_or_tag, texts))


Ports = Annotated[Sequence[int | str] | int | str, PlainValidator(_ports)]
Addresses = Annotated[Sequence[str] | str, PlainValidator(_addresses)]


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


class _RuleFilters(Filters):
    security_group: "SecurityGroupReference"


class SecurityRule(NestableSpec):
    """One rule, on its own or in a group's `rules`.

    A new one needs `priority`, `direction`, `access` and `protocol`. Ports and addresses take one
    value or several, and on a new rule default to `"*"`.
    """

    _noun = "security rule"
    _type = "Microsoft.Network/networkSecurityGroups/securityRules"
    _result = SecurityRuleResult
    _identity = ("security_group", "name")
    _filters = _RuleFilters

    security_group: (
        Annotated["NetworkSecurityGroup | NetworkSecurityGroupResult | str", BY_ID] | None
    ) = None
    """Its NSG's ARM id, spec or result. Leave it out in an NSG's `rules`."""
    priority: Annotated[int, Strict(), Field(ge=100, le=4096)] | None = None
    """100 to 4096, and unique in its direction. The lowest number that matches decides."""
    direction: AnyCase[Literal["inbound", "outbound"]] | None = None
    """As seen from the subnet or NIC that has the NSG."""
    access: AnyCase[Literal["allow", "deny"]] | None = None
    """What happens to the traffic that matches."""
    protocol: AnyCase[Literal["tcp", "udp", "icmp", "esp", "ah", "*"]] | None = None
    """`"*"` matches any."""
    source: Addresses | None = None
    """Addresses and CIDR ranges, application security groups' ids, or one tag: `"Internet"`."""
    source_ports: Ports | None = None
    """Ports and ranges, such as `[22, "8000-8099"]`."""
    destination: Addresses | None = None
    """As `source`. A service tag here is mostly `"VirtualNetwork"`."""
    destination_ports: Ports | None = None
    """Ports and ranges, such as `443` or `[22, "8000-8099"]`."""
    description: Annotated[Text, Field(max_length=140)] | None = None
    """A note of up to 140 characters."""

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_Rule":
        return _Rule(self, session, op, options)


class NetworkSecurityGroupResult(LocatedResult):
    """A network security group."""

    rules: tuple[str, ...]
    """The names of its rules, without Azure's default ones."""


class NetworkSecurityGroup(GroupedSpec):
    """A network security group."""

    _noun = "network security group"
    _type = "Microsoft.Network/networkSecurityGroups"
    _result = NetworkSecurityGroupResult

    rules: Annotated[Children[SecurityRule], by_name, only_named, distinct_names] | None = None
    """Matched by name. `Exactly` removes the others, but never Azure's default rules."""

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_SecurityGroup":
        return _SecurityGroup(self, session, op, options)


SecurityGroupReference = Annotated[NetworkSecurityGroup | NetworkSecurityGroupResult | str, BY_ID]


class _SecurityGroup(ArmResource[NetworkSecurityGroup, NetworkSecurityGroupResult]):
    model = "NetworkSecurityGroup"

    def references(self) -> Iterable[Any]:
        return [id for rule in unwrap(self.spec.rules or ())[0] for id in _groups_in(rule)]

    def edit(self, draft: Draft) -> None:
        draft.children("rules", _RULES, self.spec.rules, _edit_rule)

    async def contents(self, body: Body) -> Sequence[ArmId]:
        return unlisted(body, _RULES, (rule.name for rule in unwrap(self.spec.rules or ())[0]))

    def describe(self, body: Body) -> NetworkSecurityGroupResult:
        return NetworkSecurityGroupResult(**basics(body), rules=names(body, _RULES))


class _Rule(ChildResource[SecurityRule, SecurityRuleResult]):
    model = "SecurityRule"

    def references(self) -> Iterable[Any]:
        return _groups_in(self.spec)

    def edit(self, draft: Draft) -> None:
        _edit_rule(draft, self.spec)

    def describe(self, body: Body) -> SecurityRuleResult:
        fields: dict[str, Any] = {word: folded(dig(body, f"properties.{word}")) for word in _WORDS}
        fields |= {field: _end(body, field) for field in _ENDS}
        return SecurityRuleResult(
            **named(body),
            **fields,
            priority=dig(body, "properties.priority"),
            description=dig(body, "properties.description"),
        )


def _edit_rule(draft: Draft, rule: SecurityRule) -> None:
    words = {word: getattr(rule, word) for word in _WORDS}
    draft.require(priority=rule.priority, **words)
    draft.set("priority", "properties.priority", rule.priority)
    for field, word in words.items():
        draft.set(field, f"properties.{field}", word and word.capitalize(), folded)
    if rule.description or draft.get("properties.description"):
        draft.set("description", "properties.description", rule.description)
    for field in _ENDS:
        values = getattr(rule, field) or (("*",) if draft.creating else None)
        if values and draft.differs(field, _end(draft.body, field), values, unordered):
            _put_end(draft, field, values)


def _end(rule: Body, field: str) -> tuple[str, ...]:
    groups = linked(rule, _GROUPS[field]) if field in _GROUPS else ()
    return groups or one_or_many(rule, *_ENDS[field])


def _put_end(draft: Draft, field: str, values: Sequence[str]) -> None:
    groups = [{"id": each} for each in values if is_group(each)]
    draft.put_one_or_many(*_ENDS[field], () if groups else values)
    if field in _GROUPS:
        draft.put(_GROUPS[field], groups or None)


def _groups_in(rule: SecurityRule) -> list[str]:
    return [each for end in _GROUPS for each in getattr(rule, end) or () if is_group(each)]
