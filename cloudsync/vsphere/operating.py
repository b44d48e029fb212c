"""The client's verbs for an operator's work on VMs and hosts."""

from collections.abc import Awaitable, Sequence
from functools import partial

from pydantic import SecretStr

from cloudsync.adapter.engine import Client, Duration, Operation, flag, write_timeout
from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import CommandResult, arguments_for, checked_exit, script_of, spec_for
from cloudsync.vsphere.kinds.infrastructure.datastore import Datastore, DatastoreResult
from cloudsync.vsphere.kinds.infrastructure.host import Host, HostResult
from cloudsync.vsphere.kinds.inventory.folder import Folder, FolderResult
from cloudsync.vsphere.kinds.inventory.resource_pool import ResourcePool, ResourcePoolResult
from cloudsync.vsphere.kinds.operations.commands import GuestLogin, InGuest
from cloudsync.vsphere.kinds.operations.evacuation import Evacuation, Return
from cloudsync.vsphere.kinds.operations.migration import Destination, Migration
from cloudsync.vsphere.kinds.vm.result import VirtualMachineResult
from cloudsync.vsphere.kinds.vm.spec import VirtualMachine
from cloudsync.vsphere.session import VSphereSession


class Operator(Client[VSphereSession]):
    async def migrate(
        self,
        vm: VirtualMachine | VirtualMachineResult,
        *,
        host: Host | HostResult | str | None = None,
        datastore: Datastore | DatastoreResult | str | None = None,
        pool: ResourcePool | ResourcePoolResult | str | None = None,
        folder: Folder | FolderResult | str | None = None,
        break_preferences: bool = False,
        timeout: Duration | None = None,
    ) -> VirtualMachineResult:
        """Move a VM, running or not, unless it is there already. Only its identity is used.

        One client runs 8 moves at once on a host, or 2 that move disks, which are vCenter's limits.
        A move to a datastore is refused if another VM uses one of this VM's own disks.

        Args:
            host: in another cluster, the VM goes to that one's root pool by default.
            datastore: for its home and its own disks. A disk that was attached to it stays.
            pool: in another cluster, a host is chosen there by default.
            folder: from then on a spec finds the VM there.
            break_preferences: go against cluster modules, and rules that are not mandatory.
        """
        spec = spec_for("migrate", VirtualMachine, vm)._alone()
        places = {"host": host, "datastore": datastore, "pool": pool, "folder": folder}
        if all(each is None for each in places.values()):
            raise InvalidSpec("migrate needs host=, datastore=, pool= or folder=")
        to = arguments_for(Destination, break_preferences=break_preferences, **places)

        def work(session: VSphereSession, op: Operation) -> Awaitable[VirtualMachineResult]:
            return Migration(spec, session, op, to).run()

        return await self._call(f"migrate {spec._label()}", work, write_timeout(timeout), given=vm)

    async def evacuate(
        self,
        host: Host | HostResult | str,
        *,
        move_stopped: bool = True,
        break_preferences: bool = False,
        timeout: Duration | None = None,
    ) -> HostResult:
        """Move a host's VMs to others of its cluster, and put it into maintenance.

        If any VM has nowhere to go, it is named, and nothing is changed. After a failure or a
        crash, the same call does what is left.

        Each VM needs a host that has its datastores, its networks and memory to spare, and that
        passes vCenter's own check. The host is closed before the moves. With fully automated DRS,
        closing it would have DRS choose the hosts, so there the VMs are moved first. A VM whose
        move fails is sent to two more hosts before the call fails. vCenter's agent VMs are left to
        vCenter.

        Args:
            move_stopped: with `False`, templates and VMs that are not running stay.
            break_preferences: where nothing else will do, go against cluster modules, and rules
                that are not mandatory.
        """
        spec, seconds = _host_spec("evacuate", host), write_timeout(timeout)
        evacuation = partial(
            Evacuation,
            sub_call=partial(self._call, timeout=seconds),
            move_stopped=flag("move_stopped", move_stopped),
            break_preferences=flag("break_preferences", break_preferences),
        )

        async def work(session: VSphereSession, op: Operation) -> HostResult:
            return await evacuation(session, op, await spec._existing(session, op)).run()

        return await self._call(f"evacuate {spec._label()}", work, seconds)

    async def return_to_service(
        self, host: Host | HostResult | str, *, timeout: Duration | None = None
    ) -> HostResult:
        """End a host's maintenance, or call off one that has yet to begin. No VM is moved back."""
        spec = _host_spec("return_to_service", host)

        async def work(session: VSphereSession, op: Operation) -> HostResult:
            return await Return(session, op, await spec._existing(session, op)).run()

        return await self._call(f"return {spec._label()} to service", work, write_timeout(timeout))

    async def run_command(
        self,
        vm: VirtualMachine | VirtualMachineResult,
        command: str | Sequence[str],
        *,
        username: str,
        password: str | SecretStr,
        check: bool = True,
        timeout: Duration | None = None,
    ) -> CommandResult:
        """Run a command in a guest through VMware Tools, once, and wait for its end.

        This process must be able to reach the VM's host on port 443. A timeout does not stop the
        command. If a lost reply or a reboot hides how it ended, the call raises `OutcomeUnknown`.
        The script and its output pass through a private directory in the guest, which is then
        removed.

        Args:
            command: a list of arguments that stay text, or a script. That is for `/bin/sh` unless
                its first line names a program, and on Windows for PowerShell.
            username: one of the guest's users.
            password: that user's.
            check: raise `CommandFailed` unless it exits with 0.
        """
        spec = spec_for("run_command", VirtualMachine, vm)._alone()
        login = arguments_for(GuestLogin, username=username, password=password)
        script_of(command)  # Raises for one that is malformed.
        checks = flag("check", check)

        async def work(session: VSphereSession, op: Operation) -> CommandResult:
            return checked_exit(await InGuest(spec, session, op).run(command, login), check=checks)

        name = f"run a command in {spec._label()}"
        return await self._call(name, work, write_timeout(timeout), given=(vm, login))

    async def wait_for_cloud_init(
        self,
        vm: VirtualMachine | VirtualMachineResult,
        *,
        username: str,
        password: str | SecretStr,
        timeout: Duration | None = None,
    ) -> CommandResult:
        """Wait until cloud-init has finished in a guest, and return what it says of that.

        It raises `CommandFailed` if cloud-init failed. With only warnings, the exit code is 2.

        It needs what `run_command` needs. It outlasts reboots, and in the first ten minutes of a
        boot it also waits for a user that is yet to be made.

        Args:
            username: as for `run_command`. It may be a user that cloud-init itself makes.
            password: that user's.
        """
        spec = spec_for("wait_for_cloud_init", VirtualMachine, vm)._alone()
        login = arguments_for(GuestLogin, username=username, password=password)

        async def work(session: VSphereSession, op: Operation) -> CommandResult:
            result = await InGuest(spec, session, op).cloud_init(login)
            return checked_exit(result, check=result.exit_code != 2)

        name = f"wait for cloud-init in {spec._label()}"
        return await self._call(name, work, write_timeout(timeout), given=(vm, login))

    async def wait_for_guestinfo(
        self,
        vm: VirtualMachine | VirtualMachineResult,
        key: str,
        value: str | None = None,
        *,
        timeout: Duration | None = None,
    ) -> str:
        """Wait until a key such as `"guestinfo.ready"` is set, and return its value.

        A guest sets one with `vmware-rpctool "info-set guestinfo.ready yes"`, and needs no login.

        Args:
            value: wait for this one. By default any will do.
        """
        spec = spec_for("wait_for_guestinfo", VirtualMachine, vm)._alone()
        if not (isinstance(key, str) and key.lower().startswith("guestinfo.") and key[10:]):
            raise InvalidSpec("key must be text that starts with 'guestinfo.'")
        if not isinstance(value, str | None) or value == "":
            raise InvalidSpec("value must be text that is not empty")

        def work(session: VSphereSession, op: Operation) -> Awaitable[str]:
            return InGuest(spec, session, op).guestinfo(key, value)

        name = f"wait for {key} of {spec._label()}"
        return await self._call(name, work, write_timeout(timeout), given=vm)


def _host_spec(verb: str, host: object) -> Host:
    return Host(name=host) if isinstance(host, str) else spec_for(verb, Host, host)
