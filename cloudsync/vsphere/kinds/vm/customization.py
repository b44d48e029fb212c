"""Giving a new guest its identity: by VMware Tools' customisation, or by cloud-init."""

import base64
import ipaddress
import json
import math
import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, Strict, model_validator
from pyVmomi import vim

from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import (
    IpAddress,
    Name,
    Part,
    Secret,
    Values,
    distinct,
    refuse_private_key,
    without_bom,
)
from cloudsync.vsphere.kinds.vm.addresses import Slot, cards_by_slot

_Custom = vim.vm.customization
_LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"
_UTC = 85  # In Microsoft's index of time zones.
_FIRST_E1000_PCI_SLOT = 32
# The first line of a document, and the first entry under each key that takes public keys.
_WHERE_PUBLIC = (
    r"""(?:\A|(?:authorized[_-]keys|public[_-]keys(?:-data)?)"?:)[\s"'|>\[-]*(?=(.{,50}))"""
)


def _interface(text: str) -> str:
    if "/" not in text:
        raise ValueError(f"{text!r} lacks a prefix length, as in 10.0.0.5/24")
    return str(ipaddress.ip_interface(text))


def _document(text: str) -> str:
    """Elsewhere in it a private key can be meant, as for the host's own."""
    text = without_bom(text)
    for line in re.findall(_WHERE_PUBLIC, text):
        refuse_private_key(line)
    return text


_Document = Annotated[Secret, AfterValidator(_document)]


def macs_in_bus_order(devices: Sequence[Any]) -> dict[int, str | None]:
    """By slot. A card that has never run has no place on the PCI bus yet, so that is foreseen."""

    def on_the_bus(card: Any) -> float:
        future = _FIRST_E1000_PCI_SLOT if isinstance(card, vim.vm.device.VirtualE1000) else math.inf
        return getattr(card.slotInfo, "pciSlotNumber", future)

    cards = sorted(cards_by_slot(devices).items(), key=lambda each: on_the_bus(each[1]))
    return {slot: card.macAddress or None for slot, card in cards}


class IpSettings(Part):
    """One NIC's static addresses. Without an IPv4 address it uses DHCP."""

    slot: Slot = 0
    """Which NIC: 0 is "Network adapter 1", and the default."""
    addresses: Values[Annotated[str, Strict(), AfterValidator(_interface)]] = ()
    """With their prefix lengths, as in `"10.0.0.5/24"`. At most one can be IPv4."""
    gateways: Values[IpAddress] = ()
    """Default gateways. `wait_for="routable"` needs one on some NIC, given here or by DHCP."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self._of(4)) > 1:
            raise ValueError("a NIC can be given only one IPv4 address")
        for gateway in map(ipaddress.ip_address, self.gateways):
            own = self._of(gateway.version)
            if not (own and (gateway.is_link_local or any(gateway in a.network for a in own))):
                raise ValueError(f"the gateway {gateway} is in none of the addresses' subnets")
        return self

    def _of(self, version: int) -> list[Any]:
        return [a for a in map(ipaddress.ip_interface, self.addresses) if a.version == version]

    def _adapter(self) -> Any:
        adapter = _Custom.IPSettings(ip=_Custom.DhcpIpGenerator())
        for address in self._of(4):
            adapter.ip = _Custom.FixedIp(ipAddress=str(address.ip))
            adapter.subnetMask = str(address.netmask)
            adapter.gateway = [each for each in self.gateways if ":" not in each]
        if self._of(6):
            adapter.ipV6Spec = _Custom.IPSettings.IpV6AddressSpec(
                ip=[
                    _Custom.FixedIpV6(ipAddress=str(each.ip), subnetMask=each.network.prefixlen)
                    for each in self._of(6)
                ],
                gateway=[each for each in self.gateways if ":" in each],
            )
        return adapter


class Customization(Part):
    hostname: Annotated[Name, Field(pattern=f"^{_LABEL}$", max_length=63)] | None = None
    """By default the VM's name up to its first dot, if that is a valid host name."""
    interfaces: Annotated[Values[IpSettings], distinct(lambda each: each.slot)] = ()
    """A NIC that is not among them uses DHCP."""
    dns_servers: Values[IpAddress] = ()
    """Their addresses, in order of preference."""
    dns_suffixes: Values[Name] = ()
    """The domains to search."""

    @abstractmethod
    def _identity(self, hostname: str) -> Any: ...

    def _static_addresses(self) -> set[str]:
        return {a.partition("/")[0] for each in self.interfaces for a in each.addresses}

    def _lacks_gateways(self) -> bool:
        return bool(self._static_addresses()) and not any(i.gateways for i in self.interfaces)

    def _spec(self, vm_name: str, macs: Mapping[int, str | None]) -> Any:
        """Every NIC needs settings. Without MACs they are handed out in the PCI bus's order (API
        reference), and 7.0 insists on that order even with them (Broadcom KB 87648)."""
        given = {each.slot: each for each in self.interfaces}
        if unknown := sorted(given.keys() - macs.keys()):
            raise InvalidSpec(
                f"its customization is for a NIC in slot {unknown[0]}, and it has none"
            )
        hostname = self.hostname or vm_name.partition(".")[0]
        if not re.fullmatch(_LABEL, hostname) or len(hostname) > 63:
            raise InvalidSpec(f"{hostname!r} is not a host name: give its customization hostname=")
        adapters = [given.get(slot, IpSettings())._adapter() for slot in macs]
        for adapter in adapters:  # Windows reads them here, and Linux from the global settings.
            adapter.dnsServerList = list(self.dns_servers)
        return _Custom.Specification(
            identity=self._identity(hostname),
            globalIPSettings=_Custom.GlobalIPSettings(
                dnsServerList=list(self.dns_servers), dnsSuffixList=list(self.dns_suffixes)
            ),
            nicSettingMap=[
                _Custom.AdapterMapping(adapter=adapter, macAddress=mac)
                for adapter, mac in zip(adapters, macs.values(), strict=True)
            ],
        )


class LinuxCustomization(Customization):
    """A Linux guest's name and network, set by VMware Tools at the first boot.

    Any call that waits for an address first waits for the customisation to end, and then for one of
    the spec's static addresses, if it has any. A failure raises `OperationFailed` with the guest's
    message, on every later such call too. Correct the customisation and pass `replace=True`, or
    delete the VM.

    Before vSphere 7.0.2 there is no status to watch, so cloudsync polls the VM's events. If a
    customisation that nobody awaited is no longer pending, and shows neither status nor events for
    five minutes, it ended too long ago to tell how, and the call goes on.
    """

    domain: Name = "localdomain"
    """The DNS domain after the host name. `"localdomain"` by default."""
    time_zone: Name | None = None
    """Such as `"Europe/Berlin"`."""

    def _identity(self, hostname: str) -> Any:
        return _Custom.LinuxPrep(
            hostName=_Custom.FixedName(name=hostname), domain=self.domain, timeZone=self.time_zone
        )


class WindowsCustomization(Customization):
    """A Windows guest's name, network and new SID, set by Sysprep at the first boot.

    Its `hostname` has at most 15 characters, and not only digits. It is awaited as a
    `LinuxCustomization` is, and cloudsync never shows its passwords.
    """

    admin_password: Secret
    """The local administrator's new password."""
    workgroup: Name | None = None
    """`"WORKGROUP"` by default, unless it joins a `domain`."""
    domain: Name | None = None
    """An Active Directory domain to join. It needs `domain_user` and `domain_password`."""
    domain_user: Name | None = None
    """An account that may join computers to `domain`."""
    domain_password: Secret | None = None
    """The password of `domain_user`."""
    product_key: Secret | None = None
    """Not needed with a volume licence."""
    owner: Name = "Administrator"
    """The registered owner's name."""
    organization: Name = "Organization"
    """The registered organisation's name."""
    time_zone: Annotated[int, Strict(), Field(ge=0)] = _UTC
    """Microsoft's index. GMT by default."""
    run_once: Values[Secret] = ()
    """Commands for the first logon, which then happens by itself."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.domain and self.workgroup:
            raise ValueError("give either workgroup= or domain=, not both")
        joining = self.domain, self.domain_user, self.domain_password
        if any(joining) and not all(joining):
            raise ValueError("domain=, domain_user= and domain_password= go together")
        return self

    def _identity(self, hostname: str) -> Any:
        if len(hostname) > 15:
            raise InvalidSpec(f"Windows takes a hostname= of 15 characters, got {hostname!r}")
        if hostname.isdigit():
            raise InvalidSpec(f"Windows takes no hostname= that is all digits, got {hostname!r}")
        commands = [str(each) for each in self.run_once]
        return _Custom.Sysprep(
            guiUnattended=_Custom.GuiUnattended(
                password=_password(self.admin_password),
                timeZone=self.time_zone,
                autoLogon=bool(commands),
                autoLogonCount=1,
            ),
            userData=_Custom.UserData(
                fullName=self.owner,
                orgName=self.organization,
                computerName=_Custom.FixedName(name=hostname),
                productId=str(self.product_key or ""),
            ),
            guiRunOnce=_Custom.GuiRunOnce(commandList=commands) if commands else None,
            identification=_Custom.Identification(
                joinWorkgroup=None if self.domain else self.workgroup or "WORKGROUP",
                joinDomain=self.domain,
                domainAdmin=self.domain_user,
                domainAdminPassword=_password(self.domain_password),
            ),
        )

    def _spec(self, vm_name: str, macs: Mapping[int, str | None]) -> Any:
        spec = super()._spec(vm_name, macs)
        spec.options = _Custom.WinOptions(changeSID=True, deleteAccounts=False)
        return spec


class CloudInit(Part):
    """Data for cloud-init's VMware data source, passed through `guestinfo`.

    A leading byte order mark is dropped. Unless its spec has `vapp_properties`, the VM loses an
    OVA's vApp settings, because cloud-init would read those instead. cloudsync never shows this
    data, but anyone who can read the VM in vCenter can read its `guestinfo`.
    """

    user_data: _Document | None = None
    """A cloud-config or a script, as plain text. It replaces the template's."""
    vendor_data: _Document | None = None
    """Defaults that `user_data` can override, as plain text. They replace the template's."""
    metadata: _Document | None = None
    """YAML or JSON. By default an instance id and a host name, both from the VM's identity."""

    def _encoded_secrets(self) -> Iterable[str]:
        return [_base64(text) for text in (self.user_data, self.vendor_data, self.metadata) if text]

    def _guestinfo(self, vm_name: str, mark: str) -> dict[str, str]:
        identity = {"instance-id": f"iid-{mark.partition(':')[2]}"}
        if re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", vm_name):
            identity["local-hostname"] = vm_name
        documents = {
            "metadata": self.metadata or json.dumps(identity),
            "userdata": self.user_data,
            "vendordata": self.vendor_data,
        }
        entries = {}
        for name, text in documents.items():
            # An empty value removes what the template had.
            entries[f"guestinfo.{name}"] = _base64(text or "")
            entries[f"guestinfo.{name}.encoding"] = "base64" if text else ""
        return entries


def _base64(text: object) -> str:
    return base64.b64encode(str(text).encode()).decode()


def _password(secret: object) -> Any:
    return _Custom.Password(value=str(secret), plainText=True) if secret else None
