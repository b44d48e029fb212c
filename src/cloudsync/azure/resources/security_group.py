"""Network security groups and their rules."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, Strict

from cloudsync.azure.documents import Body, names
from cloudsync.azure.resources.draft import Draft, folded
from cloudsync.azure.resources.group import GroupedSpec, LocatedResult
from cloudsync.azure.resources.resource import ArmResource, basics
from cloudsync.azure.resources.spec import BY_ID, ChildName, address_or_tag, distinct_names, is_tag
from cloudsync.azure.session import AzureSession
from cloudsync.core.fields import AnyCase, Children, Text
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options
from cloudsync.core.specs import Part

_RULES = "properties.securityRules"


def _several(value: Any, *types: type) -> tuple[str, ...]:
    values = value if isinstance(value, list | tuple) else [value]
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
    return tuple(map(address_or_tag, _several(value, str)))


Ports = Annotated[Sequence[int | str] | int | str, PlainValidator(_ports)]
Addresses = Annotated[Sequence[str] | str, PlainValidator(_addresses)]


class SecurityRule(Part):
    """One rule. A new one needs `priority`, `direction`, `access` and `protocol`.

    Ports and addresses take one value or several, and on a new rule default to `"*"`.
    """

    name: ChildName
    priority: Annotated[int, Strict(), Field(ge=100, le=4096)] | None = None
    direction: AnyCase[Literal["inbound", "outbound"]] | None = None
    access: AnyCase[Literal["allow", "deny"]] | None = None
    protocol: AnyCase[Literal["tcp", "udp", "icmp", "esp", "ah", "*"]] | None = None
    source: Addresses | None = None
    """Addresses, CIDR ranges or a service tag."""
    source_ports: Ports | None = None
    destination: Addresses | None = None
    destination_ports: Ports | None = None
    description: Annotated[Text, Field(max_length=140)] | None = None


class NetworkSecurityGroupResult(LocatedResult):
    rules: tuple[str, ...]
    """Their names, without Azure's default rules."""


class NetworkSecurityGroup(GroupedSpec):
    """A network security group."""

    _kind = "network security group"
    _type = "Microsoft.Network/networkSecurityGroups"
    _result = NetworkSecurityGroupResult

    rules: Annotated[Children[SecurityRule], distinct_names] | None = None

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_SecurityGroup":
        return _SecurityGroup(self, session, op, options)


SecurityGroupReference = Annotated[NetworkSecurityGroup | NetworkSecurityGroupResult | str, BY_ID]


class _SecurityGroup(ArmResource[NetworkSecurityGroup, NetworkSecurityGroupResult]):
    model = "NetworkSecurityGroup"

    def edit(self, draft: Draft) -> None:
        draft.children("rules", _RULES, self.spec.rules, _edit_rule)

    def describe(self, body: Body) -> NetworkSecurityGroupResult:
        return NetworkSecurityGroupResult(**basics(body), rules=names(body, _RULES))


def _edit_rule(draft: Draft, rule: SecurityRule) -> None:
    words = {"direction": rule.direction, "access": rule.access, "protocol": rule.protocol}
    draft.require(priority=rule.priority, **words)
    draft.set("priority", "properties.priority", rule.priority)
    for field, word in words.items():
        draft.set(field, f"properties.{field}", word and word.capitalize(), folded)
    if rule.description or draft.get("properties.description"):
        draft.set("description", "properties.description", rule.description)
    for end in ("source", "destination"):
        for field, one, many in (
            (end, "AddressPrefix", "AddressPrefixes"),
            (f"{end}_ports", "PortRange", "PortRanges"),
        ):
            values = getattr(rule, field) or (("*",) if draft.creating else None)
            draft.one_or_many(field, f"properties.{end}{one}", f"properties.{end}{many}", values)
