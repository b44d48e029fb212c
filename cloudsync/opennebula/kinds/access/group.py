"""Groups of users."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from cloudsync.adapter.engine import Lock, Operation, Options, Step, refused
from cloudsync.adapter.errors import NotFound, OperationFailed, in_use, not_empty
from cloudsync.adapter.specs import AnyCase, At, Change, Entry, Holdings, Values, bears
from cloudsync.adapter.wire import listing
from cloudsync.opennebula.kinds.access.base import (
    Account,
    AccountResource,
    AccountResult,
    AccountSpec,
)
from cloudsync.opennebula.kinds.access.notes import NEW_GROUPS, Notes, new_groups
from cloudsync.opennebula.kinds.fields import BY_ID_OR_NAME
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.wire.documents import Document, name_list
from cloudsync.opennebula.wire.objects import GROUP, USER

Creatable = Literal[
    "vm", "network", "image", "template", "document", "security_group", "virtual_router",
    "marketplace_app", "vm_group", "network_template", "backup_job",
]  # fmt: skip
# include/PoolObjectSQL.h, and then AclRule.cc and AuthRequest.h.
_BITS = dict(zip(get_args(Creatable), (36, 38, 39, 41, 46, 48, 50, 52, 53, 54, 56), strict=True))
_ONE_GROUP, _ALL, _CREATE = 1 << 33, 1 << 34, 8
_AS_THE_CLI_GIVES = frozenset(_BITS) - {"network", "marketplace_app", "network_template"}
_FIRST_CUSTOM_ID = 100
_RIGHTS = Entry("may_create")


class GroupResult(AccountResult):
    """A group as it was last seen."""

    users: tuple[int, ...]
    """Its members' ids."""
    admins: tuple[int, ...]
    """The ids of those that administer it."""
    may_create: tuple[Creatable, ...] | None
    """What its members may create. `None` unless an administrator asks."""

    if TYPE_CHECKING:

        def to_spec(self) -> "Group": ...


class Group(AccountSpec):
    """A group of users. Each `User` says which it is in, and a `GroupQuota` limits them all.

    A group is not deleted while it has VMs, images, networks or the like, or is someone's primary
    group. `cascade=True` takes its other members out.
    """

    _noun = "group"
    _api = GROUP
    _result = GroupResult
    _notes = Notes("group")
    _layer = -2

    may_create: Annotated[Values[AnyCase[Creatable]] | None, At(compare=frozenset)] = None
    """What its members may create, by the ACL rules that give the group only that right. A new one
    has those of `onegroup create`: all but networks, their templates and marketplace apps.
    """

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> "_Group":
        return _Group(self, session, op, options)

    @classmethod
    async def _related(cls, session: OpenNebulaSession, op: Operation) -> list[Document] | None:
        if not await session.is_admin(op):
            return None
        rules = await session.wire.shared_read(op, "one.acl.info")
        return rules.all("ACL") if rules else []

    @classmethod
    def _details(cls, state: Account) -> dict[str, Any]:
        return {
            "users": state.own.numbers("USERS/ID"),
            "admins": state.own.numbers("ADMINS/ID"),
            "may_create": None if state.related is None else sorted(_granted(state)),
        }


GroupReference = Annotated[Group | GroupResult | int | str, BY_ID_OR_NAME]


class _Group(AccountResource[Group, GroupResult]):
    """oned makes a group with no rights and no mark. A note on its creator says they are due."""

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        me = await self.session.user(self.op)
        return [*await super().locks(deleting=deleting), self.session.lock_on_sole(USER, me.name)]

    async def read(self) -> Account | None:
        self.me = await self.session.find(self.op, USER, await self.session.user_id(self.op))
        return await super().read()

    def own_holdings(self, state: Account | None) -> Holdings:
        differs = state and state.related is not None and _granted(state) != _AS_THE_CLI_GIVES
        is_declared = self.spec.may_create is not None
        return Holdings([_RIGHTS] * is_declared, [_RIGHTS] * bool(differs))

    async def plan(self, state: Account | None) -> list[Step | None]:
        name, given = state.own.name if state else self.spec.name, self.spec.may_create
        if name is None:
            raise NotFound(f"there is no group {self.spec.id}")
        wanted = None if given is None else frozenset[str](given)
        if wanted is None and (
            not state or self._is_new(name) or self.recall.dropped(_RIGHTS.field)
        ):
            wanted = _AS_THE_CLI_GIVES
        if wanted is not None and self.related is None:
            error = OperationFailed("only an administrator can create a group, or set its rights")
            return [refused(error, Change("may_create", None, sorted(wanted)))]
        if state:
            rights = [] if wanted is None else self._set_rights(state, wanted)
            return [*rights, self.update(state.own), self._note(name, is_new=False)]
        changes = [Change("may_create", None, sorted(wanted or ())), *self.draft(None).changes]
        create = self.step(
            "create",
            GROUP.method("allocate"),
            name,
            changes=changes,
            creates=True,
            covers_rest=True,
        )
        return [self._note(name, is_new=True), create]

    async def next_removal(self, state: Account) -> Step:
        group = state.own
        if group.id < _FIRST_CUSTOM_ID:
            raise in_use(OperationFailed("it is one of OpenNebula's own groups"))
        ids = group.numbers("USERS/ID")
        members = [user for user in await self.session.every(self.op, USER) if user.id in ids]
        if bound := [user.name for user in members if user.number("GID") == group.id]:
            raise in_use(OperationFailed(f"it is still the primary group of {listing(bound)}"))
        if members and not self.options.cascade:
            raise not_empty([f"user {user.name}" for user in members])
        await self.refuse_if_it_has_objects(group, "GID")
        for user in members:
            return self.step(f"remove {user.name}", USER.method("delgroup"), user.id, group.id)
        return self.step("delete", GROUP.method("delete"), group.id)

    async def next_leftover(self) -> Step | None:
        return self._note(self.spec.name, is_new=False) if self.spec.name else None

    def _is_new(self, name: str) -> bool:
        return any(bears(each, self.notes.mark(name)) for each in new_groups(self.me))

    def _note(self, name: str, *, is_new: bool) -> Step | None:
        assert self.me
        have, mark = new_groups(self.me), self.notes.mark(name, self.options.stack)
        wanted = [*(each for each in have if not bears(each, mark)), *[mark] * is_new]
        if set(wanted) == set(have):
            return None
        what = "note that it is being created" if is_new else "note that its create is over"
        return self.append(what, USER, self.me.id, {NEW_GROUPS: name_list(wanted)})

    def _set_rights(self, state: Account, wanted: frozenset[str]) -> list[Step]:
        """A rule cannot be edited. The new one comes first, so no right that stays ever lapses."""
        rules, have = _rules(state), _granted(state)
        changes = [Change("may_create", sorted(have), sorted(wanted))]
        kept = frozenset[str]().union(*(each for each in rules.values() if each <= wanted))
        steps = [
            self.step(f"delete the ACL rule {id}", "one.acl.delrule", id, changes=changes)
            for id, granted in rules.items()
            if not granted <= wanted
        ]
        if lacking := wanted - kept:
            what = _ALL + sum(1 << _BITS[each] for each in lacking)
            rule = (f"{number:x}" for number in (_ONE_GROUP + state.own.id, what, _CREATE))
            steps.insert(0, self.step("add an ACL rule", "one.acl.addrule", *rule, changes=changes))
        return steps


def _rules(group: Account) -> dict[int, frozenset[str]]:
    """By id, those that say no more than a `may_create` can."""
    rules, sayable = {}, _ALL + sum(1 << bit for bit in _BITS.values())
    for rule in group.related or ():
        who, what, rights = (int(rule.text(key), 16) for key in ("USER", "RESOURCE", "RIGHTS"))
        if (
            (who, rights) == (_ONE_GROUP + group.own.id, _CREATE)
            and what & _ALL
            and not what & ~sayable
        ):
            rules[rule.id] = frozenset(name for name, bit in _BITS.items() if what >> bit & 1)
    return rules


def _granted(group: Account) -> frozenset[str]:
    return frozenset[str]().union(*_rules(group).values())
