"""Security groups."""

import ipaddress
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias, cast

from pydantic import BeforeValidator, Field, Strict, model_validator

from cloudsync.adapter.engine import Lock, Operation, Options, Resource, Step
from cloudsync.adapter.errors import InvalidSpec, NotFound
from cloudsync.adapter.specs import (
    AnyCase,
    At,
    Change,
    Children,
    Cidr,
    Entry,
    FrozenMapping,
    Holdings,
    Result,
    Unsayable,
    Values,
    bears_exactly,
    mark_for,
    names_a_secret,
    unwrap,
    without_logins,
)
from cloudsync.adapter.wire import MASK
from cloudsync.opennebula.kinds.draft import Draft
from cloudsync.opennebula.kinds.entries import dropped_from, entries_of, extra_entries
from cloudsync.opennebula.kinds.extra import ExtensiblePart, PartExtra, entries_in
from cloudsync.opennebula.kinds.fields import BY_ID_OR_NAME, not_empty_since
from cloudsync.opennebula.kinds.marks import MARK
from cloudsync.opennebula.kinds.naming import rule_with_names
from cloudsync.opennebula.kinds.networking.rollout import RolledOut, vms_of
from cloudsync.opennebula.kinds.networking.stored_rule import MEANING, StoredRule
from cloudsync.opennebula.kinds.spec import OwnedResult, OwnedSpec
from cloudsync.opennebula.kinds.templated import OpenNebulaSpec
from cloudsync.opennebula.kinds.usage import User
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.wire.documents import Document, ids_in, names_in
from cloudsync.opennebula.wire.objects import NETWORK, ROUTER, SECURITY_GROUP, TEMPLATE, VM
from cloudsync.opennebula.wire.templates import Vector, vectors

if TYPE_CHECKING:  # Networks refer to security groups too. pydantic finds these in the package.
    from cloudsync.opennebula.kinds.networking.network import VirtualNetwork, VirtualNetworkResult

_PORTS_IN_A_RULE = 15
_ONLY_THOSE_THAT_FAILED = True


def _port(value: Any) -> str:
    found = re.fullmatch(r"(\d{1,5})(?:[-:](\d{1,5}))?", str(value), re.ASCII)
    ends = [int(end) for end in found.groups() if end] if found else []
    if not ends or ends != sorted(ends) or ends[-1] > 65535:
        raise ValueError(f"expected a port such as 22, or a range such as '80-90', got {value!r}")
    return "-".join(map(str, ends))


def _fields_of(stored: Vector) -> dict[str, Any]:
    """From a rule as a result has it."""
    rule = {key: value for key, value in stored.items() if value}
    fields: dict[str, Any] = {"direction": rule.get("RULE_TYPE"), "protocol": rule.get("PROTOCOL")}
    if "RANGE" in rule:
        fields["ports"] = names_in(rule["RANGE"])
    numbers = {"NETWORK_ID": "network", "ICMP_TYPE": "icmp_type", "ICMPV6_TYPE": "icmp_type"}
    fields |= {field: int(rule[key]) for key, field in numbers.items() if key in rule}
    blocks = []
    if "IP" in rule:
        first = ipaddress.ip_address(rule["IP"])
        last = first + int(rule.get("SIZE", 1)) - 1
        blocks = list(ipaddress.summarize_address_range(first, last))
        fields["addresses"] = str(blocks[0])
    if len(blocks) > 1 or "MAC" in rule:
        raise ValueError("a SecurityRule cannot say these addresses, which are no CIDR range")
    return fields


class SecurityRule(ExtensiblePart):
    """Traffic to admit. A rule has no name, so all of its fields together tell it from others."""

    _keys_of_fields = FrozenMapping(
        {"RULE_TYPE": "direction", "PROTOCOL": "protocol", "RANGE": "ports"}
        | {"NETWORK_ID": "network", "ICMP_TYPE": "icmp_type", "ICMPV6_TYPE": "icmp_type"}
    )

    direction: AnyCase[Literal["inbound", "outbound"]]
    """As seen from the VM."""
    protocol: AnyCase[Literal["tcp", "udp", "icmp", "icmpv6", "ipsec", "all"]]
    """Only `"tcp"` and `"udp"` take `ports`."""
    ports: (
        Annotated[
            Values[Annotated[int | str, BeforeValidator(_port)]],
            not_empty_since("OpenNebula would admit every port. If that is meant, leave it out"),
        ]
        | None
    ) = None
    """Such as `[22, "8000-8100"]`. All, if it is left out."""
    addresses: Cidr | None = None
    """The other side. Anywhere, unless this or `network` is given."""
    network: (
        Annotated["VirtualNetwork | VirtualNetworkResult | int | str", BY_ID_OR_NAME] | None
    ) = None
    """The other side, as all the addresses of a network. In place of `addresses`."""
    icmp_type: Annotated[int, Strict(), Field(ge=0, le=255)] | None = None
    """For `"icmp"` and `"icmpv6"`, such as 8 for a ping. All by default."""
    extra: PartExtra = None
    """Its other keys, such as `IP` and `SIZE` for addresses that are no CIDR range."""

    @model_validator(mode="before")
    @classmethod
    def _from_result(cls, value: Any) -> Any:
        return _fields_of(value) if isinstance(value, dict) and "RULE_TYPE" in value else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.ports and self.protocol not in ("tcp", "udp"):
            raise ValueError("ports= is only for tcp and udp")
        if sum(1 + str(port).count("-") for port in self.ports or ()) > _PORTS_IN_A_RULE:
            raise ValueError(f"a rule takes {_PORTS_IN_A_RULE} ports, and a range counts as two")
        if self.icmp_type is not None and not self.protocol.startswith("icmp"):
            raise ValueError("icmp_type= is only for icmp and icmpv6")
        span = entries_in(self.extra).keys() & {"IP", "SIZE"}
        if sum((bool(self.addresses), self.network is not None, bool(span))) > 1:
            both = (
                "addresses= or network=" if not span else "IP in extra, or addresses= or network="
            )
            raise ValueError(f"give either {both}, not both")
        if len(span) == 1:
            raise ValueError("extra: IP and SIZE go together")
        if self.addresses and ipaddress.ip_network(self.addresses).num_addresses >= 2**32:
            raise ValueError("a rule takes under 2**32 addresses. For anywhere, give none")
        return self


if TYPE_CHECKING:
    _GivenRule: TypeAlias = SecurityRule | Vector
else:
    _GivenRule = SecurityRule


def _as_given(stored: Vector) -> SecurityRule | Unsayable:
    try:
        return SecurityRule(**_fields_of(stored))
    except (InvalidSpec, ValueError):
        return Unsayable(f"a SecurityRule cannot say {rule_summary(stored)!r}")


class SecurityGroupResult(OwnedResult):
    """A security group as it was last seen."""

    rules: tuple[StoredRule, ...]
    """A spec's `rules` takes them back. A key that names a secret has a mask."""
    vms: tuple[int, ...]
    """The ids of the VMs that use it."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        return super()._for_spec(values) | {"rules": list(map(_as_given, self.rules))}

    if TYPE_CHECKING:

        def to_spec(self) -> "SecurityGroup": ...


class SecurityGroup(OwnedSpec):
    """A security group. With `rules`, `ensure` returns once its running VMs have them.

    `ensure` names the VMs that failed to take the rules, and the next run retries them. oned does
    not report whether a host has applied a group's removal.

    If a stack adds a rule to a group that it does not own, the rule gets a `CLOUDSYNC_MARK`, which
    results leave out. So `destroy` removes the rule, also after a `temporary()` block was killed.
    """

    _noun = "security group"
    _api = SECURITY_GROUP
    _result = SecurityGroupResult
    _structured = ("RULE",)

    rules: Annotated[Children[_GivenRule] | None, At()] = None
    """They are added to those that it has. `Exactly` also removes the rest."""

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> "_Group":
        return _Group(self, session, op, options)

    @classmethod
    def _details(cls, state: Document) -> dict[str, Any]:
        rules = [
            {k: MASK if names_a_secret(k) else without_logins(v) for k, v in x.items() if k != MARK}
            for x in state.vectors("TEMPLATE/RULE")
        ]
        return {"rules": rules, "vms": vms_of(state)}


SecurityGroupReference = Annotated[SecurityGroup | SecurityGroupResult | int | str, BY_ID_OR_NAME]


class _Group(RolledOut[SecurityGroup, SecurityGroupResult]):
    referrers = (TEMPLATE, NETWORK, ROUTER)
    _applied = False

    async def own_holdings(self, state: Document | None) -> Holdings:
        declared, keys = [], set[Entry]()
        for rule in cast("Sequence[SecurityRule]", unwrap(self.spec.rules or ())[0]):
            with suppress(NotFound):  # Its network is yet to be made, or has just been deleted.
                declared.append(rule_summary(await self._vector(rule)))
                keys |= extra_entries(Entry("rules", declared[-1]), _remarks(rule._extra_values()))
        held = list(map(rule_summary, state.vectors("TEMPLATE/RULE"))) if state else []
        own = await self._marked_rules(state)
        notable = {
            Entry("rules", each): f"rule {await rule_with_names(each, self.name_of)}"
            for each in held
            if each not in own
        }
        entries = entries_of("rules", declared) | keys, entries_of("rules", held)
        for each in state.vectors("TEMPLATE/RULE") if state else ():
            entries[1].update(extra_entries(Entry("rules", rule_summary(each)), _remarks(each)))
        return Holdings(*entries, notable, are_contents=True)

    def trouble(self, state: Document) -> Change | None:
        failed = state.numbers("ERROR_VMS/ID")
        return Change("vms_without_the_rules", failed, []) if failed else None

    async def steps_for(self, state: Document, draft: Draft) -> list[Step]:
        # An update goes out to all of its VMs, those that failed before among them.
        if update := self.update(state, draft):
            return [update]
        if self._applied or not (self._manages_rules and (failed := self.trouble(state))):
            return []
        return [self.step("commit", "commit", state.id, _ONLY_THOSE_THAT_FAILED, changes=[failed])]

    @property
    def _manages_rules(self) -> bool:
        """A stack that has no rules may have had some, which a VM could still be left with."""
        return self.spec.rules is not None or bool(self.options.stack)

    async def after(self, verb: str, id: int | None) -> None:
        self._applied |= verb in ("update", "commit")

    async def ready(self, state: Document) -> Document:
        return await self.until_applied(state, "rules") if self._manages_rules else state

    def users(self, state: Document) -> list[User]:
        return [User(VM, id) for id in vms_of(state)]

    def is_referred_to(self, state: Document, user: Document) -> bool:
        parts = [user.vector("TEMPLATE"), *user.vectors("TEMPLATE/*"), *user.vectors("AR_POOL/AR")]
        return any(state.id in ids_in(part.get("SECURITY_GROUPS", "")) for part in parts)

    async def add_to(self, draft: Draft, state: Document | None) -> None:
        rules, exactly = cast("tuple[Sequence[SecurityRule], bool]", unwrap(self.spec.rules or ()))
        wanted = {rule_summary(vector): vector for vector in [await self._vector(x) for x in rules]}
        have = {rule_summary(vector): vector for vector in vectors(draft.before, "RULE")}
        marked = set() if "rules" in self.options.ignore else await self._marked_rules(state)
        gone = have.keys() if exactly else self.recall.dropped("rules") | marked
        dropped = dict.fromkeys(key for key in have if key in gone and key not in wanted)
        added = {key: vector for key, vector in wanted.items() if key not in have}
        stack = self.options.stack
        if added and stack and state and not (self.recall.claiming or self.bears_our_mark(state)):
            me = await self.session.user_id(self.op)
            added = {k: v | {MARK: _mark(state, me, k, stack)} for k, v in added.items()}
        edits: list[Change] = []
        for rule in rules:
            if (key := rule_summary(await self._vector(rule))) in have:
                left = dropped_from(self.recall, Entry("rules", key))
                have[key], more = rule._with_extra(
                    f"rules.{key}", have[key], left, is_its_own=lambda name: name not in MEANING
                )
                edits += more
        if added or dropped or edits:
            draft.put(
                "RULE",
                [vector for key, vector in (have | added).items() if key not in dropped],
                *(Change(f"rules.{key}", True, False) for key in dropped),
                *(Change(f"rules.{key}", False, True) for key in added),
                *edits,
            )

    async def _marked_rules(self, state: Document | None) -> set[str]:
        if not (state and (stack := self.options.stack)):
            return set()
        return rules_marked_by(stack, await self.session.user_id(self.op), state)

    async def _vector(self, rule: SecurityRule) -> Vector:
        vector = {"RULE_TYPE": rule.direction.upper(), "PROTOCOL": rule.protocol.upper()}
        if rule.ports:
            vector["RANGE"] = ",".join(map(str, rule.ports)).replace("-", ":")
        if rule.addresses:
            block = ipaddress.ip_network(rule.addresses)
            vector |= {"IP": str(block.network_address), "SIZE": str(block.num_addresses)}
        if rule.network is not None:
            vector["NETWORK_ID"] = str((await self.resolve(NETWORK, rule.network)).id)
        if rule.icmp_type is not None:
            vector[f"{rule.protocol.upper()}_TYPE"] = str(rule.icmp_type)
        return vector | rule._extra_values()


def _remarks(rule: Vector) -> set[str]:
    """The keys that do not tell one rule from another."""
    return rule.keys() - set(MEANING)


def rule_summary(rule: Vector) -> str:
    """Equal for rules that admit the same, however they are spelt."""
    rule = rule | {"RANGE": ",".join(sorted(names_in(rule.get("RANGE", ""))))}
    words = (
        rule[key] if key in MEANING[:2] else f"{key}={rule[key]}"
        for key in MEANING
        if rule.get(key)
    )
    return " ".join(words).lower()


def rules_marked_by(stack: str, user: int, group: Document) -> set[str]:
    """Those that a stack added to a group that is not its own. oned keeps any key of a rule."""
    marks = {rule_summary(rule): rule.get(MARK) for rule in group.vectors("TEMPLATE/RULE")}
    return {
        key
        for key, its in marks.items()
        if its and bears_exactly(its, _mark(group, user, key, stack))
    }


def _mark(group: Document, user: int, summary: str, stack: str) -> str:
    """A stored format."""
    return mark_for("opennebula", "rule", str(group.id), str(user), summary, stack=stack)


class _RuleResult(Result):
    id: str


class AdmittedRule(OpenNebulaSpec):
    """One rule of a group by itself, so that a stack can take it out again."""

    _noun = "rule"
    _layer = 5
    _result = _RuleResult

    id: str
    """Its group's id, a slash and its summary."""
    name: None = None

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> "_Rule":
        return _Rule(self.id, session, op, options.stack)


class _Rule(Resource[Document, Result]):
    """Its state is its group's, for as long as the group has it."""

    def __init__(
        self, id: str, session: OpenNebulaSession, op: Operation, stack: str | None
    ) -> None:
        self._session, self._op, self._stack = session, op, stack
        self._user = -1
        group, _, self._summary = id.partition("/")
        self._id = id
        self._group = SecurityGroup(id=int(group))._bind(session, op, Options())

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        return await self._group.locks(deleting=False)

    async def read(self) -> Document | None:
        group, self._user = await self._group.read(), await self._session.user_id(self._op)
        summaries = map(rule_summary, group.vectors("TEMPLATE/RULE")) if group else ()
        for each in summaries:
            # A change, from which a stack learns of it, has its network's name.
            if self._summary in (each, await rule_with_names(each, self._group.name_of)):
                self._summary = each
                return group
        return None

    async def plan(self, state: Document | None) -> list[Step]:
        return []

    async def next_removal(self, state: Document) -> Step | None:
        draft = Draft(state.template("TEMPLATE"))
        rules = vectors(draft.before, "RULE")
        draft.put("RULE", [rule for rule in rules if rule_summary(rule) != self._summary])
        return self._group.update(state, draft)

    def bears_our_mark(self, state: Document) -> bool:
        return bool(
            self._stack and self._summary in rules_marked_by(self._stack, self._user, state)
        )

    def result(self, state: Document) -> Result:
        return _RuleResult(id=self._id, name=self._summary)
