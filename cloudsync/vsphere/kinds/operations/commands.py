"""Running a command in a guest, and waiting for what a guest reports.

Tools keeps no output, and shows a command line to every user of the guest. So the script and its
output are files in a directory of their own, whose name also tells our process from all others.
"""

import asyncio
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyVmomi import vim

from cloudsync.adapter.engine import (
    LATE_LANDING,
    Lock,
    Operation,
    Options,
    Step,
    Target,
    now,
    poll,
    write_path,
)
from cloudsync.adapter.errors import (
    AuthenticationFailed,
    NotFound,
    OperationFailed,
    OutcomeUnknown,
)
from cloudsync.adapter.specs import CommandResult, Name, Part, Secret, script_of, without_bom
from cloudsync.vsphere.kinds.vm.handle import VmHandle
from cloudsync.vsphere.kinds.vm.spec import VirtualMachine
from cloudsync.vsphere.kinds.vm.state import UPTIME, extra_config
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire import obstacles
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.guest_agent import GuestAgent
from cloudsync.vsphere.wire.properties import Properties

_READY, _FAMILY, _TOOLS = _OF_TOOLS = tuple(
    f"guest.{name}" for name in ("guestOperationsReady", "guestFamily", "toolsVersionStatus2")
)
_BOOT_SECONDS = 10 * 60
_LOGIN_PAUSE = 30
_POWERSHELL = "powershell.exe -NoProfile -NonInteractive -ExecutionPolicy Bypass -File"
_TOO_LONG = "(cloudsync left out this output, since it is over 16 MB)"


class GuestLogin(Part):
    username: Name
    password: Secret


@dataclass(frozen=True)
class _Launch:
    script: bytes
    script_path: str
    program: str
    arguments: str
    outputs: Sequence[str]

    @classmethod
    def on_posix(cls, command: str | Sequence[str], directory: str) -> "_Launch":
        """Tools hands the arguments to a shell (the reference). The directory may be `noexec`."""
        script = script_of(command)
        if isinstance(command, str):  # As an editor on Windows saves it.
            script = without_bom(script).replace("\r\n", "\n")
        first_line = script.partition("\n")[0]
        named = first_line[2:].strip().split(maxsplit=1) if first_line.startswith("#!") else ()
        program, *options = named or ["/bin/sh"]
        path, out, err = (f"{directory}/{name}" for name in ("script", "out", "err"))
        redirections = f"</dev/null >{shlex.quote(out)} 2>{shlex.quote(err)}"
        arguments = f"{shlex.join([*options, path])} {redirections}"
        return cls(f"{script}\n".encode(), path, program, arguments, (out, err))

    @classmethod
    def on_windows(cls, command: str | Sequence[str], directory: str) -> "_Launch":
        """Only `cmd` can redirect (the reference), and only a byte order mark says UTF-8."""
        script = without_bom(script_of(command, powershell=True))
        script += "\nif (-not $?) { if ($LASTEXITCODE) { exit $LASTEXITCODE }; exit 1 }\n"
        path, out, err = (f"{directory}\\{name}" for name in ("script.ps1", "out", "err"))
        arguments = f'/c chcp 65001 >NUL & {_POWERSHELL} "{path}" <NUL >"{out}" 2>"{err}"'
        program = "C:\\Windows\\System32\\cmd.exe"
        return cls(script.encode("utf-8-sig"), path, program, arguments, (out, err))


class _Start(Target[int]):
    """Under the VM's lock, so that it does not fall into a restart. Its state is the process id."""

    def __init__(self, guest: "InGuest", agent: GuestAgent, launch: _Launch, word: str) -> None:
        self._guest, self._agent, self._launch, self._word = guest, agent, launch, word
        self._is_sent = False
        self._pid: int | None = None

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        guest = self._guest
        return await VmHandle(guest.spec, guest.session, guest.op, Options()).locks(deleting=False)

    async def read(self) -> int | None:
        if self._is_sent and self._pid is None:
            try:
                self._pid = getattr(await self._agent.find(self._guest.op, self._word), "pid", None)
            except OperationFailed as error:
                if not self._guest.op.writes.last_create_was_lost:
                    raise
                raise _lost_track(error) from None
        return self._pid

    async def plan(self, state: int | None) -> list[Step]:
        once = partial(Step, creates=True, repeatable=False, look_for=LATE_LANDING)
        return [] if state else [once("start the command", self._send)]

    async def _send(self) -> None:
        self._is_sent, launch = True, self._launch
        self._pid = await self._agent.start(self._guest.op, launch.program, launch.arguments)


@dataclass(frozen=True)
class InGuest:
    spec: VirtualMachine
    session: VSphereSession
    op: Operation

    async def run(self, command: str | Sequence[str], login: GuestLogin) -> CommandResult:
        vm = await self._until("VMware Tools", _without_tools, *_OF_TOOLS, UPTIME)
        username, password = login.username, str(login.password)
        agent = await GuestAgent.of(self.session, self.op, vm.ref, username, password)
        directory = await agent.make_directory(self.op)
        try:
            is_windows = vm.get(_FAMILY) == "windowsGuest"
            launch = (_Launch.on_windows if is_windows else _Launch.on_posix)(command, directory)
            await agent.write(self.op, launch.script_path, launch.script)
            word = re.split(r"[/\\]", directory)[-1]
            start = _Start(self, agent, launch, word)
            pid = (await write_path.converge(self.session, self.op, start)).state
            return await self._outcome(agent, launch, partial(agent.find, self.op, word, pid))
        finally:
            remove = partial(agent.remove_directory, path=directory)
            await self.session.clean_up(self.op, f"the guest's directory {directory}", remove)

    async def cloud_init(self, login: GuestLogin) -> CommandResult:
        """Only asking is safe to repeat, so this outlasts a reboot. And cloud-init may be yet to
        make the user."""
        vm = await self._until("VMware Tools", _without_tools, *_OF_TOOLS, UPTIME)
        give_up_at = now() + _BOOT_SECONDS - (vm.get(UPTIME) or 0)
        while True:
            try:
                return await self.run(["cloud-init", "status", "--wait"], login)
            except (AuthenticationFailed, OutcomeUnknown) as error:
                is_early = error.code == "InvalidGuestLogin" and now() < give_up_at
                if not (is_early or isinstance(error, OutcomeUnknown)):
                    raise
                with self.op.waiting("working", "cloud-init", last_seen=error.message):
                    await asyncio.sleep(_LOGIN_PAUSE)

    async def guestinfo(self, key: str, wanted: str | None) -> str:
        def value_in(vm: Properties) -> str | None:
            entries = extra_config(vm).items()
            return next(
                (str(value) for name, value in entries if name.lower() == key.lower()), None
            )

        def lack(vm: Properties) -> str | None:
            value = value_in(vm)
            return (
                "unset" if value is None else None if wanted in (None, value) else "another value"
            )

        return str(value_in(await self._until(key, lack, "config.extraConfig")))

    async def _outcome(self, agent: GuestAgent, launch: _Launch, find: Any) -> CommandResult:
        try:
            if _running(process := await find()):
                process = await poll(self.op, find, _running, what="the command to end")
        except (OperationFailed, AuthenticationFailed, NotFound) as error:
            raise _lost_track(error) from None
        if process is None:
            raise OutcomeUnknown(
                "the guest has forgotten the command, as it does when it restarts, "
                "and five minutes after the command's end"
            )
        try:
            outputs = [await agent.read(self.op, path) for path in launch.outputs]
        except (OperationFailed, AuthenticationFailed, NotFound) as error:
            message = f"the command exited with {process.exitCode}, and its output is lost"
            raise OutcomeUnknown(f"{message}: {error.message}", code=error.code) from None
        out, err = (_TOO_LONG if x is None else x.decode(errors="replace") for x in outputs)
        return CommandResult(exit_code=process.exitCode or 0, stdout=out, stderr=err)

    async def _until(
        self, what: str, lack: Callable[[Properties], str | None], *paths: str
    ) -> Properties:
        ref: Ref = await self.spec._existing(self.session, self.op)
        self.op.concerns(ref._moId)
        paths = "name", "runtime.powerState", *obstacles.PATHS, *paths
        read = partial(self.session.reader.values, self.op, ref, *paths)

        def judge(vm: Properties) -> str | None:
            if error := obstacles.out_of_touch(vm):
                raise error
            if (seen := lack(vm)) and (error := obstacles.obstacle(vm)):
                raise error
            if seen and vm["runtime.powerState"] != vim.VirtualMachine.PowerState.poweredOn:
                raise OperationFailed(f"it is not running, so {what} will not come")
            return seen

        if (seen := judge(vm := await read())) is None:
            return vm
        return await poll(self.op, read, judge, what=what, last_seen=seen)


def _without_tools(vm: Properties) -> str | None:
    """A new VM shows no Tools until they first run, so only time tells that it has none."""
    if vm.get(_READY):
        return None
    if (vm.get(UPTIME) or 0) > _BOOT_SECONDS and vm.get(_TOOLS) == "guestToolsNotInstalled":
        raise OperationFailed("VMware Tools is not installed, so the guest takes no command")
    return "not running"


def _running(process: Any) -> str | None:
    return "running" if process and process.endTime is None else None


def _lost_track(error: Any) -> OutcomeUnknown:
    message = f"the command may have run, and the guest can no longer be asked: {error.message}"
    return OutcomeUnknown(message, code=error.code)
