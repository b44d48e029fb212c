"""A VM's extensions."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from cloudsync.adapter.engine import Operation, Options, Step, Unique
from cloudsync.adapter.specs import Entry, Holdings, declared_keys, folded, parse_record, token_of
from cloudsync.adapter.wire import MASK
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.compute.extension_settings import (
    RUN_ID,
    SETTINGS,
    SETTINGS_AT,
    Handler,
)
from cloudsync.azure.kinds.compute.vm import VmReference
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.listing import Filters
from cloudsync.azure.kinds.properties import Derived
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.spec import AzureResult, AzureSpec, uniques
from cloudsync.azure.kinds.tags import TAGS, Tags, record_in
from cloudsync.azure.session import AzureSession
from cloudsync.azure.wire.documents import Body, dig, has_failed, provisioning_state

_PROTECTED = "protected_settings"


def _has_protected_settings(extension: Body) -> bool:
    record = parse_record(record_in(extension))
    return bool(record and token_of(_PROTECTED) in record.values)


class VirtualMachineExtensionResult(AzureResult):
    """A VM's extension. Its protected settings are never part of it."""

    publisher: str | None
    """Such as `"Microsoft.Azure.Extensions"`."""
    type: str | None
    """Such as `"CustomScript"`."""
    version: str | None
    """The one that was asked for."""
    settings: dict[str, object]
    """Its public settings, with a mask for each that is or holds a secret."""
    protected: Annotated[bool, Derived(_has_protected_settings)]
    """Whether cloudsync has given it protected settings. Azure does not say if others have."""
    newest_minor_version: bool
    """Whether Azure installed the newest minor version."""
    automatic_upgrade: bool
    """Whether Azure upgrades it unasked."""
    run_id: str | None
    """The text whose change runs it again."""
    provisioning_state: Annotated[str, Derived(provisioning_state)]
    """Such as `"Succeeded"`, or `"Failed"` if its script did."""
    tags: dict[str, str]
    """Its tags, without cloudsync's own mark."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        return super()._for_spec(values) | {_PROTECTED: MASK if self.protected else None}

    if TYPE_CHECKING:

        def to_spec(self) -> "VirtualMachineExtension": ...


class _VmFilters(Filters):
    vm: VmReference


class VirtualMachineExtension(Handler, AzureSpec):
    """An extension of a running VM. Creating one needs `publisher`, `type` and `version`.

    An extension that has failed is drift, and the next `ensure` runs it again. A spec without
    `protected_settings` keeps those that are there. When a stack replaces a VM, it gives the new VM
    the stack's own extensions in the same run. Any other extensions are lost.
    """

    _noun = "VM extension"
    _type = "Microsoft.Compute/virtualMachines/extensions"
    _result = VirtualMachineExtensionResult
    _short_name = "extension"
    _model = "VirtualMachineExtension"
    _layer = 7
    _marked = True
    _parent = "vm"
    _listed_in = "extensions"
    _identity = ("vm", "name")
    _filters = _VmFilters
    _slow_to_put = True
    _made_in_seconds = False

    vm: VmReference | None = None
    """The VM: its ARM id, spec or result."""
    tags: Annotated[Tags | None, TAGS] = None
    """Merged with those that it has. A value of `REMOVE` deletes one."""

    def _unique_values(self, id: ArmId, result: Any) -> tuple[list[Unique], list[Unique]]:
        has = folded(f"{result.publisher}.{result.type}") if result else None
        wanted = folded(f"{self.publisher}.{self.type}") if self.publisher and self.type else has
        return uniques((id.top.key, "handler"), has), uniques((id.top.key, "handler"), wanted)

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_Extension":
        return _Extension(self, session, op, options)


class _Extension(ArmResource[VirtualMachineExtension, VirtualMachineExtensionResult]):
    def write_only_values(self) -> Mapping[str, object]:
        text = self.spec._protected_text()
        return {**super().write_only_values(), **({_PROTECTED: text} if text else {})}

    async def holdings(self, state: Body | None) -> Holdings:
        others = await super().holdings(state)
        keys = declared_keys(self.spec.settings), SETTINGS_AT.read(state or {})
        declared, held = ([Entry("settings", key) for key in each] for each in keys)
        return others._replace(declared=[*others.declared, *declared], held=[*others.held, *held])

    def draft(self, state: Body | None) -> Draft:
        draft = super().draft(state)
        self.spec._protect(draft, is_new=_PROTECTED in self.recall.changed)
        if state and has_failed(state) and self.spec.run_id is None:
            # A handler does not run again for a configuration that it has seen.
            draft.put(RUN_ID, token_of(str(dig(state, RUN_ID))))
        return draft

    async def next_removal(self, state: Body) -> Step | None:  # type: ignore[override]
        """It goes with a VM that is replaced, and Azure takes none off a VM that is not running."""
        if self.options.replacing and self.obstacles.is_leaving(self.id.top):
            return None
        return await super().next_removal(state)

    async def _put(self, body: Body, current: Body | None) -> None:
        if current is None:
            location = dig(await self.parent_body(), "location")
            location = location or await self.writer.default_location()
            await super()._put({"location": location, **body}, None)
        elif self.spec.protected_settings is None:
            await self._amend(body, current)
        else:
            await super()._put(body, current)

    async def _amend(self, body: Body, current: Body) -> None:
        """A PUT would erase the protected settings that it may have."""
        await self.writer.make_way()
        before, after = current["properties"], body["properties"]
        properties = {key: each for key, each in after.items() if each != before.get(key)}
        if "settings" in properties:
            properties["settings"] = dict.fromkeys(SETTINGS_AT.read(current)) | dig(body, SETTINGS)
        await self.writer.send("PATCH", {"tags": body.get("tags", {}), "properties": properties})
