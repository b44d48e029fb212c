"""Disks, NICs and their aliases, as a spec gives them."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeAlias, cast

from pydantic import model_validator

from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import (
    At,
    Change,
    Children,
    Count,
    FrozenMapping,
    Values,
    distinct,
    unwrap,
)
from cloudsync.opennebula.kinds.compute.attached import AttachedDisk, AttachedNic
from cloudsync.opennebula.kinds.compute.device import Device, keys_naming
from cloudsync.opennebula.kinds.compute.pairing import groups_on
from cloudsync.opennebula.kinds.compute.template_devices import TemplateDisk, TemplateNic
from cloudsync.opennebula.kinds.extra import PartExtra
from cloudsync.opennebula.kinds.fields import (
    Key,
    Word,
    count_in,
    not_empty_since,
    shrinks,
)
from cloudsync.opennebula.kinds.networking.addresses import (
    FAMILIES,
    Ip,
    family,
    leased_by,
    shifted,
)
from cloudsync.opennebula.kinds.networking.network import NetworkReference
from cloudsync.opennebula.kinds.networking.security_group import SecurityGroupReference
from cloudsync.opennebula.kinds.resource import AnyResource
from cloudsync.opennebula.kinds.storage.image import ImageReference
from cloudsync.opennebula.wire.documents import Document, id_list
from cloudsync.opennebula.wire.objects import IMAGE, NETWORK, SECURITY_GROUP
from cloudsync.opennebula.wire.templates import INTERNAL, Vector

REQUEST = f"{INTERNAL}REQUEST"
"""In a NIC that we attached. Two with the same come from one request that landed twice."""

_SOME = not_empty_since("a NIC with no group admits everything. Name a group with no rules")
EMPTY_DISK = {"TYPE": "fs", "FORMAT": "raw"}


class Disk(Device):
    """A disk made from an image, or an empty one that ends with its VM.

    It is known by its `target`, or else by its image. In `disks=`, an image's reference alone
    stands for one.
    """

    _known_by = "target"
    _section = "DISK"
    _field = "disks"
    _source = "image", IMAGE
    _identity = "TARGET"
    _keys_of_fields = keys_naming("image")
    _oneds = (
        *("DISK_ID", "SOURCE", "ORIGINAL_SIZE", "CLONE", "SAVE", "PERSISTENT", "IMAGE_STATE"),
        *("DATASTORE", "DATASTORE_ID", "TM_MAD", "CLUSTER_ID", "DISK_SNAPSHOT_TOTAL_SIZE"),
    )
    _only_given = re.compile(r"CACHE|IO|IOTHREAD|DISCARD|VIRTIO_BLK_QUEUES|\w+_SEC(_MAX\w*)?")
    _from_source = FrozenMapping({"DRIVER": "FORMAT", "FORMAT": "FORMAT"})

    image: Annotated[ImageReference | None, At(immutable=True)] = None
    """With none, the disk is empty and needs `size_mb`."""
    target: Annotated[Word | None, Key("TARGET", immutable=True)] = None
    """The device's name, such as `"sda"`."""
    size_mb: Annotated[Count | None, Key("SIZE", read=count_in, immutable=shrinks)] = None
    """It can only grow. By default as the image."""
    extra: PartExtra = None
    """Its other keys, such as `{"CACHE": "none"}` or `{"TYPE": "swap"}`. Immutable on a VM."""

    @model_validator(mode="after")
    def _check_identity(self) -> Self:
        if self.image is None and self.target is None:
            raise ValueError("a disk needs image= or target=")
        if self.image is not None and "TYPE" in self._extra_values():
            raise ValueError("extra: TYPE is for an empty disk. An image has its own")
        return self

    @classmethod
    def _given_in(cls, have: Vector) -> Vector:
        usual = {} if "IMAGE_ID" in have else EMPTY_DISK
        return super()._given_in(have) | {
            k: have[k] for k, v in usual.items() if have.get(k, v) != v
        }

    async def _implied(self, resource: AnyResource, present: Vector) -> Vector:
        if present:
            return {}
        if self.size_mb is None:
            raise InvalidSpec(f"{self._label()} does not exist, and needs image= or size_mb=")
        return EMPTY_DISK


class Leasing(Device):
    """What has an address on a network."""

    _section = "NIC"
    _field = "nics"
    _source = "network", NETWORK
    _identity = "IP"
    _keys_of_fields = FrozenMapping(
        {**keys_naming("network"), "IP6": "address", "SECURITY_GROUPS": "security_groups"}
    )
    _oneds: ClassVar[Collection[str]] = (
        *("NIC_ID", "AR_ID", "CLUSTER_ID", "ALIAS_ID", "ALIAS_IDS", "PARENT", "PARENT_ID"),
        *("IP6_GLOBAL", "IP6_ULA", "IP6_LINK", "PARENT_NETWORK_ID"),
    )
    _only_given = re.compile(
        r"VIRTIO_QUEUES|SSH|RDP\w*|EXTERNAL|NETWORK_MASK|SEARCH_DOMAIN|GUEST_MTU|GATEWAY6|ROUTES"
        r"|NETWORK_MODE|SCHED_(RANK|REQUIREMENTS)"
    )
    _from_source = FrozenMapping(
        {x: x for x in ("BRIDGE", "BRIDGE_TYPE", "VN_MAD", "PHYDEV", "VLAN_ID", "OUTER_VLAN_ID")}
    )

    if TYPE_CHECKING:
        network: Any = None
        address: str | None = None

    @model_validator(mode="after")
    def _check_lease(self) -> Self:
        if mode_of(self._extra_values()) and self._section != "NIC":
            raise ValueError("extra: an alias cannot have that NETWORK_MODE")
        if self.address and "MAC" in self._extra_values():
            raise ValueError("give either address= or a MAC, not both: each follows from the other")
        if re.fullmatch(r"NIC[0-9]+(_ALIAS[0-9]+)?", self._extra_values().get("NAME", "")):
            raise ValueError("extra: OpenNebula keeps a NAME of that form for itself")
        return self

    def _identity_key(self) -> str:
        return family(self.address) if self.address else self._identity

    def _settings(self) -> Vector:
        settings = super()._settings()
        settings |= {"MAC": shifted(mac)} if family(mac := settings.get("MAC", "")) == "MAC" else {}
        return {self._identity_key() if key == "IP" else key: v for key, v in settings.items()}

    def _changes(self, label: str, have: Vector) -> list[Change]:
        leased = leased_by(have)
        shown = self.address if self.address in leased else next(iter(leased), "")
        return super()._changes(label, have | {"IP": str(shown)})

    async def _group_ids(self, resource: AnyResource) -> set[int]:
        groups = getattr(self, "security_groups", None)
        return await resource.resolve_ids(SECURITY_GROUP, groups or ())

    async def _implied(self, resource: AnyResource, present: Vector) -> Vector:
        wanted = await self._group_ids(resource)
        differs = wanted and wanted != groups_on(present)
        return {"SECURITY_GROUPS": id_list(wanted)} if differs else {}

    async def _vector(
        self, resource: AnyResource, source: Document | None, present: Vector
    ) -> Vector:
        """oned takes only one address, of whichever family."""
        given = self._settings().keys() & FAMILIES
        kept = {k: v for k, v in present.items() if not given or k in given or k not in FAMILIES}
        return await super()._vector(resource, source, kept)


def mode_of(nic: Vector) -> str:
    """`auto` if the scheduler chooses its network, `dummy` if it has none, and else empty."""
    return mode if (mode := nic.get("NETWORK_MODE", "").lower()) in ("auto", "dummy") else ""


class NicAlias(Leasing):
    """A further address of a NIC. In `aliases=`, an address or a network alone stands for one."""

    _section = "NIC_ALIAS"

    network: NetworkReference | None = None
    """The network that gives it its address. By default the NIC's."""
    address: Annotated[Ip | None, Key("IP")] = None
    """It is matched by this. The next free one by default."""
    extra: PartExtra = None
    """Its other keys, such as `EXTERNAL`. To change them, it is detached and attached again."""

    @model_validator(mode="before")
    @classmethod
    def _from_reference(cls, value: Any) -> Any:
        if isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]+){3}|.*:.*", value):
            return {"address": value}  # No network has a colon in its name.
        return cls._fields_in(value)

    def _label(self) -> str:
        return "nics.aliases"


SomeGroups = Annotated[Annotated[Values[SecurityGroupReference], _SOME] | None, At()]
if TYPE_CHECKING:
    _GivenAlias: TypeAlias = NicAlias | AttachedNic | NetworkReference
else:
    _GivenAlias = NicAlias
_Aliases = Annotated[Children[_GivenAlias], distinct(lambda alias: alias.address)]


class Nic(Leasing):
    """A NIC on a network. In `nics=`, a network's reference alone stands for one."""

    network: NetworkReference | None = None
    """The network that gives it its address. A NIC is matched by this, and then by the rest.

    Only one whose `extra` has a `NETWORK_MODE` of `auto` or `dummy` goes without.
    """
    model: Annotated[Word | None, Key("MODEL", immutable=True)] = None
    """Such as `"virtio"`."""
    address: Annotated[Ip | None, Key("IP")] = None
    """IPv4 or static IPv6, by default the next free one. To change it, a VM gets a new NIC. The new
    NIC has the same model and groups, and is attached before the old one is detached. It has
    another MAC, and comes last among the NICs. A NIC with aliases needs a replacement.
    """
    security_groups: SomeGroups = None
    """They replace those that it has. Its network's stay, except oned's built-in group 0. Group 0
    stays only if you list it. To attach such a NIC to a running VM needs `allow_restart=True` while
    its network has group 0, since oned takes a group off only after the attach.
    """
    aliases: Annotated[_Aliases | None, At()] = None
    """Its further addresses, which have its groups. Those that are missing are attached. In a
    stack, an alias can pass to another VM in one run.
    """
    extra: PartExtra = None
    """Its other keys, such as `DNS`. On a VM only the limits on bandwidth can change."""

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        if not mode_of(self._extra_values()):
            if self.network is None:
                raise ValueError("a NIC needs network=")
        elif self.network is not None or self.address or self.security_groups or self.aliases:
            raise ValueError("with that NETWORK_MODE, give no network, address, groups or aliases")
        return self

    def _label(self) -> str:
        return f"nics.{mode}" if (mode := mode_of(self._extra_values())) else super()._label()

    def _stands_for_any(self, device: Vector) -> bool:
        return mode_of(device) == mode_of(self._extra_values()) != ""

    @property
    def _aliases(self) -> tuple[Sequence[NicAlias], bool]:
        return cast("tuple[Sequence[NicAlias], bool]", unwrap(self.aliases or ()))

    def _addresses(self) -> Iterator[tuple[Any, str]]:
        """Those that it and its aliases ask for, each after its network."""
        for each in (self, *self._aliases[0]):
            if each.address:
                yield self.network if each.network is None else each.network, each.address


# Either may be given as a reference, which validation turns into the device.
if TYPE_CHECKING:
    GivenDisk: TypeAlias = Disk | AttachedDisk | TemplateDisk | ImageReference
    GivenNic: TypeAlias = Nic | AttachedNic | TemplateNic | NetworkReference
else:
    GivenDisk, GivenNic = Disk, Nic
