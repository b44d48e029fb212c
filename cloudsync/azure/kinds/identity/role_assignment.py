"""Role assignments."""

from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import model_validator

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import Name, Page, Part, Removable, Result, Spec, Text
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.any_id import AS_TEXT, as_id
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.generic.arm_types import scope_of
from cloudsync.azure.kinds.identity.assigning import PRINCIPAL, ROLE, Assignment
from cloudsync.azure.kinds.identity.assignment_ids import (
    GUID,
    PROVIDER,
    VERSION,
    assignment_at,
    assignment_of,
    is_an_assignment,
    scope_named,
)
from cloudsync.azure.kinds.listing import Walk
from cloudsync.azure.kinds.properties import Property
from cloudsync.azure.kinds.spec import AzureResult, AzureSpec
from cloudsync.azure.session import AzureSession
from cloudsync.azure.wire.documents import Body

_CONDITION = "properties.condition"


def _principal(text: str) -> None:
    if not (GUID.fullmatch(text) or ((id := ArmId.find(text)) and id.path)):
        raise ValueError("expected an identity, a resource that has one, or an object id (a GUID)")


_Scope = Annotated[Spec | Result | str, as_id(scope_named), AS_TEXT]
_Principal = Annotated[Spec | Result | str, as_id(_principal), AS_TEXT]


class RoleAssignmentResult(AzureResult):
    """A role that a principal has. Its `raw` is ARM's JSON, as a dict."""

    scope: str
    """The ARM id of the subscription, group or resource that it is on."""
    role: str
    """The role's name, or its GUID if its definition cannot be read."""
    role_id: Annotated[str, Property(ROLE)]
    """The ARM id of the role's definition."""
    principal: Annotated[str, Property(PRINCIPAL)]
    """The object id of whoever has it."""
    principal_type: Annotated[str | None, Property("properties.principalType")]
    """Such as `"ServicePrincipal"`, `"User"` or `"Group"`."""
    description: str | None
    """Why it was given."""
    condition: str | None
    """What narrows it, if anything."""

    if TYPE_CHECKING:

        def to_spec(self) -> "RoleAssignment": ...


class _Filters(Part):
    scope: _Scope | None = None
    """Without one, all that are on the subscription or on anything in it."""

    def _admits_body(self, body: Body) -> bool:
        if not (id := ArmId.find(body["id"])):
            return False  # It is inherited from a management group.
        scope = self.scope and scope_named(str(self.scope)).within(id.subscription)
        return not isinstance(scope, ArmId) or scope.key == scope_of(id)


class RoleAssignment(AzureSpec):
    """That a principal has a role on a scope. Those three say which one it is.

    An equal assignment that another tool made is found. cloudsync waits up to five minutes for
    Entra to know a new principal. In a stack, the role of a VM's `system_identity` passes to the
    VM's replacement.

    `list` with no `scope` gives all that are on the subscription or on anything in it.
    """

    _noun = "role assignment"
    _type = f"{PROVIDER}/roleAssignments"
    _result = RoleAssignmentResult
    _api_version = VERSION
    _layer = 7
    _identity = ("scope", "role", "principal")
    _filters = _Filters
    _listed_in_full = False

    name: Name | None = None
    """A GUID, which few need to give. By default it follows from the next three fields."""
    scope: _Scope | None = None
    """The spec, result or ARM id of a group or a resource, or `"subscription"`."""
    role: Name | None = None
    """A built-in or custom role's name, such as `"Reader"`, or its GUID or ARM id."""
    principal: _Principal | None = None
    """A `UserAssignedIdentity`, a resource with a `system_identity`, or anyone's object id."""
    description: Annotated[Text | None, Property("properties.description")] = None
    """Why it is given."""
    condition: Annotated[Removable[Text] | None, Property(_CONDITION)] = None
    """An expression that narrows it, in version 2.0 of Azure's language. `REMOVE` lifts it."""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.name is not None and (self.id is not None or not GUID.fullmatch(self.name)):
            raise ValueError("name: leave it out, or give a GUID and no id=")
        if self.id is not None and not is_an_assignment(id := ArmId.parse(self.id)):
            raise ValueError(f"the id of {id.label} was given for a {self._noun}")
        return self

    def _arm_id(self) -> ArmId:
        if self.name is not None:
            return assignment_at(scope_named(str(self.scope)), self.name)
        if self.id is None:
            return assignment_of(scope_named(str(self.scope)), str(self.role), str(self.principal))
        scope, _, own = self.id.rstrip("/").rpartition("/providers/")
        return assignment_at(scope_named(scope), own.rpartition("/")[2])

    def _label(self) -> str:
        if self.id is not None:
            return super()._label()
        scope, holder = scope_named(str(self.scope)), ArmId.find(self.principal)
        where = scope.label if scope.group or scope.path else "the subscription"
        return f"role {self.role} of {holder.label if holder else self.principal} on {where}"

    def _uses(self) -> list[ArmId]:
        return [*super()._uses(), *filter(None, [ArmId.find(self.principal)])]

    def _mentions(self) -> list[ArmId]:
        return [*self._uses(), *filter(None, [ArmId.find(self.role)])]

    def _edit(self, draft: Draft) -> None:
        super()._edit(draft)
        if any(change.field == "condition" for change in draft.changes):
            draft.put("properties.conditionVersion", "2.0" if draft.get(_CONDITION) else None)

    @classmethod
    async def _page(
        cls, session: AzureSession, op: Operation, filters: Any, cursor: Walk | None
    ) -> Page[Any]:
        scope = scope_named(filters.scope or "subscription").within(session.subscription_id)
        first = session.wire.url_at(assignment_at(scope, "*").collection, VERSION)
        return await super()._page(session, op, filters, cursor or Walk((first,), scope))

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> Assignment:
        return Assignment(self, session, op, options)
