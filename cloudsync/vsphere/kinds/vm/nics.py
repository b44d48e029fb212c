"""A VM's NICs: what a spec says of them, and the device changes that follow."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator
from pyVmomi import vim

from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import At, Flag, Name, Part
from cloudsync.vsphere.kinds.base import resolve
from cloudsync.vsphere.kinds.extra import AS_JSON, TYPE, check_clashes, in_form_of, overlaid
from cloudsync.vsphere.kinds.inventory.port_group import SWITCH, NetworkReference
from cloudsync.vsphere.kinds.vm.addresses import FIRST_NIC_UNIT, VIRTUAL_SLOTS, Slot, cards_by_slot
from cloudsync.vsphere.kinds.vm.device_results import (
    ADAPTERS,
    NicResult,
    adapter_name,
    network_name,
)
from cloudsync.vsphere.kinds.vm.handle import Devices, Edit
from cloudsync.vsphere.wire.names import unescape

_Device = vim.vm.device
_Card = _Device.VirtualEthernetCard
_Adapter = Literal[
    "vmxnet3",
    "e1000e",
    "e1000",
    "vmxnet3vrdma",
    "vmxnet2",
    "vmxnet",
    "pcnet32",
    "sriovethernetcard",
]
_IN_EXTRA = in_form_of(
    _Device.VirtualVmxnet3,
    {
        **dict.fromkeys(("key", "controllerKey", "unitNumber"), "its slot says which NIC it is"),
        "backing": "give network=",
        TYPE: "give adapter=",
    },
)
_LIVE = ("connectable", "resourceAllocation", "externalId")


class Nic(Part):
    """A network adapter, known by its slot, or else by what else is said of it.

    One `Nic` of a VM may leave `slot` out. The call raises `InvalidSpec` if two NICs then fit and
    it matters which is meant, or if `mac` is that of another NIC. SR-IOV cards have the slots from
    38 down, and cloudsync never adds or removes one.
    """

    _known_by = "_default_slot"

    slot: Slot | None = None
    """From 0, which is "Network adapter 1" in vCenter, to 9. By default that of the NIC which has
    this `mac`, or else this `network` and `adapter`. If none does, 0."""
    network: NetworkReference | None = None
    """A standard or distributed port group. Needed to add a NIC. NSX port groups that share a name
    need their id or result.
    """
    adapter: Annotated[_Adapter | None, At(immutable=True)] = None
    """A new NIC can be a `"vmxnet3"`, the default, an `"e1000e"` or an `"e1000"`."""
    mac: Annotated[Name, Field(pattern=r"^([0-9a-fA-F]{2}:){5}[0-9a-fA-F]{2}$")] | None = None
    """vCenter chooses one by default. A change needs a restart."""
    connected: Flag | None = None
    """Now and at each power-on. True for a new NIC."""
    external_id: Name | None = None
    """The attachment id of the NSX port that it is to use. NSX makes a port by default."""
    extra: Annotated[Mapping[str, object], _IN_EXTRA, AS_JSON] | None = None
    """The rest of a `VirtualEthernetCard`, such as `{"wakeOnLanEnabled": False}`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_clashes(self, {"mac": "macAddress", "connected": "connectable.startConnected"})
        check_clashes(self, {"mac": "addressType", "connected": "connectable.connected"})
        check_clashes(self, {"external_id": "externalId"})
        return self

    @model_validator(mode="before")
    @classmethod
    def _from_result(cls, value: Any) -> Any:
        if not isinstance(value, NicResult):
            return value
        return value.model_dump(include={"slot", "network", "adapter"}) | {"mac": value.mac or None}

    @property
    def _default_slot(self) -> int:
        return self.slot or 0


class Nics(Devices[Nic]):
    are_unplugged_for_now = False
    """A customisation keeps them so until the guest has its new identity."""

    @cached_property
    def _networks(self) -> dict[object, tuple[str, Any]]:
        return {}

    async def by_slot(self, cards: Mapping[int, Any], names: Mapping[str, str]) -> dict[int, Nic]:
        return {await self._slot_of(nic, cards, names): nic for nic in self.wanted}

    async def check_networks(self) -> None:
        for nic in self.wanted:
            if nic.network:
                await self._network(nic.network)

    async def plan(
        self, edit: Edit, devices: Sequence[Any], names: Mapping[str, str], dropped: Collection[str]
    ) -> None:
        cards = cards_by_slot(devices)
        wanted = {nic._default_slot: nic for nic in self.wanted}
        with edit.unless_missing():
            wanted = await self.by_slot(cards, names)
        going = {slot for slot in cards if self.exactly or str(slot) in dropped}
        # A passthrough card is the host's hardware, which no spec could put back.
        spared = (slot for slot in cards if slot not in going or slot not in VIRTUAL_SLOTS)
        edit.nic_slots = sorted({*spared, *wanted})
        for slot, nic in wanted.items():
            if (holder := _slot_with(nic.mac, cards)) != slot and holder in edit.nic_slots:
                raise InvalidSpec(f"nics.{slot}.mac is that of the NIC in slot {holder}")
            with edit.unless_missing():
                if slot in cards:
                    await self._change(edit, slot, nic, cards[slot], names)
                else:
                    await self._add(edit, slot, nic, devices)
        for slot, card in cards.items():
            if slot not in edit.nic_slots:
                edit.note(f"nics.{slot}", network_name(card, names), None)
                edit.device("remove", card)

    async def _slot_of(self, nic: Nic, cards: Mapping[int, Any], names: Mapping[str, str]) -> int:
        if nic.slot is not None:
            return nic.slot
        named = {each.slot for each in self.wanted}
        free = {slot: card for slot, card in cards.items() if slot not in named}
        if (slot := _slot_with(nic.mac, free)) is not None:
            return slot
        fitting = [
            slot
            for slot, card in (free.items() if nic.network or nic.adapter else ())
            if nic.adapter in (None, adapter_name(card))
            if nic.adapter or slot in VIRTUAL_SLOTS
            if nic.network is None or await self._is_on(nic.network, card, names)
        ]
        # Which of several is meant matters only if that one changes, or the others go.
        if len(fitting) > 1 and (self.exactly or nic.mac):
            slots = ", ".join(map(str, fitting))
            raise InvalidSpec(f"nics: {nic!r} could be any of those in slots {slots}: give slot=")
        return next(iter(fitting), 0)

    async def _add(self, edit: Edit, slot: int, wanted: Nic, devices: Sequence[Any]) -> None:
        adapter = wanted.adapter or "vmxnet3"
        if slot not in VIRTUAL_SLOTS or adapter not in ADAPTERS:
            raise InvalidSpec(
                f"there is no NIC in slot {slot}, and cloudsync cannot add such a one"
            )
        if wanted.network is None:
            raise InvalidSpec(f"there is no NIC in slot {slot}, and adding it needs network=")
        name, backing = await self._network(wanted.network)
        buses = (each.key for each in devices if isinstance(each, _Device.VirtualPCIController))
        card = ADAPTERS[adapter](
            controllerKey=next(buses, None),
            unitNumber=FIRST_NIC_UNIT + slot,
            backing=backing,
            addressType="manual" if wanted.mac else "generated",
            macAddress=wanted.mac,
            externalId=wanted.external_id,
        )
        edit.plug(card, wanted.connected is not False)
        try:
            edit.device("add", overlaid(card, wanted.extra or {}))
        except ValueError as error:  # It was checked against the usual type of card.
            raise InvalidSpec(f"nics.{slot}.extra: {error}") from None
        edit.note(f"nics.{slot}", None, name)

    async def _change(
        self, edit: Edit, slot: int, wanted: Nic, card: Any, names: Mapping[str, str]
    ) -> None:
        nic = f"nics.{slot}"
        if wanted.adapter not in (None, adapter_name(card)):
            edit.refuse(f"{nic}.adapter", adapter_name(card), wanted.adapter)
        if wanted.network and not await self._is_on(wanted.network, card, names):
            name, edit.changing(card).backing = await self._network(wanted.network)
            before, passthrough = network_name(card, names), slot not in VIRTUAL_SLOTS
            edit.note(f"{nic}.network", before, name, while_off=passthrough)
        if wanted.mac and wanted.mac.lower() != (card.macAddress or "").lower():
            changed = edit.changing(card)
            changed.addressType, changed.macAddress = "manual", wanted.mac
            edit.note(f"{nic}.mac", card.macAddress, wanted.mac, while_off=True)
        if wanted.external_id not in (None, card.externalId):
            edit.changing(card).externalId = wanted.external_id
            edit.note(f"{nic}.external_id", card.externalId, wanted.external_id)
        if wanted.connected is not None and not self.are_unplugged_for_now:
            edit.connect(nic, card, wanted.connected)
        edit.overlay(f"{nic}.extra", card, wanted.extra, _LIVE)

    async def _is_on(self, network: object, card: Any, names: Mapping[str, str]) -> bool:
        if network == network_name(card, names):  # Even if other port groups share that name.
            return True
        return _network_key((await self._network(network))[1]) == _network_key(card.backing)

    async def _network(self, network: object) -> tuple[str, Any]:
        """Its name, and a card's backing on it."""
        if network not in self._networks:
            self._networks[network] = await self._backing(network)
        return self._networks[network]

    async def _backing(self, network: object) -> tuple[str, Any]:
        ref = await resolve(self.session, self.op, vim.Network, "network", network, self.near)
        read = self.session.reader.values
        if isinstance(ref, vim.OpaqueNetwork):
            raise InvalidSpec(f"{network} is an opaque NSX network, not a port group")
        if not isinstance(ref, vim.dvs.DistributedVirtualPortgroup):
            stored = (await read(self.op, ref, "name"))["name"]
            return unescape(stored), _Card.NetworkBackingInfo(deviceName=stored, network=ref)
        group = await read(self.op, ref, "name", "key", SWITCH)
        switch = await read(self.op, group[SWITCH], "uuid")
        port = vim.dvs.PortConnection(switchUuid=switch["uuid"], portgroupKey=group["key"])
        return unescape(group["name"]), _Card.DistributedVirtualPortBackingInfo(port=port)


def _network_key(backing: Any) -> tuple[str, str]:
    if port := getattr(backing, "port", None):
        return "distributed", port.portgroupKey
    return "standard", unescape(getattr(backing, "deviceName", None) or "")


def _slot_with(mac: str | None, cards: Mapping[int, Any]) -> int | None:
    macs = {card.macAddress.lower(): slot for slot, card in cards.items() if card.macAddress}
    return macs.get((mac or "").lower())
