"""The simulator's public face, and the path of a call through it."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, get_args

from cloudsync.opennebula import OpenNebula
from cloudsync.testing.faults import Reply
from cloudsync.testing.opennebula import inventory, wire
from cloudsync.testing.opennebula.accounts import digest
from cloudsync.testing.opennebula.database import Database, Owned, User
from cloudsync.testing.opennebula.documents import to_plain
from cloudsync.testing.opennebula.drivers import DriverAction, Drivers
from cloudsync.testing.opennebula.errors import BadCall, Code, FaultCode, Refusal
from cloudsync.testing.opennebula.follower import Follower, LostReply
from cloudsync.testing.opennebula.images import Image
from cloudsync.testing.opennebula.methods import METHODS, is_local, is_write
from cloudsync.testing.opennebula.networks import Network
from cloudsync.testing.opennebula.scheduler import Scheduler
from cloudsync.testing.opennebula.session import Session
from cloudsync.testing.opennebula.vm import Vm
from cloudsync.testing.server import Call, Incoming, Simulator

# The Unix time at which every simulator starts; it runs on with the loop's clock.
_EPOCH = 1_800_000_000

_Outcome = tuple[list[object] | dict[str, object], str | None]


class OpenNebulaSimulator(Simulator):
    """An OpenNebula 7.4 front end that speaks XML-RPC on a loopback port.

    It starts with:

    - cluster 0 `default`, with `hosts` hosts from `host0` on, each with `host_cpus` and
      `host_memory_mb`; a VM that fits on none stays PENDING, with a `SCHED_MESSAGE`
    - datastores 0 `system`, 1 `default`, 2 `files` and 100 `images`
    - image 300 `ubuntu`, and network 3 `public` with 4,000 addresses from 10.0.0.10
    - groups 0 `oneadmin`, 1 `users` and 100 `FOOBA`
    - users 0 `oneadmin`, 2 `alice` (users, FOOBA) and 3 `bob` (users). The attribute `password`
      is the password of all three

    Work takes time on the loop's clock, multiplied by `time_scale`: about 30 s from
    allocating a VM to RUNNING, and 20 s to clone an image.

    It guesses at durations and at the scheduler's timing. Its scheduler ignores
    `SCHED_REQUIREMENTS` and the choice of a NIC's network. It models neither `$USER` nor the limit
    of 15 connections.
    """

    _path = "/RPC2"

    def __init__(
        self,
        *,
        tls: bool = False,
        time_scale: float = 1.0,
        hosts: int = 2,
        host_cpus: float = 1024,
        host_memory_mb: int = 4 * 2**20,
    ) -> None:
        super().__init__(tls=tls, time_scale=time_scale)
        self.username = "oneadmin"
        """The administrator, as whom `client()` and `env()` log in."""
        self.password = "simulated-password"
        """The password of each user that it starts with."""
        self._db = inventory.stock(hosts, host_cpus, host_memory_mb, _EPOCH)
        self._every_read_lags = False
        self._follower = Follower(self._db, time_scale)
        self._drivers = Drivers(partial(self._change_later, then=self._changed), self._unix_time)
        self._scheduler = Scheduler(
            self._db, self._drivers, partial(self._change_later, then=self._follower.replicate)
        )

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._started = asyncio.get_running_loop().time()
        (self._folder / "one_auth").write_text(f"{self.username}:{self.password}\n")
        return self

    def client(self, **options: Any) -> OpenNebula:
        """A client for this simulator, not yet open. `options` go to its constructor."""
        login = {"url": self.url, "username": self.username, "password": self.password}
        return OpenNebula(**self._client_options(login, options))

    def env(self) -> dict[str, str]:
        env = {"ONE_XMLRPC": self.url, "ONE_AUTH": str(self._folder / "one_auth")}
        return env | ({"ONE_CA_FILE": str(self.ca_file)} if self.ca_file else {})

    def vms(self) -> list[dict[str, Any]]:
        """Copies of all VMs, DONE ones included, oldest first and never stale.

        Each has the shape of its info document, with strings for values. `DISK`, `NIC`,
        `SNAPSHOT`, `HISTORY`, `AR`, `LEASE` and lists of `ID` are lists even if they hold one item.
        """
        return self._copies(Vm)

    def images(self) -> list[dict[str, Any]]:
        """Copies of all images, in the manner of `vms()`."""
        return self._copies(Image)

    def networks(self) -> list[dict[str, Any]]:
        """Copies of all virtual networks, in the manner of `vms()`."""
        return self._copies(Network)

    def change_leader(self, *, lose_reply: LostReply | None = None) -> None:
        """Kill the zone's leader: for 7 s only a follower's own reads work. The rest is not run.

        With `lose_reply`, the leader instead dies just after it has carried out the next write.
        That write is reported as failed, at once (`"reset"`) or after 10 s (`"timeout"`).
        """
        if lose_reply is None:
            self._follower.kill_leader()
        else:
            _check_choice("lose_reply", lose_reply, get_args(LostReply))
            self._follower.dies_in_next_write = lose_reply

    def lag_reads(self, seconds: float, *, every_read: bool = False) -> None:
        """From now on, show each change to readers only after `seconds`; 0 ends the lag.

        `one.vmpool.infoset` lags only with `every_read`. A follower passes it to the leader from
        7.2, unless that server has itself been the leader.
        """
        if not seconds >= 0:
            raise ValueError(f"seconds must not be negative, got {seconds!r}")
        self._every_read_lags = every_read
        self._follower.lag(seconds)

    def fail_next_action(
        self, action: DriverAction | None = None, *, message: str | None = None
    ) -> None:
        """Make the next driver action of this kind fail, or the next of any kind.

        A failed `"prolog"`, `"epilog"` or first `"boot"` leaves the VM in a failure state, and
        `"image"` or `"network"` (creating or deleting one) leaves that in ERROR. After the others
        the VM is back where it was, with the change undone unless it was an `"updateconf"`.
        `"firewall"` is giving a security group's new rules to one VM, and `"network"` is also
        giving a network's new MTU or VLAN to one.
        The object gets an `ERROR` attribute only if there is a `message`.
        """
        if action is not None:
            _check_choice("action", action, get_args(DriverAction))
        self._drivers.failures.append((action, message))

    def answer_commands(
        self, guest: Callable[[str, str, str], tuple[int, str, str] | None]
    ) -> None:
        """Say what guests make of commands. By default each exits with 0, and prints nothing.

        `guest` is given the VM's name, the command's line and its standard input, which is where
        `run_command` puts the script. It returns the exit code, stdout and stderr, or `None` for a
        command that never ends.
        """
        self._drivers.guest = guest

    def _copies(self, kind: type[Owned]) -> list[dict[str, Any]]:
        return [to_plain(one.document()) for one in self._db.all(kind)]

    def _unix_time(self) -> int:
        return _EPOCH + int(asyncio.get_running_loop().time() - self._started)

    def _change_later(
        self, seconds: float, change: Callable[[], object], *, then: Callable[[], None]
    ) -> None:
        def run() -> None:
            change()
            then()

        self._later(seconds, run)

    def _changed(self) -> None:
        self._follower.replicate()
        self._scheduler.wake()

    def _decode(self, incoming: Incoming) -> Call:
        if incoming.path != self._path or incoming.method != "POST":
            status = 404 if incoming.path != self._path else 405
            return _unanswerable(Reply(status, b"", {"Connection": "close"}, f"HTTP {status}"))
        try:
            method, params = wire.decode(incoming.body)
            entries = _multicall_entries(params) if method == "system.multicall" else None
        except BadCall as bad_call:
            return _unanswerable(wire.reply(wire.fault(bad_call), bad_call.code.name))

        async def run() -> Reply:
            if entries is None:
                return wire.reply(*await self._answer(method, params))
            outcomes = [(await self._answer(*entry))[0] for entry in entries]
            return wire.reply([[one] if isinstance(one, list) else one for one in outcomes])

        if entries is not None:
            logged = [{"methodName": name, "params": given[1:]} for name, given in entries]
            return Call(method, "", any(is_write(name) for name, _ in entries), run, [logged])
        return Call(method, _target(method, params[1:]), is_write(method), run, list(params[1:]))

    async def _answer(self, method: str, params: Sequence[Any]) -> _Outcome:
        try:
            if method not in METHODS:
                raise BadCall(f"Method '{method}' not defined", FaultCode.NO_SUCH_METHOD)
            credential, *arguments = wire.check_parameters(METHODS[method], params)

            def run(db: Database) -> int | str:
                result = METHODS[method](self._log_in(db, credential), *arguments)
                if is_write(method):
                    self._changed()
                return result

            if is_local(method) or (self._every_read_lags and ".info" in method):
                result = run(self._follower.database())
            else:
                on_leader = partial(run, self._db)
                result = await self._follower.forward(on_leader, writes=is_write(method))
        except BadCall as bad_call:
            return wire.fault(bad_call), bad_call.code.name
        except Refusal as refusal:
            return wire.failure(method, refusal), refusal.code.name
        return wire.success(result), None

    def _log_in(self, db: Database, credential: str) -> Session:
        name, _, password = credential.partition(":")
        for user in db.all(User):
            if (user.name, user.driver, user.enabled) != (name, "core", True):
                continue
            if user.password == digest(password) or (
                not user.password and password == self.password
            ):
                return Session(user, db, self._drivers)
        raise Refusal("User couldn't be authenticated, aborting call.", Code.AUTHENTICATION)


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def _unanswerable(reply: Reply) -> Call:
    async def run() -> Reply:
        return reply

    return Call("", "", False, run)


def _multicall_entries(params: Sequence[Any]) -> list[tuple[str, list[Any]]]:
    try:
        (entries,) = params
        return [(str(entry["methodName"]), list(entry["params"])) for entry in entries]
    except (KeyError, TypeError, ValueError):
        message = "system.multicall takes an array of structs with methodName and params"
        raise BadCall(message, FaultCode.TYPE_ERROR) from None


def _target(method: str, arguments: Sequence[Any]) -> str:
    """The id that a call addresses; pools and allocations have none."""
    candidates = arguments[1:2] if method == "one.vm.action" else arguments[:1]
    if "pool." in method or not candidates or not isinstance(candidates[0], int):
        return ""
    return str(candidates[0])
