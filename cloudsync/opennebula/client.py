"""The OpenNebula client."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Self, TypedDict, TypeVar, Unpack

from cloudsync.adapter.engine import (
    Client,
    Duration,
    Operation,
    Options,
    Runtime,
    Session,
    flag,
    now,
    read_timeout,
    write_timeout,
)
from cloudsync.adapter.errors import InvalidSetting
from cloudsync.adapter.specs import (
    CommandResult,
    Count,
    Export,
    Name,
    Part,
    arguments_for,
    script_of,
    spec_for,
)
from cloudsync.adapter.wire import (
    Endpoint,
    FilePath,
    parse_url,
    required_text,
)
from cloudsync.opennebula import raw
from cloudsync.opennebula.environment import options_from_env
from cloudsync.opennebula.exporting import OpenNebulaExporter
from cloudsync.opennebula.kinds.compute import snapshot as snapshots
from cloudsync.opennebula.kinds.compute import vm_actions
from cloudsync.opennebula.kinds.compute.snapshot import Snapshot, SnapshotResult
from cloudsync.opennebula.kinds.compute.vm import VirtualMachine, VirtualMachineResult, identity_of
from cloudsync.opennebula.kinds.compute.vm_actions import Recovery
from cloudsync.opennebula.kinds.compute.vm_power import Power
from cloudsync.opennebula.kinds.fields import ObjectName
from cloudsync.opennebula.kinds.infrastructure.datastore import DatastoreReference
from cloudsync.opennebula.kinds.infrastructure.host import HostReference, HostResult
from cloudsync.opennebula.kinds.storage.image import Image, ImageResult
from cloudsync.opennebula.kinds.templated import OpenNebulaSpec
from cloudsync.opennebula.operations import commands, evacuation, migration, saving
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.stacks import OpenNebulaStacks

T = TypeVar("T")

_PORT = 2633

AnyVm = VirtualMachine | VirtualMachineResult | int | str


class _Options(TypedDict, total=False):
    url: str
    username: str
    password: str
    ca_file: FilePath | None
    verify_tls: bool
    proxy: str | None
    runtime: Runtime | None


class _Arguments(Part):
    """Checks those of the verbs as a spec's fields are."""

    host: HostReference | None = None
    datastore: DatastoreReference | None = None
    concurrency: Count = 1
    name: ObjectName = ""
    disk: Name | None = None
    snapshot: Name | None = None


class OpenNebula(Client[OpenNebulaSession]):
    """A client for one zone. Open it with `async with`, and share it between tasks.

    Verbs such as `start` and `migrate` use only the identity of a VM's spec. Their `timeout` is
    two hours by default.

    Args:
        url: oned's endpoint. A bare host means `http://host:2633/RPC2`.
        password: the user's password or a login token.
        ca_file: trust this certificate authority, or folder of them, in place of the system's.
        verify_tls: `False` accepts any certificate.
        proxy: an HTTP proxy's URL, or `""` for none. By default `HTTPS_PROXY`, `HTTP_PROXY`
            and `NO_PROXY` decide.
    """

    _specs = OpenNebulaSpec

    def __init__(
        self,
        *,
        url: str,
        username: str,
        password: str,
        ca_file: FilePath | None = None,
        verify_tls: bool = True,
        proxy: str | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        super().__init__(runtime)
        target = parse_url(url, "url", scheme="http", path="/RPC2")
        if "://" not in url and target.explicit_port is None:
            target = target.with_port(_PORT)
        self._endpoint = Endpoint.build(target, ca_file=ca_file, verify_tls=verify_tls, proxy=proxy)
        self._username = required_text(username, "username")
        self._password = required_text(password, "password")

    @classmethod
    def from_env(cls, **options: Unpack[_Options]) -> Self:
        """A client set up as the `one*` commands would be.

        The endpoint is `ONE_XMLRPC`, or `~/.one/one_endpoint`, or oned on this machine. The login
        is `user:password` in the file that `ONE_AUTH` names, or in `~/.one/one_auth`. For TLS:
        `ONE_CA_FILE` or `ONE_CERT_DIR`, and `ONE_DISABLE_SSL_VERIFY`. `options` are the
        constructor's, and win over the environment.
        """
        return cls(**options_from_env(dict(options)))

    async def start(self, vm: AnyVm, *, timeout: Duration | None = None) -> VirtualMachineResult:
        """Resume or release a VM, and wait until it runs. One that runs already is left alone."""
        path = partial(vm_actions.set_power, False)
        return await self._act("start", path, vm, timeout, "on")

    async def stop(
        self,
        vm: AnyVm,
        *,
        hard: bool = False,
        undeploy: bool = False,
        timeout: Duration | None = None,
    ) -> VirtualMachineResult:
        """Shut a VM down, and wait until it is off.

        A VM that has no host yet is put on hold.

        Args:
            hard: cut the power without asking the guest.
            undeploy: also free its place on the host. Its disks are kept.
        """
        power: Power = "undeployed" if flag("undeploy", undeploy) else "off"
        path = partial(vm_actions.set_power, flag("hard", hard))
        return await self._act("stop", path, vm, timeout, power)

    async def restart(
        self,
        vm: AnyVm,
        *,
        hard: bool = False,
        idempotent: bool = False,
        timeout: Duration | None = None,
    ) -> VirtualMachineResult:
        """Ask a running VM to reboot, or with `hard` reset it.

        OpenNebula shows nothing of a reboot. So this returns once it is accepted, and raises
        `OutcomeUnknown` if the reply is lost. With `idempotent`, it is then sent again.
        """
        path = partial(vm_actions.restart, flag("hard", hard), flag("idempotent", idempotent))
        return await self._act("restart", path, vm, timeout)

    async def recover(
        self,
        vm: AnyVm,
        *,
        how: Recovery = "retry",
        stuck: bool = False,
        timeout: Duration | None = None,
    ) -> VirtualMachineResult:
        """Bring a VM out of a failure state. One that is in none is left alone.

        Args:
            how: `"retry"` what failed; take it as a `"success"`, having done it by hand; or
                `"recreate"` the VM, which discards all but its persistent disks.
            stuck: it is not failed, but in a busy state such as HOTPLUG that will never end, as
                when a leader died with the work. `how` then says how that work went: `"success"`
                or `"failure"`. Make sure on the host first, since the work is not stopped.
        """
        ways = ("success", "failure") if flag("stuck", stuck) else ("retry", "success", "recreate")
        if how not in ways:
            raise InvalidSetting(f"how must be one of {', '.join(ways)}; got {how!r}")
        path = partial(vm_actions.recover, how, stuck)
        return await self._act("recover", path, vm, timeout)

    async def revert(
        self,
        snapshot: Snapshot | SnapshotResult,
        *,
        idempotent: bool = False,
        timeout: Duration | None = None,
    ) -> VirtualMachineResult:
        """Take a VM, or one disk of a VM that is off, back to a snapshot.

        All that was written since is lost. If the reply is lost, it raises `OutcomeUnknown`. With
        `idempotent`, it is then sent again.
        """
        spec = spec_for("revert", Snapshot, snapshot)
        path = partial(snapshots.revert, flag("idempotent", idempotent))
        return await self._follow("revert to", path, spec, Options(), write_timeout(timeout))

    async def migrate(
        self,
        vm: AnyVm,
        *,
        host: HostReference | None = None,
        datastore: DatastoreReference | None = None,
        allow_restart: bool = False,
        timeout: Duration | None = None,
    ) -> VirtualMachineResult:
        """Move a VM to another host, another system datastore or both, live if it runs.

        It refuses a host that is closed or full, or that the VM's requirements or group rule out.

        oned checks neither VM groups nor `requirements` for a migration, so cloudsync does. It does
        not check which hosts a VDC gives the VM's owner. A VM that is off or suspended stays so. A
        running VM with PCI devices or pinned CPUs cannot move live. An `UNKNOWN` VM is never moved,
        since it may still run where it is.

        Args:
            allow_restart: shut it down for the move, if it cannot move live or that fails.
        """
        to = arguments_for(_Arguments, host=host, datastore=datastore)
        if host is None and datastore is None:
            raise InvalidSetting("migrate needs host= or datastore=")
        restart = flag("allow_restart", allow_restart)
        move = migration.Move(host=to.host, datastore=to.datastore, allow_restart=restart)
        return await self._act("migrate", partial(migration.migrate, move), vm, timeout)

    async def evacuate(
        self,
        host: HostReference,
        *,
        allow_restart: bool = False,
        concurrency: int = 2,
        timeout: Duration | None = None,
    ) -> HostResult:
        """Close a host to new VMs, and move its VMs to the others of its cluster.

        It moves all that it can, and then raises `OperationFailed` if any are left, naming each
        with the reason. The host stays closed. A rerun finishes a run that was cut short.

        VMs go to the hosts with the most room. Affined VMs move together, and move back if one of
        them fails.

        Args:
            allow_restart: as for `migrate`.
            concurrency: how many VMs may be on their way at once.
        """
        given = arguments_for(_Arguments, concurrency=concurrency)
        deadline, restart = now() + write_timeout(timeout), flag("allow_restart", allow_restart)
        work = evacuation.Evacuation(self._call, _host(host), deadline, restart, given.concurrency)
        return await work.run()

    async def return_to_service(
        self, host: HostReference, *, timeout: Duration | None = None
    ) -> HostResult:
        """Open a disabled or offline host, and wait until it takes VMs. None is moved back."""
        key, seconds = _host(host), write_timeout(timeout)
        work = partial(evacuation.return_to_service, key)
        return await self._call(f"return host {key} to service", work, seconds)

    async def save_disk(
        self,
        vm: AnyVm,
        *,
        name: str,
        disk: str | None = None,
        snapshot: str | None = None,
        timeout: Duration | None = None,
    ) -> ImageResult:
        """Copy a VM's disk to a new image of yours, and wait until that is ready.

        The copy of a running VM's disk is as after a power cut. A copy that fails is deleted.

        A disk that was made empty is refused.

        Args:
            name: the image's. If you have one of that name, it raises `AlreadyExists`.
            disk: its target, such as `"vdb"`. The first by default.
            snapshot: the name of one of that disk's snapshots, to save that.
        """
        given = arguments_for(_Arguments, name=name, disk=disk, snapshot=snapshot)
        what = saving.Saving(image=Image(name=given.name), disk=disk, snapshot=snapshot)
        return await self._act("save a disk of", partial(saving.save, what), vm, timeout)

    async def run_command(
        self,
        vm: AnyVm,
        command: str | Sequence[str],
        *,
        check: bool = True,
        powershell: bool = False,
        timeout: Duration | None = None,
    ) -> CommandResult:
        """Run a command in a guest through its QEMU guest agent, once, and wait for its end.

        oned stores the command and its output with the VM, for all who may read that.

        It needs OpenNebula 7.2. A VM runs one command at a time. One that outlasts its `timeout`
        runs on, and the next waits for it, or for `call("one.vm.cancelexec", vm)`. If a reply is
        lost and the command does not show within 30 s, it raises `OutcomeUnknown`.

        Args:
            command: a script for `/bin/sh`, or a list of arguments that stay text.
            check: raise `CommandFailed` unless it exits with 0.
            powershell: the guest is Windows, and the script is for PowerShell.
        """
        script = script_of(command, powershell=flag("powershell", powershell))
        sent = commands.command_for(script, powershell=powershell)
        path = partial(commands.run, sent, flag("check", check))
        return await self._act("run a command in", path, vm, timeout)

    async def export(
        self,
        *,
        owner: int | str | None = None,
        label: str | None = None,
        accounts: bool = False,
        timeout: Duration | None = None,
    ) -> Export:
        """Read a user's objects, those with a label, or else your own, as specs. It writes nothing.

        An export is for one run only. For code that lasts, use `cloudsync import`.

        Args:
            accounts: read the zone's users, groups and quotas instead.
            timeout: for each read. Five minutes by default.
        """
        exporter = OpenNebulaExporter(self, read_timeout(timeout))
        if not flag("accounts", accounts):
            return await exporter.export(owner, label)
        if owner is not None or label is not None:
            raise InvalidSetting("accounts have no owner and no label: ask for one or the other")
        return await exporter.export_accounts()

    async def call(
        self,
        method: str,
        /,
        *params: Any,
        idempotent: bool = False,
        timeout: Duration | None = None,
    ) -> Any:
        """Make any `one.*` call, and return its value: as a rule an id, or XML in a string.

        Leave out the session string. A spec or a result stands for its id. A write takes the lock
        of the object that it names, and returns when oned has accepted it. Reads are
        always retried.

        A write is retried through an election or a busy state. Errors mask users' passwords, and a
        template's values under keys that name a secret.

        Args:
            idempotent: whether a write may be sent again if its reply is lost. If not, that
                raises `OutcomeUnknown`.
        """
        plain = raw.checked(method, params)
        work = partial(raw.call, method, plain, flag("idempotent", idempotent))
        return await self._call(f"call {method}", work, write_timeout(timeout))

    def __repr__(self) -> str:
        return f"OpenNebula(url={str(self._endpoint.url)!r}, username={self._username!r})"

    def _act(
        self,
        verb: str,
        path: Callable[[Session, Operation, Any], Awaitable[T]],
        vm: AnyVm,
        timeout: Duration | None,
        power: Power | None = None,
    ) -> Awaitable[T]:
        spec = identity_of(vm, power)
        return self._follow(verb, path, spec, Options(), write_timeout(timeout), given=vm)

    def _stack_support(self) -> OpenNebulaStacks:
        url = self._endpoint.url
        return OpenNebulaStacks((url.host, url.port), self._username)

    def _open(self, runtime: Runtime) -> OpenNebulaSession:
        return OpenNebulaSession(runtime, self._endpoint, self._username, self._password)


def _host(given: object) -> int | str:
    key: int | str | None = arguments_for(_Arguments, host=given).host
    if key is None:
        raise InvalidSetting("host must be a host's spec, result, id or name")
    return key
