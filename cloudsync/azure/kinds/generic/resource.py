"""A resource that is given as JSON. If its type has a kind, that kind's guards apply too."""

import builtins
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import (
    At,
    FrozenMapping,
    Late,
    Name,
    Result,
    Spec,
    Values,
    arguments_for,
    folded,
    kind_of,
)
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.compute.vm import VirtualMachine
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.generic import addressing, arm_types
from cloudsync.azure.kinds.generic.body import (
    ENVELOPE,
    Document,
    Model,
    frozen,
    ids_in,
    members_at,
    refuse_gaps,
    removes_others,
    value_at,
)
from cloudsync.azure.kinds.generic.bound import JsonResource
from cloudsync.azure.kinds.generic.merging import combined
from cloudsync.azure.kinds.generic.naming import arm_id, resolved
from cloudsync.azure.kinds.generic.settings import sayable, settings_in
from cloudsync.azure.kinds.generic.vm import JsonVm
from cloudsync.azure.kinds.group import LOCATION, GroupedFilters, GroupReference
from cloudsync.azure.kinds.properties import Derived, Link
from cloudsync.azure.kinds.spec import BY_TYPE, ApiVersion, AzureResult, AzureSpec
from cloudsync.azure.kinds.tags import TAGS, TagsOnly
from cloudsync.azure.session import AzureSession
from cloudsync.azure.wire.documents import PRIMARY, provisioning_state


class GenericResourceResult(AzureResult):
    """Any ARM resource. Its `raw` is a dict, or Microsoft's model if the spec had a `model` of
    Network or Compute.
    """

    api_version: str
    """The API version by which it was read."""
    location: Annotated[str | None, LOCATION]
    """Its region, if its type has one."""
    tags: Annotated[dict[str, str], TAGS]
    """Its tags, without cloudsync's own mark."""
    provisioning_state: Annotated[str, Derived(provisioning_state)]
    """Such as `"Succeeded"`, which also stands for none."""
    body: Annotated[dict[str, Any], Derived(settings_in)] = Field(default_factory=dict, repr=False)
    """Its JSON without what Azure generates. Values under keys that name a secret are masked."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        return {"id": self.id, "api_version": self.api_version, "body": sayable(self.body)}

    if TYPE_CHECKING:

        def to_spec(self) -> "GenericResource": ...


class _GenericFilters(GroupedFilters):
    type: Annotated[Name, Field(pattern=r"^[\w.]+/\w+$")]
    api_version: ApiVersion


def _arm_id(id: str) -> str:
    if not ArmId.parse(id).path:
        raise ValueError("for a resource group, use ResourceGroup")
    return id


def _as_parent(parent: Any) -> str:
    return arm_id(parent) if isinstance(parent, Spec | Result) else parent


_Parent = Annotated[Spec | Result | str, PlainValidator(_as_parent), PlainSerializer(str.__str__)]


class GenericResource(AzureSpec):
    """Any ARM resource, given as one of Microsoft's models or as its provider's JSON.

    That merges with what is there, as other specs do. Lists of objects with a `name` merge by it.

    **Types that have a kind.** Such a resource keeps that kind's locks, and its need for `adopt`,
    `cascade`, `allow_restart` and `allow_data_loss`. A stack's spec can change from one form to the
    other. These changes raise `NeedsReplacement`: a smaller disk, a gateway's move to or from
    `Basic`, a local gateway's move between an address and a host name, a role assignment's new role
    or principal, and a few paths such as an application gateway's `zones`.

    **VMs.** A generic VM is marked, and its data disks merge by `lun`. The disks that it makes get
    `"deleteOption": "Delete"` unless the body says otherwise, and its delete takes no disk that is
    set to `Detach`. Its image, zone, plan, login and custom data are create-only, and have the
    names of a `VirtualMachine`'s fields. Its replacement keeps its data disks in the same way.

    **When something leaves a stack's code:**

    - The next `apply` removes or detaches a tag, a member of a named list at any depth, a link
      (`{"id": ...}`), a user-assigned identity or a VM's data disk. What others added stays.
    - A number, a text, or a list that has neither names nor links stays as it is.
    - A resource with no tags, such as a role assignment or a firewall rule, is `dropped` at any
      scope. If its collection cannot be listed, a prune fails and says so. Name it in `remove=`
      then.
    - If Azure deletes a child only with its parent, a prune reports the child as `kept` and forgets
      it. Its settings stay.
    - To prune or replace a store of data needs `allow_data_loss=True`. That means a disk, snapshot,
      storage account, database server, cache, vault, registry, log workspace, search service or
      message namespace, or a database, container, share, table or queue in one.

    **Management locks.** `destroy` deletes a stack's own management lock first. If that lock
    refuses one of an `apply`'s writes, the run deletes it and creates it again at its end, also
    after a failure. The plan lists it in the `takes_along` of what it would refuse. After a crash
    or a cancellation, it is missing until the next `apply`. A lock that was added with
    `protect=True`, or that is not the stack's, is never lifted.

    **What is refused.** In a `body`, `model` or `extra`, `None` leaves a field alone. It is refused
    for an id (`subnet.id` of a spec is `None`), and in a list without names. Microsoft's models
    refuse `Exactly` or `From` in place of a whole list of models, so put that list in `extra`. An
    `extra` that speaks of a field that is also given raises `InvalidSpec`.

    **What Azure does not keep.** Azure leaves out or rewrites some value in a quarter of real
    bodies. Another spelling of a region, an id, an enum, a number or a time is no difference.
    Whatever else differs after an accepted write is in the result's `not_kept`, and later diffs
    show it as not compared. It is written again only when your value or Azure's answer changes. The
    record remembers that. Outside a stack, a type without tags has no record, so each new client
    writes such a value once, since it could be a real change.
    """

    _noun = "generic resource"
    _result = GenericResourceResult
    _marked = True
    _layer = 4  # Most of what has no kind here sits on a network.
    _listed_in_full = False
    _identity = ()
    _scope = ("group", "parent", "type", "name")  # They come down to its id.
    _filters = _GenericFilters

    id: Annotated[Name, AfterValidator(_arm_id)] = ""
    """The full ARM id, in place of a name. For a spec with a name, it is what `arm_id` gives."""
    group: GroupReference | None = None
    """The resource group: its name, ARM id, spec or result."""
    parent: _Parent | None = None
    """In place of `group`, the resource that it is a child of or extends, or `"subscription"`."""
    type: Name | None = None
    """Such as `"Microsoft.Sql/servers"`. By default the one that its `model` is for."""
    api_version: Annotated[ApiVersion, At(per_call=True, for_reads=True)] = ""
    """One that its provider serves, such as `"2023-08-01"`. By default its `model`'s."""
    write_only: Annotated[Values[Name] | None, At(per_call=True)] = None
    """Dotted paths in its JSON that Azure never returns. Like a `SecretStr`, each value is kept
    secret, is compared with the record, and is written when it is new or has no record yet. For a
    type that keeps no tags only a stack has a record, so a plain `ensure` sends the value each
    time.
    """
    body: Annotated[Document | None, At("")] = Field(default=None, repr=False)
    """The JSON of a PUT. With `id`, a create needs a `location` in it if the type has one."""
    model: Annotated[Model | None, At("")] = Field(default=None, repr=False)
    """In place of `body`, a model of an `azure.mgmt` package. The spec keeps a copy as JSON."""

    @model_validator(mode="before")
    @classmethod
    def _find_its_id(cls, given: Any) -> Any:
        return addressing.completed(given) if isinstance(given, dict) else given

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy with some fields replaced. Unlike pydantic's own, it is validated."""
        by_id = "id" in (update or ())
        anew = dict.fromkeys(self._scope if by_id else ["id"] if self.name else [])
        return super().model_copy(update={**anew, **(update or {})})

    @field_validator("body", "model")
    @classmethod
    def _check_body(cls, body: Any, info: ValidationInfo) -> Any:
        if body is None:
            return None
        # Azure ignores the case of keys, and these two have guards of their own.
        body = FrozenMapping(
            {k.lower() if k.lower() in ENVELOPE else k: v for k, v in body.items()}
        )
        refuse_gaps(body)
        arguments_for(TagsOnly, tags=resolved(body.get("tags"), ArmId("", ""), ""))
        if not isinstance(body.get("location", ""), str | Late):
            raise ValueError("location must be text")
        for path in info.data.get("write_only") or ():
            body = _hiding(body, path.split("."), path)
        return body

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.body is not None and self.model is not None:
            raise ValueError("give either body= or model=. What a model lacks goes in extra=")
        if wrong := [key for key in ENVELOPE if value_at(self.extra, key) is not None]:
            raise ValueError(f"extra: give its {wrong[0]} in its body or model")
        combined(self._given, self.extra)
        return self

    @property
    def _given(self) -> Any:
        return self.model if self.body is None else self.body

    @property
    def _json(self) -> Mapping[str, Any] | None:
        """All that it says of the resource."""
        json: Mapping[str, Any] | None = combined(self._given, self.extra)
        return json

    def _edit(self, draft: Draft) -> None:
        draft.require(self, **{"model= or body": self._json})

    def _has_a_default_location(self) -> bool:
        is_new_form = self.name is not None or self.model is not None
        id = self._arm_id()
        return is_new_form and bool(id.group and arm_types.keeps_tags(id))

    @classmethod
    def _identity_of(cls, result: GenericResourceResult) -> dict[str, Any]:
        return {"id": result.id, "api_version": result.api_version}

    def _implied_secrets(self) -> Iterable[str]:
        """A vault's secret has it in a property that is only called `value`."""
        is_secret = ArmId.parse(self.id).type.lower().endswith("/secrets")
        value = value_at(self._json, "properties.value") if is_secret else None
        return [*([value] if type(value) is str else ()), *arm_types.unnamed_secrets(self._json)]

    def _arm_id(self) -> ArmId:
        return replace(super()._arm_id(), version=self.api_version)

    def _has_tags(self) -> bool:
        """With no body it was found by its mark, or is only read."""
        is_tracked = (json := self._json) is None or bool(json.keys() & ENVELOPE)
        is_tracked |= self._has_a_default_location()
        return is_tracked and bool(arm_types.keeps_tags(self._arm_id()))

    def _tags(self) -> Any:
        return resolved((self._json or {}).get("tags"), self._arm_id(), "")

    def _uses(self) -> list[ArmId]:
        return ids_in(self._json)

    def _mentions(self) -> list[ArmId]:
        return ids_in(self._json, keys=True)  # A managed identity's id is a key.

    def _linked(self, name: str, link: Link) -> str | None:
        """The first id at the link's path, or in the list that the path leads into."""
        given = ids_in(value_at(self._json, link.path.partition(f".{PRIMARY}")[0]))
        kind = kind_of(BY_TYPE[self._arm_id().type.lower()]).references[name]
        return next((str(id) for id in given if BY_TYPE.get(id.type.lower()) is kind), None)

    def _listed(self, child: builtins.type[AzureSpec]) -> tuple[set[str], bool]:
        return self._listed_at(child._path_in_parent())

    def _listed_at(self, path: str) -> tuple[set[str], bool]:
        names = {folded(value_at(each, "name")) for each in members_at(self._json, path)}
        return names, removes_others(self._json, path)

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> JsonResource:
        kind = JsonVm if self._arm_id().is_a(VirtualMachine._type) else JsonResource
        return kind(self, session, op, options)


def _hiding(value: Any, keys: list[str], path: str) -> Any:
    if not keys:
        return frozen(value, hide=True)
    if not (isinstance(value, Mapping) and keys[0] in value):
        raise ValueError(f"write_only names {path!r}, which is not in it. In a list, use SecretStr")
    return FrozenMapping({**value, keys[0]: _hiding(value[keys[0]], keys[1:], path)})
