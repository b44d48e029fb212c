"""VM groups: roles, and which of their VMs must share a host or avoid one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, field_validator

from cloudsync.adapter.engine import Operation, Options, Step
from cloudsync.adapter.errors import InvalidSpec, OperationFailed, in_use, not_empty
from cloudsync.adapter.specs import (
    REMOVE,
    AnyCase,
    At,
    Change,
    Children,
    Entry,
    Exactly,
    FrozenMapping,
    Holdings,
    Removable,
    Values,
    distinct,
    unwrap,
)
from cloudsync.adapter.wire import listing
from cloudsync.opennebula.kinds.draft import Draft
from cloudsync.opennebula.kinds.entries import dropped_from, entries_of, extra_entries
from cloudsync.opennebula.kinds.extra import ExtensiblePart, PartExtra
from cloudsync.opennebula.kinds.fields import ANY_HOST, BY_ID_OR_NAME, ListedName
from cloudsync.opennebula.kinds.infrastructure.host import HostReference
from cloudsync.opennebula.kinds.marks import MARK, notes_role
from cloudsync.opennebula.kinds.resource import Call, OwnedResource
from cloudsync.opennebula.kinds.spec import LockableSpec, OwnedResult
from cloudsync.opennebula.kinds.usage import User, still_used
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.wire import templates
from cloudsync.opennebula.wire.documents import Document, id_list, ids_in, names_in
from cloudsync.opennebula.wire.objects import HOST, TEMPLATE, VM, VM_GROUP
from cloudsync.opennebula.wire.templates import Template, Vector

_HOSTS = {"hosts": "HOST_AFFINED", "avoid_hosts": "HOST_ANTI_AFFINED"}
_RULES = {"affined": "AFFINED", "anti_affined": "ANTI_AFFINED"}
_NOTES_ROLE = "cloudsync-notes"

_RoleSets = Values[Annotated[Values[ListedName], Field(min_length=1)]]


class Role(ExtensiblePart):
    """A part that VMs play in a `VmGroup`, and where they may run."""

    _oneds = ("ID", "VMS")
    _keys_of_fields = FrozenMapping(
        {"NAME": "name", "POLICY": "policy", **{key: name for name, key in _HOSTS.items()}}
    )

    name: ListedName
    """What a VM's `role` says. It is matched by this."""
    policy: AnyCase[Literal["affined", "anti_affined", "none"]] | None = None
    """Whether the role's own VMs share one host, or each have another."""
    hosts: Removable[Annotated[Values[HostReference], ANY_HOST]] | None = None
    """The only hosts that its VMs may use. Any, with `REMOVE`."""
    avoid_hosts: Values[HostReference] | None = None
    """The hosts that its VMs may not use."""
    extra: PartExtra = None
    """Its other keys. oned cannot remove one from a role, so `REMOVE` leaves it empty."""


class VmGroupResult(OwnedResult):
    """A VM group as it was last seen."""

    roles: dict[str, tuple[int, ...]]
    """The ids of each role's VMs."""
    affined: tuple[tuple[str, ...], ...] = ()
    """The sets of roles whose VMs share a host."""
    anti_affined: tuple[tuple[str, ...], ...] = ()
    """The sets of roles whose VMs keep to different hosts."""
    role_details: tuple[Role, ...] = Field(default=(), repr=False)
    """Each role's policy, and the ids of its hosts."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        return super()._for_spec(values) | {
            "roles": self.role_details or [{"name": x} for x in self.roles]
        }

    if TYPE_CHECKING:

        def to_spec(self) -> "VmGroup": ...


class VmGroup(LockableSpec):
    """A VM group. While it has VMs, oned lets only its empty roles and its access change.

    That means oned refuses changes to its rules, its labels and its occupied roles. In a stack, a
    role can be removed in the same run as its VMs. Deleting a group that has VMs needs
    `cascade=True`, and leaves the VMs.
    """

    _noun = "VM group"
    _api = VM_GROUP
    _result = VmGroupResult
    _structured = ("ROLE",)
    _in_results = tuple(_RULES.values())

    roles: Annotated[Annotated[Children[Role], distinct(lambda role: role.name)] | None, At()] = (
        None
    )
    """They merge with those that it has, by name."""
    affined: Annotated[_RoleSets | None, At()] = None
    """Sets of roles whose VMs share a host, such as `[["web", "cache"]]`."""
    anti_affined: Annotated[_RoleSets | None, At()] = None
    """Sets of roles whose VMs keep to different hosts, such as `[["web", "db"]]`."""

    @field_validator("roles", mode="before")
    @classmethod
    def _from_result_s_roles(cls, given: Any) -> Any:
        roles, exactly = unwrap(given)
        if not isinstance(roles, dict) or "$exactly" in roles:
            return given
        named = [{"name": name} for name in roles]
        return Exactly(named) if exactly else named

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> "_VmGroup":
        return _VmGroup(self, session, op, options)

    @classmethod
    def _details(cls, state: Document) -> dict[str, Any]:
        rules = {field: _sets_in(state.template("TEMPLATE"), key) for field, key in _RULES.items()}
        roles = roles_of(state)
        return rules | {
            "roles": {name: _members(role) for name, role in roles.items()},
            "role_details": tuple(map(_as_given, roles.values())),
        }


VmGroupReference = Annotated[VmGroup | VmGroupResult | int | str, BY_ID_OR_NAME]


class _VmGroup(OwnedResource[VmGroup, VmGroupResult]):
    referrers = (TEMPLATE,)
    referred_to_as = "VMGROUP"
    beside_attributes = ("roles",)

    async def own_holdings(self, state: Document | None) -> Holdings:
        """A role's list of hosts is an entry too. No role's name has a comma."""
        declared, held = set(), set()
        for role in unwrap(self.spec.roles or ())[0]:
            lists = (field for field in _HOSTS if getattr(role, field) not in (None, REMOVE))
            declared |= entries_of("roles", [role.name, *(f"{role.name},{x}" for x in lists)])
            declared |= extra_entries(Entry("roles", f"{role.name},"), role._extra_values())
        for name, have in roles_of(state).items() if state else ():
            lists = (field for field, key in _HOSTS.items() if have.get(key))
            held |= entries_of("roles", [name, *(f"{name},{x}" for x in lists)])
            held |= extra_entries(Entry("roles", f"{name},"), _extra_keys(have))
        for field, key in _RULES.items():
            given = (sorted(set(rule)) for rule in getattr(self.spec, field) or ())
            stored = _sets_in(state.template("TEMPLATE"), key) if state else []
            declared |= entries_of(field, list(map(",".join, given)))
            held |= entries_of(field, list(map(",".join, stored)))
        return Holdings(declared, held)

    def write_notes(self, state: Document, name: str, notes: Vector) -> Call:
        text = templates.write({"ROLE": [{"NAME": _NOTES_ROLE, **notes}]})
        if role := notes_role(state):
            return self.step(name, "roleupdate", state.id, int(role["ID"]), text)
        if self.users(state):
            return self.step(name, "roleadd", state.id, text)
        return super().write_notes(state, name, notes)

    async def create(self, name: str) -> Step:
        draft, roles = await self.draft(None), unwrap(self.spec.roles or ())[0]
        changes = [change for role in roles for change in _addition_of(role)]
        draft.put("ROLE", [await self._vector(role) for role in roles], *changes)
        return await self.allocate(name, draft)

    async def steps_for(self, state: Document, draft: Draft) -> list[Step | None]:
        """Rules may name only roles that exist, so roles come before them and go after them."""
        (wanted, exactly), have = unwrap(self.spec.roles or ()), roles_of(state)
        writes = [await self._role(state, role, have.get(role.name)) for role in wanted]
        if update := self.update(state, draft, records=not notes_role(state)):
            writes.append(_unless_occupied(update, "the group", *have.values()))
        gone = have.keys() if exactly else have.keys() & self.recall.dropped("roles")
        for name in sorted(gone - {role.name for role in wanted}):
            id, changes = int(have[name]["ID"]), [Change(f"roles.{name}", name, None)]
            step = self.step("remove role", "roledelete", state.id, id, changes=changes)
            writes.append(_unless_occupied(step, f"the role {name!r}", have[name]))
        return writes

    async def next_removal(self, state: Document) -> Step:
        if self.options.cascade and not self.twin:
            return self.removal(state)
        return await super().next_removal(state)

    def users(self, state: Document) -> list[User]:
        # oned would not object to a delete, and they would lose their constraints without a word.
        return [User(VM, id) for role in roles_of(state).values() for id in _members(role)]

    def refusal_to_delete(self, users: Sequence[User]) -> OperationFailed:
        vms = [str(user) for user in users if user.kind is VM]
        return not_empty(vms) if vms else still_used(users)

    async def _role(self, state: Document, role: Role, have: Vector | None) -> Step | None:
        vector = await self._vector(role)
        text, field = templates.write({"ROLE": [vector]}), f"roles.{role.name}"
        if have is None:
            return self.step("add role", "roleadd", state.id, text, changes=_addition_of(role))
        stored = {key: id_list(ids_in(have.get(key, ""))) for key in _HOSTS.values()}
        stored["POLICY"] = have.get("POLICY", "").upper() or "NONE"
        changes = [
            Change(f"{field}.{name}", stored[key].lower(), vector[key].lower())
            for name, key in ({"policy": "POLICY"} | _HOSTS).items()
            if vector.get(key, stored[key]) != stored[key]
        ]
        left = dropped_from(self.recall, Entry("roles", f"{role.name},"))
        kept, more = role._with_extra(field, {key: have[key] for key in _extra_keys(have)}, left)
        if not (changes := changes + more):
            return None
        emptied = dict.fromkeys(_extra_keys(have) - kept.keys(), "")
        params = state.id, int(have["ID"]), templates.write({"ROLE": [vector | emptied]})
        step = self.step("change role", "roleupdate", *params, changes=changes)
        return _unless_occupied(step, f"the role {role.name!r}", have)

    async def _vector(self, role: Role) -> Vector:
        vector = {"NAME": role.name} | ({"POLICY": role.policy.upper()} if role.policy else {})
        for field, key in _HOSTS.items():
            hosts = getattr(role, field)
            if hosts is REMOVE or f"{role.name},{field}" in self.recall.dropped("roles"):
                vector[key] = ""
            elif hosts is not None:
                # Most users may not read hosts, so a number is taken on trust.
                named = await self.resolve_ids(HOST, [x for x in hosts if isinstance(x, str)])
                vector[key] = id_list(named | {x for x in hosts if isinstance(x, int)})
        return vector | role._extra_values()

    async def add_to(self, draft: Draft, state: Document | None) -> None:
        roles, exactly = unwrap(self.spec.roles or ())
        known = {role.name for role in roles}
        if state and not exactly:
            known |= roles_of(state).keys() - self.recall.dropped("roles")
        for field, key in _RULES.items():
            have = _sets_in(draft.before, key)
            want = [rule for rule in have if ",".join(rule) not in self.recall.dropped(field)]
            if (given := getattr(self.spec, field)) is not None:
                want = sorted(map(sorted, {frozenset(rule) for rule in given}))
            if unknown := {name for rule in want for name in rule} - known:
                raise InvalidSpec(f"{field}: the group would have no role {min(unknown)!r}")
            if change := self.change(field, have, want):
                draft.put(key, [",".join(rule) for rule in want], change)


def roles_of(group: Document) -> dict[str, Vector]:
    return {role["NAME"]: role for role in group.vectors("ROLES/ROLE") if MARK not in role}


def _as_given(role: Vector) -> Role:
    """Not validated: a read must not fail on a name or a policy that a spec would refuse."""
    hosts: dict[str, Any] = {
        field: tuple(sorted(ids_in(role.get(key, "")))) or None for field, key in _HOSTS.items()
    }
    return Role.model_construct(
        name=role["NAME"],
        policy=role.get("POLICY", "").lower() or None,
        extra=FrozenMapping(Role._extra_in(role)) or None,
        **hosts,
    )


def _addition_of(role: Role) -> list[Change]:
    """Its `extra` is apart, where it is masked."""
    field, plain = f"roles.{role.name}", role.model_copy(update={"extra": None})
    return [Change(field, None, plain), *role._with_extra(field, {})[1]]


def _extra_keys(role: Vector) -> set[str]:
    return {key for key, value in role.items() if value and Role._is_extra(key)}


def _members(role: Vector) -> list[int]:
    return sorted(ids_in(role.get("VMS", "")))


def _sets_in(template: Template, key: str) -> list[list[str]]:
    return sorted(sorted(names_in(str(rule))) for rule in template.get(key, ()))


def _unless_occupied(step: Call, what: str, *roles: Vector) -> Call:
    if not (vms := [User(VM, id) for role in roles for id in _members(role)]):
        return step
    message = f"OpenNebula cannot change {what} while it has {listing(map(str, vms))}"
    return replace(step, refusal=in_use(OperationFailed(message)), in_the_way=vms)
