"""The store that is used when none is named."""

import asyncio
import errno
import os
import pwd
import re
import shutil
import signal
import stat
import subprocess
import sys
from asyncio.subprocess import PIPE
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from cloudsync import DeadlineExceeded, InvalidSetting, LockLost, LockRegistry, Runtime
from cloudsync.cli import check
from cloudsync.cli.locks import locks as locks_command
from cloudsync.foundation.progress import now
from cloudsync.locks import own_folders as places
from cloudsync.locks.default_store import DefaultStore
from cloudsync.locks.keys import Key, Rank
from cloudsync.locks.notes import decode
from cloudsync.locks.registry import default_registry
from cloudsync.opennebula import OpenNebula, SecurityGroup
from tests.locks.support import Holder, churn, environment, explained, use
from tests.support import no_writes, use_env

new_registry = default_registry
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")

HOLDER = """
import asyncio, os, sys
from cloudsync import Runtime

async def main():
    asyncio.current_task().set_name("job")
    async with Runtime().locks.hold(sys.argv[1]):
        print("held", flush=True)
        await asyncio.to_thread(sys.stdin.read)

asyncio.run(main())
"""


@asynccontextmanager
async def holder_with_no_settings(key, *wrapper, before=""):
    command = *wrapper, sys.executable, "-c", before + HOLDER, key
    process = await asyncio.create_subprocess_exec(
        *command, env=environment(), stdin=PIPE, stdout=PIPE
    )
    try:
        assert await process.stdout.readline() == b"held\n"
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate(b"")


async def is_held(key):
    try:
        await use(new_registry(), key, timeout=0)
    except DeadlineExceeded:
        return True
    return False


async def test_runtimes_use_it_and_a_bare_registry_does_not(own_folders):
    for locks, shared in [
        (Runtime().locks, True),
        (Runtime(on_event=print).locks, True),
        (Runtime(locks="memory:").locks, False),
        (LockRegistry("memory:"), False),
        (LockRegistry(), False),
    ]:
        async with locks.hold("a"):
            assert await is_held("a") is shared


async def test_memory_gives_the_locks_of_one_event_loop(own_folders, monkeypatch):
    monkeypatch.setenv("CLOUDSYNC_LOCKS", "memory:")
    await use(Runtime().locks, "a")
    assert Runtime().locks is Runtime(locks="memory:").locks
    assert not any(folder.exists() for folder in own_folders)


async def test_simulators_clients_keep_to_their_own_locks(own_folders, oned):
    events = []
    async with oned.client() as one, oned.client(runtime=Runtime(on_event=events.append)) as two:
        for client in (one, two):
            await client.ensure(SecurityGroup(name="web"))
        assert one.runtime.locks is two.runtime.locks
    assert events
    assert not any(folder.exists() for folder in own_folders)


@pytest.mark.parametrize("common", range(3))
async def test_one_folder_in_common_is_enough(own_folders, tmp_path, common):
    async with new_registry().hold("a"):
        own_folders[:] = [
            folder if n == common else tmp_path / f"private-{n}"
            for n, folder in enumerate(own_folders)
        ]
        assert await is_held("a")
    assert not await is_held("a")


async def test_a_waiter_with_only_the_last_folder_is_not_starved(own_folders):
    async with new_registry() as busy:
        await use(busy, "a")
        del own_folders[:2]
        hogs = [churn(busy, "a", lasting=2, until=100) for _ in range(3)]
        *_, granted = await asyncio.gather(*hogs, use(new_registry(), "a", at=1))
    assert granted < 7


@pytest.mark.real_time
@linux_only
@pytest.mark.parametrize(
    "sandbox",
    [
        'mount -t tmpfs none "$ours" && mount -t tmpfs none "$home"',
        'mount -t tmpfs none "$ours" && mount -t tmpfs none /dev/shm',
        'mount -t tmpfs -o ro,mode=700 none "$home" && mount -t tmpfs -o ro none /dev/shm',
    ],
    ids=["own tmp and home", "own tmp and shm", "read-only home and shm"],
)
async def test_a_sandboxed_service_excludes_a_shell(sandbox, tmp_path):
    """Only our folders in /tmp and at home are covered, since Python itself may be in either."""
    probe = await asyncio.create_subprocess_exec("sh", "-c", "unshare -m true", stderr=PIPE)
    await probe.communicate()
    if probe.returncode or len(places.candidates()) < 3:
        pytest.skip("it needs the right to mount, and a local home")
    await use(new_registry(), key := str(tmp_path))
    _, ours, home = places.candidates()
    sandbox = sandbox.replace("tmpfs none", "tmpfs -o mode=700 none")
    wrapper = "env", f"ours={ours}", f"home={home}", "unshare", "-m", "sh", "-c"
    async with holder_with_no_settings(key, *wrapper, f'{sandbox} && exec "$@"', "sh"):
        assert await is_held(key)


@pytest.mark.real_time
async def test_another_users_program_has_locks_of_its_own(tmp_path):
    if os.geteuid():
        pytest.skip("only root can be another user")
    as_nobody = f"import cloudsync, os, pwd, fcntl; os.setuid({pwd.getpwnam('nobody').pw_uid})\n"
    preload = "import concurrent.futures.thread\n"  # That user may have no right to read Python.
    theirs = holder_with_no_settings(key := str(tmp_path), before=preload + as_nobody)
    async with theirs:
        assert not await is_held(key)


@pytest.mark.parametrize("taken_by", ["link", "file", "open folder", "other user's folder"])
async def test_a_name_that_someone_else_took_is_left_alone(own_folders, tmp_path, taken_by):
    del own_folders[1:]
    (theirs := tmp_path / "theirs").mkdir(0o700)
    name = own_folders[0]
    if taken_by == "link":
        name.symlink_to(theirs)
    elif taken_by == "file":
        name.touch(0o600)
    else:
        theirs = theirs.rename(name)
        if taken_by == "open folder":
            theirs.chmod(0o777)
        elif os.geteuid():
            pytest.skip("only root can give a folder away")
        else:
            os.chown(theirs, os.geteuid() + 1, -1)
    async with new_registry().hold("a"):
        assert await is_held("a")
        assert os.listdir(theirs) == []
        name.rename(tmp_path / "given up")
        assert await is_held("a")


async def test_only_the_user_can_read_what_holders_say(own_folders):
    holder = await Holder(new_registry(), "a", name="job").holding()
    waiter = await Holder(locks := new_registry(), "a").waiting()
    await asyncio.sleep(4)
    assert explained(locks).count("[hold('a') in task job on") == 1
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in own_folders} == {0o700}
    await holder.leave()
    await (await waiter.holding()).leave()


async def test_a_fleet_describes_only_the_holders_that_someone_waits_for(own_folders):
    def described():
        files = own_folders[0].glob("*.holders")
        return [note.activity.name for file in files for note in decode(file.read_bytes())]

    async with new_registry() as fleet:
        holders = [await Holder(fleet, str(n), name="job").holding() for n in range(100)]
        await asyncio.sleep(10)
        assert described() == []
        waiter = await Holder(new_registry(), "7").waiting()
        await asyncio.sleep(4)
        assert described() == ["hold('7') in task job"]
        for each in (*holders, waiter):
            await each.leave()
    assert described() == []


@pytest.fixture
def looks(monkeypatch):
    """When a store's timer has woken the loop."""
    times, look = [], DefaultStore._look
    monkeypatch.setattr(DefaultStore, "_look", lambda self: (times.append(now()), look(self)))
    return times


async def is_described_within(seconds, key):
    waiter = await Holder(locks := new_registry(), key).waiting()
    await asyncio.sleep(seconds)
    described = "in task job on" in explained(locks)
    waiter.task.cancel()
    await asyncio.wait([waiter.task])
    return described


@linux_only
async def test_calls_that_nobody_waits_for_do_not_keep_waking_the_loop(own_folders, looks):
    async with new_registry() as locks:
        for _ in range(10):
            await use(locks, "a", lasting=11)
    assert looks == pytest.approx([3, 63], abs=0.1)


@linux_only
@pytest.mark.parametrize("common", range(3))
async def test_a_holder_that_has_stopped_polling_answers_each_time(own_folders, looks, common):
    async with new_registry() as locks:
        holder = await Holder(locks, "a", name="job").holding()
        own_folders[:] = [own_folders[common]]
        for _ in range(2):
            await asyncio.sleep(15)
            looks.clear()
            await asyncio.sleep(15)
            assert looks == []
            assert await is_described_within(4, "a")
        await holder.leave()


async def test_a_question_that_was_put_while_it_held_nothing_is_answered(own_folders):
    async with new_registry() as locks, new_registry() as other:
        await use(locks, "a", lasting=10)
        holders = [await Holder(other, "b").holding(), await Holder(new_registry(), "b").waiting()]
        await asyncio.sleep(10)
        holders.append(await Holder(locks, "a", name="job").holding())
        assert await is_described_within(4, "a")
        for each in holders:
            await each.leave()


@linux_only
@pytest.mark.parametrize(("harm", "seconds"), [("deleted", 61), ("cannot be made", 4)])
async def test_a_holder_answers_without_a_bell(own_folders, monkeypatch, harm, seconds):
    def no_pipes(path, mode):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    if harm == "cannot be made":
        monkeypatch.setattr(os, "mkfifo", no_pipes)
    holder = await Holder(new_registry(), "a", name="job").holding()
    await asyncio.sleep(5)
    if harm == "deleted":
        for folder in own_folders:
            (folder / "notes.bell").unlink()
    assert await is_described_within(seconds, "a")
    await holder.leave()


async def test_a_busy_store_notices_a_file_that_was_moved(own_folders):
    async with new_registry() as locks:
        holder = await Holder(locks, "busy").holding()
        await use(locks, "a", lasting=10)
        for _ in range(2):
            await use(locks, "a")
        for folder in own_folders:
            folder.rename(folder.with_name("moved"))
        await asyncio.sleep(3.1)
        async with locks.hold("a"):
            assert await is_held("a")
        with suppress(LockLost):
            await holder.leave()


async def test_with_no_usable_folder_reads_work_and_writes_say_what_to_set(
    own_folders, oned, monkeypatch, capsys
):
    use_env(monkeypatch, oned.env())
    for folder in own_folders:
        folder.parent.rmdir()
    async with OpenNebula.from_env() as nebula:
        group = SecurityGroup(name="web")
        assert await nebula.diff(group)
        with no_writes(oned), pytest.raises(InvalidSetting, match="No such.*Set CLOUDSYNC_LOCKS"):
            await nebula.ensure(group)
        assert not await check.run(["locks"], 30)
        assert "FAILED  cannot keep locks in the default folders" in capsys.readouterr().out
        own_folders[1].parent.mkdir()
        assert (await nebula.ensure(group)).created


async def test_a_passing_error_does_not_leave_a_folder_out(own_folders, monkeypatch):
    def no_descriptors(path, real=os.listdir):
        if path == own_folders[1].parent:
            raise OSError(errno.EMFILE, "Too many open files")
        return real(path)

    monkeypatch.setattr(os, "listdir", no_descriptors)
    with pytest.raises(InvalidSetting, match="Too many open files"):
        await use(new_registry(), "a")


async def test_folders_that_were_cleaned_away_while_idle_are_made_again(own_folders):
    async with new_registry() as locks:
        await use(locks, "a")
        for folder in own_folders:
            shutil.rmtree(folder)
        async with locks.hold("a"):
            assert await is_held("a")


@pytest.mark.parametrize("place", range(3))
async def test_a_holder_whose_file_is_deleted_writes_nothing_more(
    own_folders, oned, monkeypatch, place
):
    use_env(monkeypatch, oned.env())
    async with OpenNebula.from_env() as nebula:
        with no_writes(oned), pytest.raises(LockLost, match="deleted or replaced"):  # noqa: PT012
            async with nebula.runtime.locks.hold("a"):
                shutil.rmtree(own_folders[place])
                await nebula.ensure(SecurityGroup(name="web"))
        assert (await nebula.ensure(SecurityGroup(name="web"))).created


@linux_only
async def test_the_files_have_the_bit_that_systemds_cleaner_spares(own_folders):
    await use(new_registry(), "a")
    modes = {file.stat().st_mode & 0o7777 for folder in own_folders for file in folder.iterdir()}
    assert modes == {stat.S_ISVTX | 0o600}


async def test_descriptors_do_not_grow_with_the_keys_and_none_stays_open(own_folders):
    before = len(os.listdir("/dev/fd"))
    async with new_registry() as locks:
        holder = await Holder(locks, *map(str, range(3000))).holding()
        assert len(os.listdir("/dev/fd")) == before + 18 * len(own_folders)
        await asyncio.sleep(5)  # It then listens to the bells too.
    assert await is_held("2999")  # A hold can outlive the last client.
    await holder.leave()
    assert len(os.listdir("/dev/fd")) == before


@pytest.mark.real_time
@linux_only
async def test_the_commands_show_a_holder_also_if_it_is_frozen(own_folders, capsys, monkeypatch):
    async def listed():
        await asyncio.to_thread(locks_command)
        return capsys.readouterr().out

    assert await check.run(["locks"], 30)
    assert f"default store: {own_folders[0]}, " in capsys.readouterr().out
    assert await listed() == "No locks are held.\n"
    there = (
        "import pathlib, cloudsync.locks.own_folders as places\n"
        f"places.candidates = lambda: [pathlib.Path({str(own_folders[1])!r})]\n"
    )
    async with holder_with_no_settings("a", before=there) as frozen:
        frozen.send_signal(signal.SIGSTOP)
        await asyncio.to_thread(os.waitid, os.P_PID, frozen.pid, os.WSTOPPED | os.WNOWAIT)
        with pytest.raises(DeadlineExceeded, match=rf"held by process {frozen.pid}\)"):
            await use(new_registry(), "a", timeout=0)
        monkeypatch.setattr("cloudsync.locks.default_store._ANSWER_WITHIN", 0)
        assert re.match(rf"a holder that does not answer .* \(pid {frozen.pid}\)", await listed())
        frozen.send_signal(signal.SIGCONT)
        monkeypatch.setattr("cloudsync.locks.default_store._ANSWER_WITHIN", 120)
        line = rf"hold\('a'\) in task job .* \(pid {frozen.pid}\): .*; holds 'a'\n"
        assert re.fullmatch(line, await listed())


@linux_only
@pytest.mark.parametrize(("kind", "at_home"), [("ext4", True), ("nfs4", False), ("cifs", False)])
def test_the_folders_are_a_stored_format(kind, at_home, tmp_path, monkeypatch):
    device, user = tmp_path.stat().st_dev, os.geteuid()
    mount = f"36 35 {os.major(device)}:{os.minor(device)} / /home rw shared:1 - {kind} server rw\n"
    monkeypatch.setattr(Path, "read_bytes", lambda _: mount.encode())
    monkeypatch.setattr(pwd, "getpwuid", lambda _: SimpleNamespace(pw_dir=str(tmp_path)))
    expected = [f"/dev/shm/cloudsync-{user}", f"/tmp/cloudsync-{user}"]
    expected += [f"{tmp_path}/.cloudsync-locks"] * at_home
    assert list(map(str, places.candidates())) == expected


@pytest.mark.parametrize("store", ["default", "named"])
@linux_only
async def test_a_key_keeps_its_byte_though_its_holder_opens_the_file(own_folders, tmp_path, store):
    """Another program asks for the byte that the stored format names."""
    digest = Key(Rank.CALLER, "deploy").digest
    locks, path, byte = LockRegistry(tmp_path.as_uri()), tmp_path / "cloudsync.lock", 2 * digest
    if store == "default":
        locks, path, byte = new_registry(), own_folders[1] / "keys.10.lock", 0x5F8C7EBC64 << 23
    ask = f"from fcntl import *; lockf(open({str(path)!r}), LOCK_SH | LOCK_NB, 1, {byte})"
    run = partial(subprocess.run, [sys.executable, "-c", ask], capture_output=True)
    async with locks, locks.hold("deploy"):
        path.read_bytes()
        assert b"BlockingIOError" in run().stderr
    assert run().returncode == 0


async def test_a_shared_key_is_held_until_its_last_sharer_leaves(own_folders):
    locks = new_registry()
    for _ in range(2):  # The second round meets what the first left behind.
        async with AsyncExitStack() as first, AsyncExitStack() as second:
            for stack in first, second:
                await asyncio.create_task(stack.enter_async_context(locks.hold(shared=["a"])))
            await first.aclose()
            assert await is_held("a")
        assert not await is_held("a")
