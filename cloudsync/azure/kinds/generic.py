"""Any resource for which cloudsync has no kind."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from cloudsync.adapter.engine import Lock, Operation, Options, Step
from cloudsync.adapter.errors import OperationFailed
from cloudsync.adapter.specs import FrozenMapping, Name, Values, require, unwrap
from cloudsync.azure.documents import Body, provisioning_state
from cloudsync.azure.ids import NETWORK_TYPE, ArmId
from cloudsync.azure.kinds import generic_guards
from cloudsync.azure.kinds.child import unlisted
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.generic_body import Document, Merger, frozen
from cloudsync.azure.kinds.generic_paths import at, names_at, refuse_gaps
from cloudsync.azure.kinds.group import GroupedFilters
from cloudsync.azure.kinds.locking import lock_on
from cloudsync.azure.kinds.network import network_contents
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.results import named
from cloudsync.azure.kinds.spec import ApiVersion, AzureResult, AzureSpec
from cloudsync.azure.kinds.tags import TagsOnly, users_tags
from cloudsync.azure.session import AzureSession

_VM_TYPE = "Microsoft.Compute/virtualMachines"
_ENVELOPE = ("location", "tags")


class GenericResourceResult(AzureResult):
    """Any ARM resource. Its `raw` is ARM's JSON, as a dict."""

    api_version: str
    """The API version by which it was read."""
    location: str | None
    """Its region, if its type has one."""
    tags: dict[str, str]
    """Its tags, without cloudsync's own mark."""
    provisioning_state: str
    """Such as `"Succeeded"`, which also stands for none."""


class _GenericFilters(GroupedFilters):
    type: Annotated[Name, Field(pattern=r"^[\w.]+/\w+$")]
    api_version: ApiVersion


def _arm_id(id: str) -> str:
    if not ArmId.parse(id).path:
        raise ValueError("for a resource group, use ResourceGroup")
    return id


class GenericResource(AzureSpec):
    """Any ARM resource, given as its provider's JSON.

    `body` merges with what is there, as other specs do. Lists of objects with a `name` merge by it.
    """

    _noun = "generic resource"
    _result = GenericResourceResult
    _identity = ()
    _filters = _GenericFilters

    id: Annotated[Name, AfterValidator(_arm_id)]
    """The full ARM id."""
    api_version: ApiVersion
    """One that its provider serves, such as `"2023-08-01"`."""
    write_only: Values[Name] | None = None
    """Dotted paths in `body` that Azure never returns. They are secret, and never compared."""
    body: Document | None = Field(default=None, repr=False)
    """The JSON of a PUT. A create needs it, with a `location` if the type has one."""

    @field_validator("body")
    @classmethod
    def _check_body(cls, body: Any, info: ValidationInfo) -> Any:
        if body is None:
            return None
        # Azure ignores the case of keys, and these two have guards of their own.
        body = FrozenMapping(
            {k.lower() if k.lower() in _ENVELOPE else k: v for k, v in body.items()}
        )
        refuse_gaps(body)
        TagsOnly(tags=body.get("tags"))
        if not isinstance(body.get("location", ""), str):
            raise ValueError("location must be text")
        for path in info.data.get("write_only") or ():
            body = _hiding(body, path.split("."), path)
        return body

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.name is not None:
            raise ValueError("its name is the end of its id=")
        return self

    @classmethod
    def _identity_of(cls, result: GenericResourceResult) -> dict[str, Any]:
        return {"id": result.id, "api_version": result.api_version}

    def _implied_secrets(self) -> Iterable[str]:
        """A vault's secret has it in a property that is only called `value`."""
        is_secret = ArmId.parse(self.id).type.lower().endswith("/secrets")
        properties = unwrap((self.body or {}).get("properties"))[0] if is_secret else None
        value = properties.get("value") if isinstance(properties, Mapping) else None
        return [value] if type(value) is str else []

    def _arm_id(self) -> ArmId:
        return replace(super()._arm_id(), version=self.api_version)

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "Generic":
        from cloudsync.azure.kinds.generic_vm import GenericVm

        kind = GenericVm if self._arm_id().is_a(_VM_TYPE) else Generic
        return kind(self, session, op, options)


def _hiding(value: Any, keys: list[str], path: str) -> Any:
    if not keys:
        return frozen(value, hide=True)
    if not (isinstance(value, Mapping) and keys[0] in value):
        raise ValueError(f"write_only names {path!r}, which is not in it. In a list, use SecretStr")
    return FrozenMapping({**value, keys[0]: _hiding(value[keys[0]], keys[1:], path)})


class Generic(ArmResource[GenericResource, GenericResourceResult]):
    listed_in_full = False
    located_like_its_group = False

    @property
    def taggable(self) -> bool:
        return bool(self._body.keys() & {"location", "tags"})

    @property
    def used(self) -> list[ArmId]:
        return ids_in(self._body, outside=self.id)

    async def locks(self, *, deleting: bool) -> list[Lock]:
        locks = await super().locks(deleting=deleting)
        if not (occupies := generic_guards.OCCUPIES.get(self.id.type.lower())):
            return locks
        path, type = occupies

        def occupied(body: Any) -> list[ArmId]:
            return [id for id in ids_in(at(body, path), outside=self.id) if id.top.is_a(type)]

        ids = occupied(self._body) or occupied(await self.read())
        return [*locks, *(lock_on(id, exclusive=True) for id in ids)]

    def draft(self, state: Body | None) -> Draft:
        draft = super().draft(state)
        if state and draft.changes:
            generic_guards.weigh(self.id, state, draft)
        return draft

    def place_and_tags(self) -> tuple[Any, Any]:
        return self._body.get("location"), self._body.get("tags")

    def edit(self, draft: Draft) -> None:
        self.merge(draft, self._body)

    def merge(self, draft: Draft, body: Mapping[str, Any]) -> None:
        rest = {key: value for key, value in body.items() if key not in _ENVELOPE}
        draft.body = Merger(draft.changes, self.spec.write_only or ()).merge("", draft.body, rest)

    async def contents(self, body: Body) -> Sequence[ArmId]:
        """Of an unknown type, only the children with a location: those are in the group's list."""
        if self.id.is_a(NETWORK_TYPE):
            return network_contents(body)
        if path := generic_guards.INLINE_CHILDREN.get(self.id.type.lower()):
            return unlisted(body, path, names_at(self._body, path))
        if not self.id.group:
            return ()
        wire, children = self.session.wire, []
        try:
            async for member in wire.pages(
                self.op, wire.url_of(self.id.resource_group, "resources")
            ):
                # Azure's own, such as a SQL server's `master`, cannot be deleted by themselves.
                own = member.get("managedBy") or member["id"].lower().endswith("/databases/master")
                if member["id"].lower().startswith(f"{self.id.key}/") and not own:
                    children.append(replace(ArmId.parse(member["id"]), version=self.id.version))
        except OperationFailed as error:  # A role can cover a resource and not its group.
            if not body.get("location"):  # A mere setting, such as a firewall rule.
                return ()
            raise OperationFailed(
                "cloudsync cannot tell what would go with it, since its group cannot be listed "
                f"({error.code}). Pass cascade=True to delete it with whatever it holds"
            ) from None
        return [child for child in children if not await self.is_gone(child)]

    async def next_write(self, state: Body | None) -> Step | None:
        if state is None:
            require(self.spec, "body")
        # If it does not show after one write, the provider spells or keeps it in its own way.
        step = await super().next_write(state)
        return step and replace(step, attempts=min(step.attempts, 2))

    def describe(self, body: Body) -> GenericResourceResult:
        return GenericResourceResult(
            **named({"id": str(self.id), "name": self.id.name} | body),
            api_version=self.spec.api_version,
            location=body.get("location"),
            tags=users_tags(body),
            provisioning_state=provisioning_state(body),
        )

    @property
    def _body(self) -> Mapping[str, Any]:
        return self.spec.body or {}


def ids_in(value: Any, *, outside: ArmId) -> list[ArmId]:
    """The other resources that a body names."""
    value = unwrap(value)[0]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [id for each in value for id in ids_in(each, outside=outside)]
    id = ArmId.find(value)
    return [id] if id and id.top.key != outside.top.key else []
