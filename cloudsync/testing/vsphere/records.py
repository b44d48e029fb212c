"""What a test sees of a simulated VM."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class PowerOn:
    """Where a VM was placed, and what it belonged to at that moment."""

    at: float
    """When its host was chosen, on the loop's clock."""
    host: str
    """The host's name."""
    groups: frozenset[str]
    """The names of its VM groups."""
    modules: frozenset[str]
    """The ids of its cluster modules."""


@dataclass(frozen=True, kw_only=True)
class SimulatedVm:
    """A VM at one moment. Names are unescaped."""

    name: str
    """Its name in its folder."""
    id: str
    """Such as `vm-42`."""
    folder: str
    """An inventory path, such as "/dc/vm"."""
    instance_uuid: str
    """vCenter's own UUID for it."""
    power: Literal["on", "off"]
    """Whether it runs."""
    host: str
    """Its host's name."""
    cpus: int
    """The number of virtual CPUs."""
    memory_mb: int
    """Its memory, in MB."""
    annotation: str
    """Its notes."""
    pool: str | None
    """Its resource pool's name. The cluster's own is "Resources"."""
    disks: tuple[tuple[str, float], ...]
    """Each disk's file, and its size in GB."""
    linked: bool
    """Whether it is a linked clone."""
    networks: tuple[str, ...]
    """The name of each NIC's port group."""
    snapshots: tuple[str, ...]
    """Its snapshots' names, oldest first."""
    host_name: str | None
    """As the running guest reports it."""
    extra_config: Mapping[str, str]
    """Its `extraConfig`, with cloudsync's marks."""
    addresses: tuple[str, ...]
    """Everything in `guest.net`, usable or not."""
    power_ons: tuple[PowerOn, ...]
    """Every time that it was started, oldest first."""
