"""The methods that every kind of owned object has."""

from collections.abc import Iterable
from copy import deepcopy

from cloudsync.testing.opennebula import encryption
from cloudsync.testing.opennebula.database import PERMISSIONS, Group, Owned, Right, User
from cloudsync.testing.opennebula.documents import Document, to_xml
from cloudsync.testing.opennebula.errors import Code, Refusal
from cloudsync.testing.opennebula.session import Session, T, check_name, namesake
from cloudsync.testing.opennebula.syntax import parse
from cloudsync.testing.opennebula.template import Template
from cloudsync.testing.opennebula.vm import Vm

_LOCK_ALL = 4


def info(kind: type[Owned], session: Session, number: int, decrypt: bool = False) -> str:
    document = session.get(kind, number, Right.USE, despite_lock=True).document()
    if decrypt and session.user.is_admin:
        document["TEMPLATE"] = deepcopy(document["TEMPLATE"])
        encryption.decrypt(document["TEMPLATE"])
    return to_xml(kind.tag, document)


def pool(kind: type[Owned], session: Session, whose: int, start: int, end: int) -> str:
    chosen = select(session, session.db.all(kind), whose, start, end)
    return pool_xml(kind.tag, (one.pool_entry() for one in chosen))


def pool_xml(tag: str, entries: Iterable[Document]) -> str:
    return to_xml(f"{tag}_POOL", {tag: list(entries)})


def select(session: Session, candidates: list[T], whose: int, start: int, end: int) -> list[T]:
    """Filter and page a listing, newest first."""
    user = session.user
    if whose < -4:
        raise Refusal("Incorrect filter_flag", Code.RPC_API)

    def wanted(one: Owned) -> bool:
        return {
            -4: one.group is user.groups[0],
            -3: one.owner is user,
            -2: True,
            -1: one.owner is user or one.group in user.groups,
        }.get(whose, one.owner.id == whose)

    visible = [one for one in reversed(candidates) if wanted(one) and one.allows(user, Right.USE)]
    if end < -1:
        return visible[max(start, 0) :][:-end]
    return [one for one in visible if one.id >= start and (end == -1 or one.id <= end)]


def is_merge(mode: int) -> bool:
    if mode not in (0, 1):
        raise Refusal("Wrong update type", Code.RPC_API)
    return mode == 1


def update(kind: type[Owned], session: Session, number: int, text: str, mode: int = 0) -> int:
    found = session.get(kind, number)
    kept = found.editable() if is_merge(mode) else {}
    try:
        template = Template(kept | parse(text))
        # Recorded for VMs: what cannot be stored is dropped, and the call succeeds all the same.
        if template.storable:
            found.edit(template)
    except Refusal as refusal:
        if kind is Vm:
            raise Refusal(str(refusal), Code.ACTION) from None
        raise Refusal(f"Cannot update template. {refusal}") from None
    return number


def rename(kind: type[Owned], session: Session, number: int, name: str) -> int:
    found = session.get(kind, number)
    check_name(name, Code.ACTION)
    other = namesake(session.db, kind, name, found.owner)
    if other and other is not found:
        reason = f"it collides with {kind.noun} {other.id}"
        raise Refusal(f"{kind.noun} cannot be renamed to {name} because {reason}", Code.ACTION)
    found.name = name
    return number


def chown(kind: type[Owned], session: Session, number: int, uid: int, gid: int) -> int:
    found = session.get(kind, number)
    owner = found.owner if uid < 0 else session.db.get(User, uid)
    group = found.group if gid < 0 else session.db.get(Group, gid)
    if not session.user.is_admin:
        if uid >= 0 and owner is not session.user:
            raise session.forbid(f"Not authorized to perform MANAGE USER [{uid}].")
        if gid >= 0 and group not in session.user.groups:
            raise session.forbid(f"Not authorized to perform USE GROUP [{gid}].")
    other = namesake(session.db, kind, found.name, owner)
    if other and other is not found:
        raise Refusal(f"USER [{uid}] already owns {kind.label} [{other.id}] with NAME {found.name}")
    found.owner, found.group = owner, group
    return number


def chmod(
    kind: type[Owned], session: Session, number: int,
    owner_u: int, owner_m: int, owner_a: int,
    group_u: int, group_m: int, group_a: int,
    other_u: int, other_m: int, other_a: int,
) -> int:  # fmt: skip
    bits = (owner_u, owner_m, owner_a, group_u, group_m, group_a, other_u, other_m, other_a)
    found = session.get(kind, number)
    if not set(bits) <= {-1, 0, 1}:
        raise Refusal("New permission values must be -1, 0 or 1")
    found.permissions = {
        name
        for name, bit in zip(PERMISSIONS, bits, strict=True)
        if bit == 1 or (bit == -1 and name in found.permissions)
    }
    return number


def lock(kind: type[Owned], session: Session, number: int, level: int, test: bool = False) -> int:
    found = session.get(kind, number, despite_lock=True)
    if not Right.USE <= level <= _LOCK_ALL:
        raise Refusal("Wrong lock level specified", Code.ACTION)
    if found.lock and test:
        raise Refusal(str(found.lock["TIME"]), Code.ACTION)
    if found.lock and found.lock["OWNER"] != session.user.id and not session.user.is_admin:
        raise Refusal("Error trying to lock the resource.", Code.ACTION)
    found.lock = {
        "LOCKED": 1 if level == _LOCK_ALL else level,
        "OWNER": session.user.id,
        "TIME": session.drivers.now(),
        "REQ_ID": -1,
    }
    return number


def unlock(kind: type[Owned], session: Session, number: int) -> int:
    found = session.get(kind, number, despite_lock=True)
    if not session.user.is_admin and (found.lock or {}).get("OWNER") != session.user.id:
        raise Refusal("Cannot unlock: Lock is owned by another user", Code.ACTION)
    found.lock = None
    return number


def delete(kind: type[Owned], session: Session, number: int) -> int:
    session.db.remove(session.get(kind, number))
    return number
