"""The vSphere client."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self, TypedDict, Unpack

from cloudsync.adapter.engine import (
    Duration,
    Operation,
    Options,
    Runtime,
    flag,
    read_timeout,
    to_seconds,
    write_path,
    write_timeout,
)
from cloudsync.adapter.errors import InvalidSetting, InvalidSpec
from cloudsync.adapter.specs import Export, arguments_for, spec_for
from cloudsync.adapter.wire import Endpoint, FilePath, parse_url, required_text
from cloudsync.vsphere import raw, raw_rest
from cloudsync.vsphere.environment import options_from_env
from cloudsync.vsphere.exporting import VSphereExporter
from cloudsync.vsphere.kinds.base import ClusterFilters, VSphereSpec
from cloudsync.vsphere.kinds.cluster.module import ClusterModuleResult, NewModule
from cloudsync.vsphere.kinds.content.library import ContentLibrary, ContentLibraryResult
from cloudsync.vsphere.kinds.infrastructure.cluster import Cluster, ClusterResult
from cloudsync.vsphere.kinds.inventory.folder import Folder, FolderResult
from cloudsync.vsphere.kinds.vm.addresses import AddressFilter
from cloudsync.vsphere.kinds.vm.handle import DEFAULT_GRACE
from cloudsync.vsphere.kinds.vm.placement import FailureDomain
from cloudsync.vsphere.kinds.vm.resource import Cycle, PowerChange
from cloudsync.vsphere.kinds.vm.result import VirtualMachineResult
from cloudsync.vsphere.kinds.vm.snapshot import Snapshot, SnapshotOfVm, SnapshotResult
from cloudsync.vsphere.kinds.vm.spec import VirtualMachine, WaitFor
from cloudsync.vsphere.operating import Operator
from cloudsync.vsphere.session import Settings, VSphereSession
from cloudsync.vsphere.stacks import VSphereStacks
from cloudsync.vsphere.wire.clones import CloneLimits


class _Options(TypedDict, total=False):
    url: str
    username: str
    password: str
    ca_file: FilePath | None
    thumbprint: str | None
    verify_tls: bool
    proxy: str | None
    datacenter: str | None
    failure_domain: FailureDomain | None
    address_filter: AddressFilter | None
    clones_per_host: int
    clones_per_datastore: int | None
    runtime: Runtime | None


class VSphere(Operator):
    """A client for one vCenter. Open it with `async with`, and share it between tasks.

    Args:
        url: vCenter's address. A bare host means `https://host/sdk`.
        username: with its domain, as in `administrator@vsphere.local`.
        password: that user's.
        ca_file: trust this certificate authority in place of the system's.
        thumbprint: trust the one certificate with this SHA-256 digest.
        verify_tls: `False` accepts any certificate.
        proxy: an HTTP proxy's URL, or `""` for none. By default `HTTPS_PROXY` and `NO_PROXY`.
        datacenter: where names are looked up, and whose VM folder is the default one.
        failure_domain: where new VMs go that have no `failure_domain` or `vm_group` of their own.
        address_filter: which guest addresses count, for specs that have no filter of their own.
        clones_per_host: how many of this client's clones may run at once from one host.
        clones_per_datastore: the same for the datastore that they go to. No limit by default.
        runtime: its locks, retry policy and listeners. By default the event loop's shared one.
    """

    _specs = VSphereSpec

    def __init__(
        self,
        *,
        url: str,
        username: str,
        password: str,
        ca_file: FilePath | None = None,
        thumbprint: str | None = None,
        verify_tls: bool = True,
        proxy: str | None = None,
        datacenter: str | None = None,
        failure_domain: FailureDomain | None = None,
        address_filter: AddressFilter | None = None,
        clones_per_host: int = 8,
        clones_per_datastore: int | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        super().__init__(runtime)
        self._endpoint = Endpoint.build(
            parse_url(url, "url", scheme="https", path="/sdk"),
            ca_file=ca_file,
            thumbprint=thumbprint,
            verify_tls=verify_tls,
            proxy=proxy,
        )
        if not isinstance(failure_domain, FailureDomain | None):
            raise InvalidSetting("failure_domain must be a FailureDomain")
        if not isinstance(address_filter, AddressFilter | None):
            raise InvalidSetting("address_filter must be an AddressFilter")
        _check_limit("clones_per_host", clones_per_host)
        if clones_per_datastore is not None:
            _check_limit("clones_per_datastore", clones_per_datastore)
        self._settings = Settings(
            username=required_text(username, "username"),
            password=required_text(password, "password"),
            datacenter=None if datacenter is None else required_text(datacenter, "datacenter"),
            failure_domain=failure_domain,
            address_filter=address_filter,
            clone_limits=CloneLimits(clones_per_host, clones_per_datastore),
        )

    @classmethod
    def from_env(cls, **options: Unpack[_Options]) -> Self:
        """A client set up from the `VSPHERE_*` variables, or else govc's `GOVC_*`.

        `options` are the constructor's, and win over the environment.
        """
        return cls(**options_from_env(dict(options)))

    async def create_cluster_module(
        self,
        cluster: Cluster | ClusterResult | str | None = None,
        *,
        timeout: Duration | None = None,
    ) -> ClusterModuleResult:
        """Create an anti-affinity module, in the only cluster by default. Keep its `id`.

        A module has no name to be found by, so unlike `ensure`, every call makes a new one.

        If its reply is lost, it raises `OutcomeUnknown` and lists the modules that have appeared.
        """
        where = arguments_for(ClusterFilters, cluster=cluster).cluster

        async def work(session: VSphereSession, op: Operation) -> ClusterModuleResult:
            return await write_path.ensure(session, op, NewModule(session, op, where))

        return await self._call("create a cluster module", work, write_timeout(timeout))

    async def start(
        self,
        vm: VirtualMachine | VirtualMachineResult,
        *,
        wait_for: WaitFor = "power",
        timeout: Duration | None = None,
    ) -> VirtualMachineResult:
        """Power a VM on, unless it is. Only the identity of `vm` is used."""
        return await self._power("start", vm, Cycle(down=False, up=True), wait_for, timeout)

    async def stop(
        self,
        vm: VirtualMachine | VirtualMachineResult,
        *,
        grace: Duration = DEFAULT_GRACE,
        force: bool = True,
        timeout: Duration | None = None,
    ) -> VirtualMachineResult:
        """Ask the guest to shut down, and wait until the VM is off.

        A suspended VM is resumed first.

        Args:
            grace: how long the guest may take. Five minutes by default. With 0 it is not asked.
                If VMware Tools is not running yet, that first has as long to start.
            force: cut the power after that, or at once if VMware Tools is not installed.
                With `False`, raise `OperationFailed` instead and leave the VM as it is.
        """
        return await self._power("stop", vm, _down(grace, force, up=False), "power", timeout)

    async def restart(
        self,
        vm: VirtualMachine | VirtualMachineResult,
        *,
        grace: Duration = DEFAULT_GRACE,
        force: bool = True,
        wait_for: WaitFor = "power",
        timeout: Duration | None = None,
    ) -> VirtualMachineResult:
        """`stop` and then `start`, under one lock. If it is interrupted, the VM may stay off."""
        return await self._power("restart", vm, _down(grace, force, up=True), wait_for, timeout)

    async def revert(
        self,
        snapshot: Snapshot | SnapshotResult,
        *,
        idempotent: bool = False,
        timeout: Duration | None = None,
    ) -> None:
        """Put a VM back as it was at a snapshot, losing all that has changed since.

        Args:
            idempotent: send it again if its reply is lost, instead of raising `OutcomeUnknown`.
        """
        spec, repeat = spec_for("revert", Snapshot, snapshot), flag("idempotent", idempotent)

        async def work(session: VSphereSession, op: Operation) -> None:
            target = SnapshotOfVm(spec, session, op, Options())
            await write_path.perform(session, op, target, partial(target.revert, repeat))

        await self._call(f"revert to {spec._label()}", work, write_timeout(timeout), given=spec)

    async def export(
        self,
        folder: Folder | FolderResult | ContentLibrary | ContentLibraryResult | str,
        *,
        timeout: Duration | None = None,
    ) -> Export:
        """Read a folder, with the folders and VMs in it, as specs. It writes nothing.

        An export is for one run only. For code that lasts, use `cloudsync import`.

        Args:
            folder: or a content library's spec or result, for that with its items.
            timeout: for each read. Five minutes by default.
        """
        exporter = VSphereExporter(self, read_timeout(timeout))
        if isinstance(folder, ContentLibrary | ContentLibraryResult):
            return await exporter.export_library(spec_for("export", ContentLibrary, folder))
        is_text = isinstance(folder, str) and folder
        checked = folder if is_text else spec_for("export", Folder, folder)
        return await exporter.export(checked)

    async def call(
        self,
        target: object,
        method: str,
        mapping: Mapping[str, Any] | None = None,
        /,
        *,
        idempotent: bool = False,
        timeout: Duration | None = None,
        **arguments: Any,
    ) -> Any:
        """Call any method of the vSphere API under its target's lock, and return its result.

        If it starts a task, wait for that, and return the task's result.

        `ConcurrentAccess` is raised at once, since only you can make a new spec. The pyvmomi
        objects that come back are only references, to pass to `read` or `call`. A REST path is
        under `/api/` or `/rest/`, and a write under a VM's, host's or pool's path takes that one's
        lock.

        Some methods have a `timeout` of their own:

        - `call(host, "EnterMaintenanceMode_Task", timeout=600)` gives it to the method, which
          requires one. The call has the default deadline.
        - `call(host, "EnterMaintenanceMode_Task", {"timeout": 600}, timeout="1h")` gives the method
          600, and the call an hour.
        - `call(vsan, "RemoveDisk_Task", disk=disks, timeout=600)` sets the call's deadline, since
          that method's own is optional.

        Args:
            target: a spec, a result, a pyvmomi object, an inventory path, or a service such as
                `"eventManager"`. For the REST API, a path such as `"/api/vcenter/vm"`.
            method: its name in the API reference, such as `"Rename_Task"`. For the REST API, a verb
                such as `"POST"`, whose arguments are the JSON body, or the query of a `"GET"`.
            mapping: more of its arguments. Any name here is the method's, `"timeout"` too.
            idempotent: send it again if its reply is lost, instead of raising `OutcomeUnknown`.
            timeout: this call's deadline. But a method that requires a `timeout` and has none in
                `mapping`, such as `"EnterMaintenanceMode_Task"`, gets this one.
            arguments: pyvmomi's objects and plain values. Specs and results stand for references.
        """
        arguments = raw.joined(mapping, arguments)
        kind = raw_rest.RestCall if method in raw_rest.VERBS else raw.Call
        is_its_own = kind is raw.Call and timeout is not None and raw.requires(method, "timeout")
        if is_its_own and "timeout" not in arguments:
            arguments["timeout"], timeout = timeout, None
        call = kind(method, arguments, flag("idempotent", idempotent))
        work, given = partial(call.run, target), (target, arguments)
        return await self._call(f"call {method}", work, write_timeout(timeout), given=given)

    async def read(
        self, target: object, /, *paths: str, timeout: Duration | None = None
    ) -> dict[str, Any]:
        """Read properties such as `"summary.quickStats"` of a target like that of `call`.

        Returns pyvmomi's values by path, with `None` for what is unset.
        """
        if not paths or not all(isinstance(path, str) and path for path in paths):
            raise InvalidSpec("read needs the paths of one or more properties, as text")

        async def work(session: VSphereSession, op: Operation) -> dict[str, Any]:
            values = await session.reader.values(op, await raw.locate(session, op, target), *paths)
            return {path: values.get(path) for path in paths}

        return await self._call(
            f"read {', '.join(paths)}", work, read_timeout(timeout), given=target
        )

    def __repr__(self) -> str:
        return f"VSphere(url={str(self._endpoint.url)!r}, username={self._settings.username!r})"

    def _stack_support(self) -> VSphereStacks:
        return VSphereStacks(str(self._endpoint.url), self._settings)

    def _open(self, runtime: Runtime) -> VSphereSession:
        return VSphereSession(runtime, self._endpoint, self._settings)

    async def _power(
        self, verb: str, vm: object, cycle: Cycle, wait_for: str, timeout: Duration | None
    ) -> VirtualMachineResult:
        spec = spec_for(verb, VirtualMachine, vm)._alone(wait_for=wait_for)

        async def work(session: VSphereSession, op: Operation) -> VirtualMachineResult:
            return await write_path.ensure(session, op, PowerChange(spec, session, op, cycle))

        return await self._call(f"{verb} {spec._label()}", work, write_timeout(timeout), given=vm)


def _down(grace: Duration, force: bool, *, up: bool) -> Cycle:
    cycle = Cycle(down=True, up=up, grace=to_seconds(grace, "grace"), force=flag("force", force))
    if not (cycle.grace or cycle.force):
        raise InvalidSetting("grace=0 with force=False leaves no way to stop a VM")
    return cycle


def _check_limit(name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise InvalidSetting(f"{name} must be a whole number of at least 1, got {value!r}")
