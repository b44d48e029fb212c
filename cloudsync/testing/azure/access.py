"""Requests that the caller's roles, or a policy, do not allow."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args

from cloudsync.testing.azure.model import type_of
from cloudsync.testing.azure.wire import ArmError, Request

Denier = Literal["role", "policy"]

_VERBS = {"GET": "read", "HEAD": "read", "PUT": "write", "PATCH": "write", "DELETE": "delete"}
_METHODS = {*_VERBS, "POST", "JOIN"}


@dataclass(frozen=True, eq=False)
class _Denial:
    methods: frozenset[str]
    target: str
    by: Denier
    when: Callable[[Any], bool] | None

    def covers(self, method: str, path: str, body: Any) -> bool:
        return (
            method in self.methods
            and self.target in (path.lower(), type_of(path).lower())
            and (self.when is None or self.when(body))
        )


class Access:
    def __init__(self, client_id: str) -> None:
        self._client = f"The client '{client_id}' with object id '{client_id}'"
        self._denials: dict[_Denial, None] = {}

    def deny(
        self,
        methods: str | Iterable[str],
        target: str,
        by: Denier,
        when: Callable[[Any], bool] | None,
    ) -> Callable[[], None]:
        chosen = frozenset([methods] if isinstance(methods, str) else methods)
        if not chosen or not chosen <= _METHODS:
            raise ValueError(f"methods must be among {sorted(_METHODS)}, got {methods!r}")
        if by not in get_args(Denier):
            raise ValueError(f"by must be one of {get_args(Denier)}, got {by!r}")
        denial = _Denial(chosen, target.lower(), by, when)
        self._denials[denial] = None
        return lambda: self._denials.pop(denial, None)

    def check(self, request: Request) -> None:
        path, body = request.path, request.content
        # An action's name ends its path, and the right to it belongs to the resource.
        subject = path.rpartition("/")[0] if request.method == "POST" else path
        verb = _VERBS.get(request.method, f"{path.rpartition('/')[2]}/action")
        action = f"perform action '{type_of(subject)}/{verb}'"
        for denial in self._denials:
            if denial.covers(request.method, subject, body):
                if denial.by == "policy":
                    raise _disallowed_by_policy(subject)
                raise ArmError(
                    403,
                    "AuthorizationFailed",
                    f"{self._client} does not have authorization to {action} over scope "
                    f"'{subject}' or the scope is invalid. If access was recently granted, please "
                    "refresh your credentials.",
                )
            for linked in _references(body):
                is_own = f"{linked}/".lower().startswith(f"{path}/".lower())
                if not is_own and denial.covers("JOIN", linked, body):
                    raise ArmError(
                        403,
                        "LinkedAuthorizationFailed",
                        f"{self._client} has permission to {action} on scope '{path}'; however, "
                        "it does not have permission to perform action(s) "
                        f"'{type_of(linked)}/join/action' on the linked scope(s) '{linked}' "
                        "(respectively) or the linked scope(s) are invalid.",
                    )


def _disallowed_by_policy(resource_id: str) -> ArmError:
    name = resource_id.rpartition("/")[2]
    policies = [{"policyAssignment": {"name": "denial"}, "policyDefinition": {"name": "denial"}}]
    identifiers = json.dumps(policies, separators=(",", ":"))
    message = f"Resource '{name}' was disallowed by policy. Policy identifiers: '{identifiers}'."
    return ArmError(403, "RequestDisallowedByPolicy", message, target=name)


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("id"), str):
            yield value["id"]
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            yield from _references(member)
