"""Reading the JSON that ARM returns."""

from typing import Any

Body = dict[str, Any]

_TERMINAL = ("succeeded", "failed", "canceled")


def dig(body: Any, path: str) -> Any:
    """The value at a dotted path, or `None` if any part of it is missing."""
    for key in path.split("."):
        body = body.get(key) if isinstance(body, dict) else None
    return body


def provisioning_state(body: Body) -> str:
    return str(dig(body, "properties.provisioningState") or "Succeeded")


def is_running(state: str) -> bool:
    """Providers invent their own words for work in progress, so we know only the final ones."""
    return state.lower() not in _TERMINAL


def is_busy(body: Body | None) -> bool:
    return body is not None and is_running(provisioning_state(body))


def has_failed(body: Body) -> bool:
    return provisioning_state(body).lower() in ("failed", "canceled")


def names(body: Body, path: str) -> tuple[str, ...]:
    return tuple(child["name"] for child in dig(body, path) or ())


def primary(members: list[Body] | None) -> Body | None:
    """The IP configuration that is marked as primary, or else the first."""
    marked = (member for member in members or () if dig(member, "properties.primary"))
    return next(marked, members[0] if members else None)
