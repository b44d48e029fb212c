"""Hosts."""

from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from pydantic import Field

from cloudsync.adapter.engine import Operation, Options
from cloudsync.opennebula.kinds.fields import IdOrName
from cloudsync.opennebula.kinds.infrastructure.base import (
    InfrastructureResult,
    InfrastructureSpec,
    Reader,
    Seen,
    as_its_key,
    capacity_of,
)
from cloudsync.opennebula.kinds.infrastructure.cluster import FiltersByCluster
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.wire.objects import HOST
from cloudsync.opennebula.wire.states import status


class HostResult(InfrastructureResult):
    """A host as it was last seen. Its figures are those that the scheduler goes by."""

    state: str
    """`MONITORED` if it takes new VMs. Otherwise `INIT`, `ERROR`, `DISABLED` or `OFFLINE`."""
    cluster: str
    """Its cluster's name."""
    cluster_id: int
    """Its cluster's id."""
    hypervisor: str
    """Its `VM_MAD`, such as `"kvm"`."""
    cpus: float
    """How many CPUs its VMs may be given in all, after reservations and overcommitment."""
    used_cpus: float
    """How many they have been given: the sum of their `cpu`."""
    memory_mb: int
    """How many MiB its VMs may be given in all."""
    used_memory_mb: int
    """How many they have been given."""
    vm_count: int
    """How many VMs take up room on it, also those that are off or suspended."""
    vms: tuple[int, ...] = Field(repr=False)
    """Their ids."""

    def _cluster_ids(self) -> tuple[int, ...]:
        return (self.cluster_id,)

    if TYPE_CHECKING:

        def to_spec(self) -> "Host": ...


class Host(InfrastructureSpec):
    """A host, for `get`, `list` and `wait`.

    Its result's `used_` figures are what its VMs were given, as the scheduler counts it.
    """

    _noun = "host"
    _api = HOST
    _result = HostResult
    _filters = FiltersByCluster

    def _bind(
        self, session: OpenNebulaSession, op: Operation, options: Options
    ) -> Reader[HostResult]:
        return Reader(self, session, op, options)

    @classmethod
    def _details(cls, seen: Seen) -> dict[str, Any]:
        host = seen.own
        return capacity_of([host]) | {
            "state": status(host).name,
            "cluster": host.text("CLUSTER"),
            "cluster_id": host.number("CLUSTER_ID"),
            "hypervisor": host.text("VM_MAD"),
            "vms": host.numbers("VMS/ID"),
        }


if TYPE_CHECKING:
    HostReference: TypeAlias = Host | HostResult | int | str
else:
    HostReference = Annotated[IdOrName, as_its_key(Host)]
