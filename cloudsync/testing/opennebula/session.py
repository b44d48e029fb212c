"""One authenticated call: who makes it, and what they may touch."""

from dataclasses import dataclass
from typing import Any, TypeVar

from cloudsync.testing.opennebula.database import Database, Owned, Right, User
from cloudsync.testing.opennebula.drivers import Drivers
from cloudsync.testing.opennebula.errors import Code, Refusal
from cloudsync.testing.opennebula.template import Vector

T = TypeVar("T", bound=Owned)

_NOT_IN_NAMES = "&|:\\\";/'#{}$<>\n\r\t\v\f"


@dataclass(frozen=True)
class Session:
    user: User
    db: Database
    drivers: Drivers

    def get(
        self, kind: type[T], number: int, right: Right = Right.MANAGE, *, despite_lock: bool = False
    ) -> T:
        found = self.db.get(kind, number)
        locked = not despite_lock and found.lock is not None and right >= found.lock["LOCKED"]
        if locked and self.user.is_admin:
            raise self.forbid(f"{kind.label} is locked. [{number}].")
        if locked or not found.allows(self.user, right):
            raise self.forbid(f"Not authorized to perform {right.name} {kind.label} [{number}].")
        return found

    def resolve(self, kind: type[T], vector: Vector, key: str) -> T | None:
        """What a DISK, NIC or VMGROUP refers to: by `<key>_ID`, or else by name and owner."""
        if f"{key}_ID" in vector:
            matches = [one for one in self.db.all(kind) if str(one.id) == vector[f"{key}_ID"]]
        else:
            matches = [
                one
                for one in self.db.all(kind)
                if one.name == vector.get(key, vector.get(f"{key}_NAME"))
                and self._is_named_owner(one.owner, vector, key)
            ]
        return self.get(kind, matches[0].id, Right.USE) if matches else None

    def _is_named_owner(self, owner: User, vector: Vector, key: str) -> bool:
        if f"{key}_UID" in vector:
            return str(owner.id) == vector[f"{key}_UID"]
        return owner.name == vector.get(f"{key}_UNAME", self.user.name)

    def forbid(self, reason: str) -> Refusal:
        return Refusal(f"User [{self.user.id}] : {reason}", Code.AUTHORIZATION)

    def identity(self, kind: type[Owned], name: str, *, label: str = "") -> dict[str, Any]:
        """The id, name and ownership of a new object, if the name is valid and free."""
        check_name(name)
        if taken := namesake(self.db, kind, name, self.user):
            raise Refusal(f"NAME is already taken by {label or kind.label} {taken.id}.")
        number = self.db.next_id[kind]
        return {"id": number, "name": name, "owner": self.user, "group": self.user.groups[0]}


def namesake(db: Database, kind: type[T], name: str, owner: User) -> T | None:
    if not kind.unique_names:
        return None
    return next((one for one in db.all(kind) if one.name == name and one.owner is owner), None)


def check_name(name: str, code: Code = Code.INTERNAL) -> None:
    """The rules of PoolObjectSQL.cc."""
    if not name:
        raise Refusal("Invalid NAME, it cannot be empty", code)
    for character in name:
        if character in _NOT_IN_NAMES:
            raise Refusal(f"Invalid NAME, char '{character}' is not allowed", code)
    if len(name.encode()) > 128:
        raise Refusal("Invalid NAME, max length is 128 chars", code)
