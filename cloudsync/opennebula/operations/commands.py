"""Running a command in a guest, through the QEMU guest agent.

oned keeps one command for each VM, in `QEMU_GA_EXEC`, and its monitor adds the outcome later.
"""

import base64
import secrets
import shlex
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from cloudsync.adapter.engine import (
    Operation,
    Session,
    Step,
    cloud_lock,
    new_holding,
    write_path,
)
from cloudsync.adapter.errors import InvalidSpec, NotFound, OperationFailed, OutcomeUnknown
from cloudsync.adapter.specs import CommandResult, checked_exit
from cloudsync.opennebula.kinds.compute.vm_resource import Vm
from cloudsync.opennebula.kinds.resource import ONLY_ONCE
from cloudsync.opennebula.kinds.usage import waiting
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.objects import VM
from cloudsync.opennebula.wire.states import Phase, last_error, status, summary
from cloudsync.opennebula.wire.watcher import Patience

_EXEC = "TEMPLATE/QEMU_GA_EXEC"
_LONGEST = 120_000
"""The driver passes it on in one argument, and Linux takes 128 KiB in one."""
_LONGEST_ON_WINDOWS = 32_000


class Command(NamedTuple):
    line: str
    stdin: str
    """In base64. It has a random word, by which we tell this run from any other."""


def command_for(script: str, *, powershell: bool) -> Command:
    """The KVM driver splits a command's line twice and quotes none of it. So ours has no script."""
    token = f"# {secrets.token_hex(8)}\n"
    if powershell:
        line = "powershell.exe -NoProfile -NonInteractive -EncodedCommand"
        command = Command(f"{line} {_base64(script, 'utf-16-le')}", _base64(token))
    else:
        # A shell of its own, so that the script cannot read the rest of itself as its input.
        wrapped = f"{token}/bin/sh -c {shlex.quote(script)} </dev/null\nexit $?\n"
        command = Command("/bin/sh", _base64(wrapped))
    if len(command.line) > _LONGEST_ON_WINDOWS or len(command.stdin) > _LONGEST:
        raise InvalidSpec("command is too long for the guest agent. Have it fetch a script")
    return command


async def run(
    command: Command, check: bool, session: Session, op: Operation, vm: Vm
) -> CommandResult:
    """The VM's own lock is held only to begin, so a command that hangs cannot hold up a stop."""
    op.hide([command.stdin, *command.line.split()[4:]])
    if not (found := await vm.read()):
        raise NotFound("it does not exist")
    lock = cloud_lock(f"opennebula:*/command/{found.id}", f"the commands of VM {found.name}")
    holding = new_holding(session.runtime.locks, [lock], op)
    try:
        await holding.acquire()
        ended = await _outcome(vm, command, await _begin(vm, command))
    finally:
        holding.release()
    if not (code := ended.text(f"{_EXEC}/RETURN_CODE")):
        raise _without_exit_code(found, ended)
    stdout, stderr = (
        base64.b64decode(ended.text(f"{_EXEC}/{key}")).decode(errors="replace")
        for key in ("STDOUT", "STDERR")
    )
    result = CommandResult(exit_code=int(code), stdout=stdout, stderr=stderr)
    return checked_exit(result, check=check)


async def _begin(vm: Vm, command: Command) -> Document:
    async def until_free(state: Document) -> None:
        def judge(seen: Document | None) -> str | None:
            return "EXECUTING" if seen and _is_executing(seen) else None

        what = f"an earlier command in VM {state.id} to end"
        await vm.session.watcher.until(vm.op, VM, state, judge, what=what, wait="blocked")

    async def choose(state: Document | None) -> Step | None:
        if state is None:
            raise NotFound("it does not exist")
        if _has(state, command):
            return None
        step = vm.step("run the command", "exec", state.id, *command, **ONLY_ONCE)
        step = replace(step, send=partial(_send_until_shown, vm, step, command, state))
        if vm.op.writes.sent:  # It was lost, and the write path says what follows from that.
            return step
        if status(state).name != "RUNNING":
            raise OperationFailed(f"only a running VM can run a command. It is {summary(state)}")
        if _is_executing(state):
            return waiting("wait for an earlier command", lambda: until_free(state))
        return step

    state = await write_path.perform(vm.session, vm.op, vm, choose)
    if state is None:
        raise NotFound("it was deleted as the command began")
    return state


async def _send_until_shown(vm: Vm, step: Step, command: Command, state: Document) -> None:
    """Or the next holder of the lock could read from a follower that the VM is at rest."""
    await step.send()
    patience, what = Patience(), f"the command in VM {state.id}"

    def judge(seen: Document | None) -> str | None:
        return None if seen is None or _has(seen, command) else patience.while_unseen(what)

    with suppress(NotFound):  # The wait for its outcome says what follows from that.
        await vm.session.watcher.until(vm.op, VM, state, judge, what=f"{what} to show")


async def _outcome(vm: Vm, command: Command, state: Document) -> Document:
    patience, was_seen = Patience(), False

    def judge(seen: Document | None) -> str | None:
        nonlocal was_seen
        if seen is None or not (was_seen or _has(seen, command)):
            try:
                return patience.while_unseen(f"the command in VM {state.id}")
            except NotFound as error:
                raise OutcomeUnknown(error.message) from None
        if not _has(seen, command):
            raise OutcomeUnknown("another tool ran a command before this one's outcome was read")
        was_seen, stage = True, seen.text(f"{_EXEC}/STATUS")
        # The monitor's report can overtake the driver's, which then says EXECUTING again.
        if seen.text(f"{_EXEC}/RETURN_CODE") or stage not in ("", "EXECUTING"):
            return None
        if status(seen).phase is not Phase.BUSY and status(seen).name not in ("RUNNING", "UNKNOWN"):
            raise OutcomeUnknown(f"the VM became {summary(seen)} before the command ended")
        return stage or summary(seen)

    if judge(state) is None:
        return state
    what = f"the command in VM {state.id} to end"
    return await vm.session.watcher.until(vm.op, VM, state, judge, what=what) or state


def _without_exit_code(before: Document, vm: Document) -> OperationFailed:
    stage = vm.text(f"{_EXEC}/STATUS")
    if stage != "ERROR":
        return OperationFailed("the command was cancelled or killed before it ended", code=stage)
    reason = last_error(vm) if last_error(vm) != last_error(before) else "the driver gave no reason"
    message = f"the command could not be started: {reason}. It needs the QEMU guest agent"
    return OperationFailed(message, code=stage)


def _has(vm: Document, command: Command) -> bool:
    return vm.text(f"{_EXEC}/STDIN") == command.stdin


def _is_executing(vm: Document) -> bool:
    runs = status(vm).name in ("RUNNING", "HOTPLUG") and not vm.text(f"{_EXEC}/RETURN_CODE")
    return runs and vm.text(f"{_EXEC}/STATUS") == "EXECUTING"


def _base64(text: str, encoding: str = "utf-8") -> str:
    try:
        return base64.b64encode(text.encode(encoding)).decode()
    except UnicodeEncodeError:
        pass  # That error has the whole text.
    raise InvalidSpec("command holds half of a surrogate pair")
