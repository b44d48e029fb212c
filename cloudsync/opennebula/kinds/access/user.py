"""Users."""

import hashlib
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator

from cloudsync.adapter.engine import Operation, Options, Step
from cloudsync.adapter.errors import InvalidSpec, NotFound, OperationFailed, in_use
from cloudsync.adapter.specs import (
    At,
    Change,
    Children,
    Flag,
    Secret,
    interim_name,
)
from cloudsync.adapter.wire import MASK
from cloudsync.opennebula.kinds.access.base import (
    Account,
    AccountResult,
    AccountSpec,
)
from cloudsync.opennebula.kinds.access.group import GroupReference
from cloudsync.opennebula.kinds.access.membership import Memberships, administered, listed
from cloudsync.opennebula.kinds.access.notes import Notes
from cloudsync.opennebula.kinds.fields import BY_ID_OR_NAME, Word
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.objects import GROUP, USER
from cloudsync.opennebula.wire.templates import sendable

_CORE, _NO_PASSWORD = "core", "-"
_WITHOUT_PASSWORDS = ("ldap", "saml", "public")
_UNFINISHED = interim_name("v1:")
"""How the driver's name begins while a stack is making a user. No such driver lets anyone in."""
_SERVERADMIN = 1


def _storable(password: str) -> str:
    if re.search(r"[ \t\n]", password):  # User.cc
        raise ValueError("OpenNebula does not allow white space in a password")
    if not sendable(password) or "]]>" in password:
        raise ValueError("OpenNebula cannot store one of its characters")
    return password


class UserResult(AccountResult):
    """A user as it was last seen. It has no password and no token."""

    auth_driver: str
    """Such as `"core"` or `"ldap"`."""
    enabled: bool
    """Whether it may log in."""
    group: int | str
    """Its primary group's name."""
    groups: tuple[int | str, ...]
    """The names of all its groups. One that you may not see is given by its id."""
    admin_of: tuple[int | str, ...]
    """Those of them that it administers."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        return values | {
            "password": None if self.auth_driver in _WITHOUT_PASSWORDS else MASK,
            "auth_driver": None if self.auth_driver.startswith(_UNFINISHED) else self.auth_driver,
            "groups": [each for each in self.groups if each != self.group],
        }

    if TYPE_CHECKING:

        def to_spec(self) -> "User": ...


class User(AccountSpec):
    """A user. Creating one needs `password`, unless a directory checks its logins.

    In a stack, a group that leaves `group`, `groups` or `admin_of` is taken from the user. If the
    stack only found the user, a prune takes back what the stack gave, once the user has left the
    code. Memberships that others gave stay, and show as `undeclared`. Outside a stack, use
    `Exactly`.

    A user that still has VMs, images, networks or the like is not deleted. A client refuses to
    change its own login.
    """

    _noun = "user"
    _api = USER
    _result = UserResult
    _notes = Notes("user")
    _layer = -1
    _structured = ("TOKEN_PASSWORD",)

    password: Annotated[Annotated[Secret, AfterValidator(_storable)] | None, At()] = None
    """A change also ends its login tokens. For the drivers `ssh` and `x509`, its key or subject. It
    is compared with what oned has stored, so a change by another tool is drift. Results have no
    password or token.
    """
    auth_driver: Annotated[Word | None, At()] = None
    """`"core"` by default. To change it to any but `ldap`, `saml` or `public` needs `password`."""
    enabled: Annotated[Flag | None, At()] = None
    """Whether it may log in."""
    group: Annotated[GroupReference | None, At()] = None
    """The one that its new objects get. By default the first of its other groups, or `users`."""
    groups: Annotated[Children[GroupReference] | None, At()] = None
    """More groups to be in. `Exactly` takes it out of all that the spec does not name."""
    admin_of: Annotated[Children[GroupReference] | None, At()] = None
    """Groups to be in, and to administer. `Exactly` ends that for any others."""

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> "_User":
        return _User(self, session, op, options)

    def _encoded_secrets(self) -> Iterable[str]:
        return [_as_stored(self.password, _CORE)] if self.password else []

    @classmethod
    async def _related(cls, session: OpenNebulaSession, op: Operation) -> list[Document]:
        return await session.every(op, GROUP)

    @classmethod
    def _details(cls, state: Account) -> dict[str, Any]:
        user, names = state.own, {group.id: group.name for group in state.related or ()}
        return {
            "auth_driver": user.text("AUTH_DRIVER"),
            "enabled": user.text("ENABLED") == "1",
            "group": user.text("GNAME"),
            "groups": [names.get(id, id) for id in user.numbers("GROUPS/ID")],
            "admin_of": [names[id] for id in administered(state)],
        }


UserReference = Annotated[User | UserResult | int | str, BY_ID_OR_NAME]


class _User(Memberships):
    def trouble(self, state: Account) -> Change | None:
        is_unfinished = state.own.text("AUTH_DRIVER").startswith(_UNFINISHED)
        return (
            Change("auth_driver", None, self.spec.auth_driver or _CORE) if is_unfinished else None
        )

    async def plan(self, state: Account | None) -> list[Step | None]:
        """What takes access away comes before what gives it."""
        if state is None:
            return [self._creation()]
        user, enabled, switch = state.own, self.spec.enabled, None
        if enabled is not None and enabled != (user.text("ENABLED") == "1"):
            changes = [Change("enabled", not enabled, enabled)]
            switch = self._call("enable", user, enabled, changes=changes)
        steps = [
            None if enabled else self._unless_our_own(user, switch),
            *self._memberships(state),
            self.update(user),
            self._unless_our_own(user, self._login(user)),
        ]
        return [*steps, switch if enabled else None]

    async def next_removal(self, state: Account) -> Step:
        if state.own.id <= _SERVERADMIN or state.own.id == self._creator:
            raise in_use(OperationFailed("it is one of OpenNebula's own users, or this client's"))
        await self.refuse_if_it_has_objects(state.own, "UID")
        return self._call("delete", state.own)

    def _creation(self) -> Step:
        spec, driver = self.spec, self.spec.auth_driver or _CORE
        if spec.name is None:
            raise NotFound(f"there is no user {spec.id}")
        password = self._password_for(driver, "it does not exist, and creating it")
        groups = self._ids(self._references())
        admin_of = self._ids(listed(spec.admin_of))
        plain = {"password": spec.password and MASK, "auth_driver": spec.auth_driver}
        plain_changes = plain | {
            "enabled": spec.enabled,
            "group": self._name(groups[0]) if groups else None,
        }
        changes = [
            *(Change(field, None, new) for field, new in plain_changes.items() if new is not None),
            *(Change(f"groups.{self._name(id)}", False, True) for id in groups[1:]),
            *(Change(f"admin_of.{self._name(id)}", False, True) for id in admin_of),
            *self.draft(None).changes,
        ]
        if self.options.stack:
            driver = interim_name(self.notes.mark(spec.name, self.options.stack))
            password = _NO_PASSWORD
        params = USER.method("allocate"), spec.name, password, driver, groups
        return self.step("create", *params, changes=changes, creates=True, covers_rest=True)

    def _login(self, user: Document) -> Step | None:
        """Administrators can read what oned has stored, so a change by another tool shows too."""
        spec, have = self.spec, user.text("AUTH_DRIVER")
        was = None if have.startswith(_UNFINISHED) else have
        driver, changes = spec.auth_driver or was or _CORE, []
        if spec.password and _as_stored(spec.password, driver) != user.text("PASSWORD"):
            changes.append(Change("password", MASK, MASK))
        if driver != was:
            password = self._password_for(driver, f"giving it the driver {driver!r}")
            changes.append(Change("auth_driver", was, driver))
            return self._call("chauth", user, driver, password, changes=changes)
        return self._call("passwd", user, str(spec.password), changes=changes) if changes else None

    def _password_for(self, driver: str, purpose: str) -> str:
        if self.spec.password is None and driver not in _WITHOUT_PASSWORDS:
            raise InvalidSpec(f"{purpose} needs password=")
        return str(self.spec.password or _NO_PASSWORD)


def _as_stored(password: object, driver: str) -> str:
    text = str(password)
    return hashlib.sha256(text.encode()).hexdigest() if driver == _CORE else text
