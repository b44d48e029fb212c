"""A VM's disks and NICs."""

from collections.abc import Sequence
from typing import Any, ClassVar

from pydantic import model_validator

from cloudsync.core.merging import Exactly, unwrap
from cloudsync.core.resource import needs_replacement
from cloudsync.core.results import Change
from cloudsync.core.specs import Part
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds import IMAGE, NETWORK, Kind
from cloudsync.opennebula.resources.image import ImageReference
from cloudsync.opennebula.resources.network import NetworkReference
from cloudsync.opennebula.resources.spec import Stored, key_of, refers_to
from cloudsync.opennebula.templates import Vector


class Device(Part):
    """One reference, and settings whose names in the template are theirs in upper case."""

    _section: ClassVar[str]
    _source: ClassVar[tuple[str, Kind]]

    @model_validator(mode="before")
    @classmethod
    def _from_reference(cls, value: Any) -> Any:
        return value if isinstance(value, cls | dict) else {cls._source[0]: value}

    def _reference(self) -> Any:
        return getattr(self, self._source[0])

    def _settings(self) -> Vector:
        return {key.upper(): value for key, value in self if value and key != self._source[0]}

    def _vector(self, source: Document) -> Vector:
        return {f"{self._source[0].upper()}_ID": str(source.id), **self._settings()}

    def _matches(self, device: Document) -> bool:
        key = self._source[0].upper()
        return refers_to(self._reference(), device.text(f"{key}_ID"), device.text(key)) and all(
            device.text(name) == value for name, value in self._settings().items()
        )


class Disk(Device):
    """A disk made from an image. In `disks=`, an image's reference alone stands for one."""

    _section = "DISK"
    _source = "image", IMAGE

    image: ImageReference
    target: Stored | None = None
    """The device's name, such as `"sda"`."""


class Nic(Device):
    """A NIC on a network. In `nics=`, a network's reference alone stands for one."""

    _section = "NIC"
    _source = "network", NETWORK

    network: NetworkReference
    model: Stored | None = None
    """Such as `"virtio"`."""


def check_devices(
    vm: Document,
    field: str,
    kind: type[Device],
    wanted: Sequence[Device] | Exactly[Sequence[Device]] | None,
) -> None:
    """Raise unless each wanted device has one of its own on the VM."""
    devices, exactly = unwrap(wanted or ())
    unclaimed = vm.all(f"TEMPLATE/{kind._section}")
    present = [each.text(kind._source[0].upper()) or "volatile" for each in unclaimed]
    # The most particular choose first, so that a vague one does not take their only match.
    for device in sorted(devices, key=lambda each: -len(each._settings())):
        match = next((each for each in unclaimed if device._matches(each)), None)
        if match is None:
            raise needs_replacement(Change(field, present, device))
        unclaimed.remove(match)
    if exactly and unclaimed:
        raise needs_replacement(Change(field, present, [key_of(d._reference()) for d in devices]))
