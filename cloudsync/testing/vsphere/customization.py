"""A guest's customisation: pending from its task until the next boot, and then run in the guest."""

from datetime import timedelta
from ipaddress import IPv4Interface, IPv6Interface, ip_interface
from typing import TYPE_CHECKING, Any

from pyVmomi import vim

from cloudsync.testing.vsphere import vm_config
from cloudsync.testing.vsphere.objects import Managed, World, now, soap

if TYPE_CHECKING:
    from cloudsync.testing.vsphere.machine import Machine

_Custom = vim.vm.customization
_RETENTION = timedelta(days=30)  # vCenter's default


class EventManager(Managed):
    """It knows only the events that start and end a customisation, and keeps them for 30 days."""

    def __init__(self, world: World) -> None:
        super().__init__(world, vim.event.EventManager("EventManager"))
        self._events: list[Any] = []

    @soap("QueryEvents")
    def query(self, wanted: Any, *view: Any) -> list[Any]:
        return [
            event
            for event in self._events
            if now() - event.createdTime < _RETENTION
            and (not wanted.entity or wanted.entity.entity == event.vm.vm)
            and (not wanted.eventTypeId or event._wsdlName in wanted.eventTypeId)
        ]

    def customization_started(self, vm: "Machine") -> None:
        self._post(vim.event.CustomizationStartedEvent, vm, None)

    def customization_ended(self, vm: "Machine", error: str | None) -> None:
        kind = vim.event.CustomizationUnknownFailure if error else vim.event.CustomizationSucceeded
        self._post(kind, vm, error)

    def _post(self, kind: Any, vm: "Machine", message: str | None) -> None:
        key = len(self._events) + 1
        about = vim.event.VmEventArgument(vm=vm.ref, name=vm["name"])
        self._events.append(
            kind(key=key, chainId=key, createdTime=now(), vm=about, fullFormattedMessage=message)
        )


def check(spec: Any, config: Any, nics: list[Any]) -> None:
    """The faults are the reference's and vcsim's."""
    if config.tools.pendingCustomization:
        raise vim.fault.CustomizationPending(msg="A customization is already pending.")
    if len(spec.nicSettingMap) != len(nics):
        raise vim.fault.NicSettingMismatch(
            numberOfNicsInSpec=len(spec.nicSettingMap),
            numberOfNicsInVM=len(nics),
            msg="The number of network adapter settings does not match the VM's.",
        )


def by_nic(spec: Any, nics: list[Any]) -> dict[int, Any]:
    """Settings by position in `nics`. Without a MAC they go in PCI slot order (the reference)."""
    on_the_bus = sorted(range(len(nics)), key=lambda position: vm_config.pci_slot(nics[position]))
    by_mac = {nic.macAddress: position for position, nic in enumerate(nics)}
    return {
        by_mac.get(mapping.macAddress, position): mapping
        for position, mapping in zip(on_the_bus, spec.nicSettingMap if spec else (), strict=False)
    }


def status(name: str, error: str | None = None) -> Any:
    return vim.vm.GuestInfo.CustomizationInfo(
        customizationStatus=f"TOOLSDEPLOYPKG_{name}", errorMsg=error
    )


def host_name(spec: Any) -> str | None:
    identity = spec.identity
    name = identity.userData.computerName if isinstance(identity, _Custom.Sysprep) else None
    return getattr(name or getattr(identity, "hostName", None), "name", None)


def static_addresses(mapping: Any) -> tuple[list[IPv4Interface | IPv6Interface], list[str]]:
    """One NIC's fixed addresses, and its gateways."""
    adapter, six = mapping.adapter, mapping.adapter.ipV6Spec
    fixed = [(each.ipAddress, each.subnetMask) for each in (six.ip if six else ())]
    if isinstance(adapter.ip, _Custom.FixedIp):
        fixed.insert(0, (adapter.ip.ipAddress, adapter.subnetMask))
    gateways = [*adapter.gateway, *(six.gateway if six else ())]
    return [ip_interface(f"{ip}/{mask}") for ip, mask in fixed], gateways
