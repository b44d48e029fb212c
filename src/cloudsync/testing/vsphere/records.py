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
    groups: frozenset[str]
    """The names of its VM groups."""
    modules: frozenset[str]
    """The ids of its cluster modules."""


@dataclass(frozen=True, kw_only=True)
class SimulatedVm:
    """A VM at one moment. Names are unescaped."""

    name: str
    id: str
    folder: str
    """An inventory path, such as "/dc/vm"."""
    instance_uuid: str
    power: Literal["on", "off"]
    host: str
    cpus: int
    memory_mb: int
    annotation: str
    pool: str | None
    """Its resource pool's name. The cluster's own is "Resources"."""
    disks: tuple[tuple[str, float], ...]
    """Each disk's file, and its size in GB."""
    linked: bool
    """Whether it is a linked clone."""
    networks: tuple[str, ...]
    """The name of each NIC's port group."""
    snapshots: tuple[str, ...]
    host_name: str | None
    """As the running guest reports it."""
    extra_config: Mapping[str, str]
    addresses: tuple[str, ...]
    """Everything in `guest.net`, usable or not."""
    power_ons: tuple[PowerOn, ...]
