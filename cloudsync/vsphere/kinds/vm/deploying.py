"""Making a VM from an item of a content library. The requests are govmomi's.

A deploy has no place for a mark. So the VM gets an interim name that only this spec would give it,
and one write then marks and renames it.
"""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyVmomi import vim

from cloudsync.adapter.engine import Options, Step, retrying
from cloudsync.adapter.errors import Failure, InvalidSpec, OperationFailed, Verdict
from cloudsync.adapter.specs import Change, declared_keys, masked, unwrap
from cloudsync.vsphere.kinds.content.item import find_item
from cloudsync.vsphere.kinds.vm import state as vm_state
from cloudsync.vsphere.kinds.vm import vapp
from cloudsync.vsphere.kinds.vm.clone import Cloning
from cloudsync.vsphere.kinds.vm.files import Ownership
from cloudsync.vsphere.kinds.vm.handle import Edit
from cloudsync.vsphere.kinds.vm.legacy import Legacy
from cloudsync.vsphere.kinds.vm.making import Config, creating, what_it_came_with
from cloudsync.vsphere.kinds.vm.origins import Origin, interim_name
from cloudsync.vsphere.kinds.vm.packages import check_option, map_networks, options_of
from cloudsync.vsphere.kinds.vm.removal import VmRemover
from cloudsync.vsphere.kinds.vm.state import DEVICES, ORIGIN, VmState
from cloudsync.vsphere.kinds.vm.storage import Storage
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.decoding import reference
from cloudsync.vsphere.wire.names import escape
from cloudsync.vsphere.wire.tagging import Record

_OVF = "com/vmware/vcenter/ovf/library-item"
_TEMPLATES = "vcenter/vm-template/library-items"
_LONGEST_DEPLOY = 3600
_POLICIES = {
    "dhcp": "DHCP",
    "fixed": "STATIC_MANUAL",
    "transient": "TRANSIENT_IPPOOL",
    "fixedAllocated": "STATIC_IPPOOL",
}


class Deploying(Cloning):
    """An item that is a VM template has a template behind it, which is simply cloned."""

    source = "library item"
    _item: Record | None = None
    _deployed: VmState | None = None
    """The VM with the interim name, as of `original`."""
    _unfit: InvalidSpec | None = None
    _token: str | None = None
    """With it, vCenter answers a request that is sent again, and deploys nothing more."""

    async def template(self) -> Ref:
        path = f"{_TEMPLATES}/{(await self._find())['id']}"
        found = await self.session.rest.read(self.op, path)
        if not (found and found.get("vm_template")):
            raise InvalidSpec("vCenter does not say which template its library item is")
        return reference(vim.VirtualMachine, found["vm_template"])

    def notes(self, source: Ref | None = None) -> dict[str, str]:
        assert self._item
        return {ORIGIN: str(Origin("library_item", self._item["id"]))}

    async def is_origin_of(self, state: VmState) -> bool:
        return state.notes.origin[:2] == ("library_item", (await self._find())["id"])

    async def original(self) -> Config:
        """vCenter tells nothing of an item's hardware, so until the deploy that is a guess."""
        if await self._is_a_template():
            if self.spec.ovf_options:
                raise InvalidSpec("its library item is a VM template, which takes no ovf_options=")
            return await super().original()
        if found := await self._interim():
            self._deployed = found[1]
            return self._deployed.own
        self._deployed = None
        if not (old := self.vm.ref and await self.vm.read()):
            return {}
        added = [d for at, d in old.disks.items() if not Ownership(old).is_from_template(at, d)]
        return {DEVICES: [each for each in old.own[DEVICES] if each not in added]}

    async def rehearse(self, original: Config, legacy: Legacy | None) -> Edit:
        if await self._is_a_template():
            return await super().rehearse(original, legacy)
        self._unfit = None
        try:
            if self._deployed:
                await self._check_disks(self._deployed)
                return await super().rehearse(original, legacy)
        except InvalidSpec as error:
            self._unfit = error
        edit = Edit(running=False)
        with edit.unless_missing():
            await self.vm._hardware.nics.check_networks()
        return edit

    async def step(
        self, original: Config, edit: Edit, legacy: Legacy | None, changes: Sequence[Change]
    ) -> Step:
        if await self._is_a_template():
            return await super().step(original, edit, legacy, changes)
        if not (vm := self._deployed):
            return creating("deploy", partial(self._deploy, await self._request()), changes)
        if self._unfit:
            return Step(
                "discard what was deployed", partial(self._discard, vm, self._unfit), changes
            )
        extra, fields = await self.first_config(original, edit, legacy, self.notes())
        extra |= what_it_came_with(original.get(DEVICES))
        extra[vm_state.INSTANCE] = original.get(vm_state.INSTANCE_UUID) or ""
        name, drops_vapp = escape(str(self.spec.name)), fields.get("vAppConfigRemoved")
        step = self.vm.reconfigure(vm, "name it", extra, name=name, vAppConfigRemoved=drops_vapp)
        return replace(step, changes=changes, creates=True, covers_rest=True)

    async def next_leftover(self) -> Step | None:
        found = await self._interim()
        return await found[0].removal_step(found[1]) if found else None

    async def wait_for_late_create(self) -> bool:
        manager = (await self.session.wire.content(self.op)).taskManager
        await self.session.clones.wait_for_unexplained(self.op, manager)
        return True

    async def _find(self) -> Record:
        self._item = self._item or await find_item(self.session, self.op, self.spec.library_item)
        return self._item

    async def _is_a_template(self) -> bool:
        kind = str((item := await self._find()).get("type")).lower()
        if kind not in ("ovf", "vm-template"):
            raise InvalidSpec(f"library item {item['name']} is of type {kind}, and so is no VM")
        return kind == "vm-template"

    @property
    def _interim_name(self) -> str:
        item, folder = str(masked("library_item", self.spec.library_item)), self.vm.parent._moId  # type: ignore[union-attr]
        return interim_name(folder, str(self.spec.name), item, self.vm.options.stack)

    async def _interim(self) -> tuple[VmRemover, VmState] | None:
        """Once vCenter has finished with it. If the deploy fails, vCenter removes it."""
        if not (self.vm.parent and self.spec.name):
            return None
        if not (
            ref := await self.session.inventory.child(self.op, self.vm.parent, self._interim_name)
        ):
            return None
        handle = VmRemover(self.spec._with_id(ref._moId), self.session, self.op, Options())
        state = await handle.read()
        state = state and await handle.settled(state)
        return (handle, state) if state else None

    async def _check_disks(self, vm: VmState) -> None:
        disks = self.vm._hardware.disks
        for wanted in (each for each in disks.wanted if each.target in vm.disks):
            for field in ("thin", "datastore"):
                if not await disks.has(field, wanted, vm.disks[wanted.target]):
                    raise InvalidSpec(
                        f"disk {wanted.target} is the library item's, and cannot have a {field} "
                        "of its own. Give ovf_options a thin=, or the VM a datastore="
                    )

    async def _request(self) -> Record:
        spec, options = self.spec, options_of(self.spec)
        storage = Storage(self.vm, await self.placement())
        location = await storage.location(
            packaged_gb=((await self._find()).get("size") or 0) / 2**30
        )
        places = {
            "resource_pool": location["pool"],
            "host": location["host"],
            "folder": self.vm.parent,
        }
        target = {f"{name}_id": ref._moId for name, ref in places.items() if ref}
        send = partial(self._post, "filter", {"target": target}, writes=False)
        offer = await retrying(self.op, send) or {}
        names, nics = offer.get("networks") or [], self.vm._hardware.nics.wanted
        # vCenter does not say which NIC is on which. If the spec gives all, it is put right later.
        by_slot = names if len(names) <= max(1, sum(bool(nic.network) for nic in nics)) else ()
        networks = await map_networks(self.vm, names, by_slot) if names else {}
        thin = next(
            (d.thin for d in self.vm._hardware.disks.wanted[:1] if d.target[-3:] == "0:0"), None
        )
        deployment = {
            "name": self._interim_name,
            "accept_all_EULA": True,
            "default_datastore_id": location["datastore"]._moId,
            "storage_provisioning": "thick" if False in (options.thin, thin) else "thin",
            "network_mappings": [{"key": k, "value": ref._moId} for k, ref in networks.items()],
            "additional_parameters": _choices(spec, offer.get("additional_params") or ()),
        }
        if policy := await storage.policy():
            deployment["storage_profile_id"] = policy
        return {"target": target, "deployment_spec": deployment}

    async def _post(self, action: str, body: Record, **options: Any) -> Any:
        path = f"{_OVF}/id:{(await self._find())['id']}?~action={action}"
        return await self.session.rest.send(self.op, "POST", path, body, **options)

    async def _deploy(self, request: Record) -> None:
        """The reply comes only when the VM is whole."""
        self._token = self._token or str(uuid.uuid4())
        with self.op.waiting("working", "vCenter to deploy the library item"):
            body = request | {"client_token": self._token}
            outcome = await self._post("deploy", body, long_poll=_LONGEST_DEPLOY) or {}
        self._token = None
        if not outcome.get("succeeded"):
            error = OperationFailed(f"the deploy failed: {_cause(outcome.get('error') or {})}")
            # A run that crashed may have begun one, which has taken the name since we looked.
            is_taken = await self.session.inventory.child(
                self.op, self.vm.parent, self._interim_name
            )
            raise Failure(Verdict.CONFLICT if is_taken else Verdict.FATAL, error, patience=60)

    async def _discard(self, vm: VmState, why: InvalidSpec) -> None:
        await self.session.invoke(self.op, "destroy", "Destroy_Task", vm.ref, {})
        raise why


def _choices(spec: Any, offered: Sequence[Record]) -> list[Record]:
    """Each is one that vCenter offered, with our answer in it."""
    options, by_type = options_of(spec), {each.get("type"): each for each in offered}
    answers: dict[str, Record] = {}
    if sizes := by_type.get("DeploymentOptionParams"):
        check_option(spec, [each["key"] for each in sizes.get("deployment_options", ())])
    if options.deployment_option:
        answers["DeploymentOptionParams"] = {"selected_key": options.deployment_option}
    if options.ip_protocol or options.ip_allocation:
        given = (
            options.ip_protocol and options.ip_protocol.upper(),
            _POLICIES.get(options.ip_allocation or ""),
        )
        names = "ip_protocol", "ip_allocation_policy"
        answers["IpAllocationParams"] = {k: v for k, v in zip(names, given, strict=True) if v}
    properties = {
        ".".join(filter(None, map(each.get, ("class_id", "id", "instance_id")))): each
        for each in by_type.get("PropertyParams", {}).get("properties", ())
    }
    vapp.check_keys(spec.vapp_properties, dict.fromkeys(properties, True))
    values = unwrap(spec.vapp_properties or {})[0]
    if keys := [key for key in declared_keys(values) if key in properties]:
        chosen = [properties[key] | {"value": str(values[key])} for key in keys]
        answers["PropertyParams"] = {"properties": chosen}
    return [{"@class": _class_of(type), "type": type, **each} for type, each in answers.items()]


def _class_of(type: str) -> str:
    words = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in type)
    return f"com.vmware.vcenter.ovf.{words[1:]}"


def _cause(error: Record) -> str:
    texts = (
        message.get("default_message")
        for each in error.get("errors") or ()
        for message in (
            each.get("message"),
            *(each.get("error") or {}).get("messages", ()),
            *(issue.get("message") for issue in each.get("issues") or ()),
        )
        if message
    )
    return " ".join(filter(None, texts)) or "vCenter gives no reason"
