"""What every kind's result takes from its document."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from cloudsync.adapter.specs import Result, names_a_secret, with_raw
from cloudsync.adapter.wire import MASK
from cloudsync.opennebula.documents import Document, names_in, vendor_object
from cloudsync.opennebula.object_types import Kind
from cloudsync.opennebula.states import status
from cloudsync.opennebula.templates import INTERNAL

R = TypeVar("R", bound=Result)

RIGHTS = {"U": 4, "M": 2, "A": 1}


def described(result: Callable[..., R], kind: Kind, state: Document, /, **own: Any) -> R:
    return with_raw(
        result(
            id=state.id,
            name=state.name,
            state=status(state).name,
            owner=state.text("UNAME"),
            group=state.text("GNAME"),
            permissions=permissions_of(state),
            labels=labels_of(kind, state),
            attributes=shown(state, kind.attributes_at),
            **own,
        ),
        partial(vendor_object, state.xml()),
    )


def shown(state: Document, path: str) -> dict[str, str]:
    """The plain values under `path`, without our own and with secrets masked."""
    return {
        key: MASK if names_a_secret(key) else value
        for key, (value, *more) in state.template(path).items()
        if isinstance(value, str) and not more and not key.startswith(INTERNAL)
    }


def permissions_of(state: Document) -> str:
    bits = state.vector("PERMISSIONS")
    return "".join(
        str(sum(worth for right, worth in RIGHTS.items() if bits.get(f"{who}_{right}") == "1"))
        for who in ("OWNER", "GROUP", "OTHER")
    )


def labels_of(kind: Kind, state: Document) -> tuple[str, ...]:
    return names_in(state.text(f"{kind.attributes_at}/LABELS"))
