"""The quota of a user or a group. It exists while it has a limit or a mark."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, cast

from pydantic import Field, model_validator

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import (
    At,
    Children,
    NameFilter,
    Page,
    Result,
    declared_keys,
    distinct,
    with_raw,
)
from cloudsync.opennebula.kinds.access import limits
from cloudsync.opennebula.kinds.access.base import Account
from cloudsync.opennebula.kinds.access.group import GroupReference
from cloudsync.opennebula.kinds.access.limits import (
    PARTIAL_QUOTAS,
    Amount,
    DatastoreQuota,
    ImageQuota,
    Limit,
    NetworkQuota,
    limit_at,
    limits_in,
)
from cloudsync.opennebula.kinds.access.notes import Notes
from cloudsync.opennebula.kinds.access.quota_resource import (
    QuotaResource,
    extra_in,
    for_each,
    for_vms,
    reset,
)
from cloudsync.opennebula.kinds.access.user import UserReference
from cloudsync.opennebula.kinds.extra import Section, entries_in
from cloudsync.opennebula.kinds.fields import Id, number_in, plain_fields
from cloudsync.opennebula.kinds.templated import OpenNebulaSpec, key_of
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.wire.documents import vendor_object
from cloudsync.opennebula.wire.objects import GROUP, USER, VISIBLE, ObjectType
from cloudsync.opennebula.wire.templates import INTERNAL, Vector

_ONE_EACH = distinct(lambda part: key_of(part._reference()))


class QuotaResult(Result):
    id: int
    """Its user's or group's id."""
    vms: Amount | None
    """Like the other limits, `None` stands for the zone's default."""
    cpu: Amount | None
    """The sum of its VMs' `cpu`."""
    memory_mb: Amount | None
    """The sum of their memory."""
    system_disk_mb: Amount | None
    """The size of their disks in system datastores."""
    running_vms: Amount | None
    """As `vms`, for those that run."""
    running_cpu: Amount | None
    """As `cpu`, for those that run."""
    running_memory_mb: Amount | None
    """As `memory_mb`, for those that run."""
    datastores: tuple[DatastoreQuota, ...]
    """Those that have a limit, by id."""
    networks: tuple[NetworkQuota, ...]
    """Those that have a limit, by id."""
    images: tuple[ImageQuota, ...]
    """Those that have a limit, by id."""
    extra: Mapping[str, str] = Field(repr=False)
    """Its other limits on VMs."""
    used: Mapping[str, float]
    """How much is in use, under keys such as `"vms"` and `"datastores.1.size_mb"`."""


class Quota(OpenNebulaSpec):
    _api: ClassVar[ObjectType]
    _notes: ClassVar[Notes]
    _filters = NameFilter
    _marked = True
    _layer = 2

    id: Id | None = None
    """Its user's or group's id, in place of a reference."""
    vms: Annotated[Limit | None, limit_at("VMS")] = None
    """How many VMs. Each limit is a number, `"unlimited"`, or `REMOVE` for the zone's default."""
    cpu: Annotated[Limit | None, limit_at("CPU")] = None
    """The sum of their `cpu`."""
    memory_mb: Annotated[Limit | None, limit_at("MEMORY")] = None
    """The sum of their memory."""
    system_disk_mb: Annotated[Limit | None, limit_at("SYSTEM_DISK_SIZE")] = None
    """The size of their disks in system datastores."""
    running_vms: Annotated[Limit | None, limit_at("RUNNING_VMS")] = None
    """As `vms`, for those that run."""
    running_cpu: Annotated[Limit | None, limit_at("RUNNING_CPU")] = None
    """As `cpu`, for those that run."""
    running_memory_mb: Annotated[Limit | None, limit_at("RUNNING_MEMORY")] = None
    """As `memory_mb`, for those that run."""
    datastores: Annotated[Annotated[Children[DatastoreQuota], _ONE_EACH] | None, At()] = None
    """They merge with those that it has."""
    networks: Annotated[Annotated[Children[NetworkQuota], _ONE_EACH] | None, At()] = None
    """They merge with those that it has."""
    images: Annotated[Annotated[Children[ImageQuota], _ONE_EACH] | None, At()] = None
    """They merge with those that it has."""
    extra: Annotated[Section | None, At()] = None
    """Other limits on VMs, by oned's names and numbers, such as `{"PCI_DEV": 2}`."""

    @model_validator(mode="after")
    def _check_extra(self) -> Self:
        for field, at in plain_fields(type(self)).items():
            if at.key in entries_in(self.extra):
                raise ValueError(f"extra: give {at.key} as {field}=")
        for key in declared_keys(self.extra):
            if (number := number_in(entries_in(self.extra)[key])) is None or -2 != number < 0:
                raise ValueError(f"extra: {key} must be a number from 0 up, or -2 for no limit")
        return self

    def _key(self) -> int | str:
        return key_of(getattr(self, self._identity[0])) if self.id is None else self.id

    def _label(self) -> str:
        return f"{self._noun} {self._key()}"

    @classmethod
    def _exists(cls, state: Account) -> bool:
        return bool(cls._notes.mark_on(state.own) or reset(state))

    @classmethod
    def _describe(cls, state: Account) -> Result:
        own, vm = state.own, for_vms(state)
        values: dict[str, Any] = {cls._identity[0]: own.name, "extra": extra_in(cls, vm)}
        values |= limits.values_in(cls, vm)
        used = _used(cls, vm, "")
        for kind in PARTIAL_QUOTAS:
            values[kind._field] = []
            for id, stored in for_each(state, kind).items():
                used |= _used(kind, stored, f"{kind._field}.{id}.")
                if limits_in(stored):
                    part = {kind._known_by: id, **limits.values_in(kind, stored)}
                    values[kind._field].append(kind(**part))
        build = cast("Callable[..., Result]", cls._result)
        result = build(id=own.id, name=own.name, used=used, **values)
        return with_raw(result, partial(vendor_object, own.xml()))

    @classmethod
    async def _page(cls, session: Any, op: Any, filters: Any, cursor: Any) -> Page[Any]:
        pool = await session.wire.read(op, *cls._api.listing(VISIBLE))
        quotas = {each.id: [each] for each in pool.all("QUOTAS")}
        every = (Account(own, quotas.get(id)) for id, own in sorted(pool.members().items()))
        return Page(
            [cls._describe(x) for x in every if cls._exists(x) and filters.admits(x.own.name)]
        )


class UserQuotaResult(QuotaResult):
    """A user's quota as it was last seen."""

    user: str
    """Its user's name."""

    if TYPE_CHECKING:

        def to_spec(self) -> "UserQuota": ...


class UserQuota(Quota):
    """What one user may use. To delete it gives the user the zone's default limits again.

    A limit that the spec leaves out stays. A datastore, network or image that leaves a stack's
    quota loses its limits. Limits for some clusters only are left alone.
    """

    _noun = "user quota"
    _api = USER
    _result = UserQuotaResult
    _identity = ("user",)
    _notes = Notes("userquota", f"{INTERNAL}QUOTA_")

    user: UserReference | None = None
    """Whose it is."""

    def _bind(
        self, session: OpenNebulaSession, op: Operation, options: Options
    ) -> QuotaResource[UserQuotaResult]:
        return QuotaResource(self, session, op, options)


class GroupQuotaResult(QuotaResult):
    """A group's quota as it was last seen."""

    group: str
    """Its group's name."""

    if TYPE_CHECKING:

        def to_spec(self) -> "GroupQuota": ...


class GroupQuota(Quota):
    """What all that belongs to one group may use. To delete it brings back the default limits.

    Its limits merge as those of a `UserQuota` do.
    """

    _noun = "group quota"
    _api = GROUP
    _result = GroupQuotaResult
    _identity = ("group",)
    _notes = Notes("groupquota", f"{INTERNAL}QUOTA_")

    group: GroupReference | None = None
    """Whose it is."""

    def _bind(
        self, session: OpenNebulaSession, op: Operation, options: Options
    ) -> QuotaResource[GroupQuotaResult]:
        return QuotaResource(self, session, op, options)


def _used(kind: Any, stored: Vector, prefix: str) -> dict[str, float]:
    fields = plain_fields(kind).items()
    return {prefix + name: number_in(stored.get(f"{at.key}_USED", "")) or 0 for name, at in fields}
