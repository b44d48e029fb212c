"""The simulator that tests hold: its endpoints, and the ways to steer and inspect it."""

import asyncio
import dataclasses
import hashlib
import math
import re
import ssl
from collections.abc import Callable, Collection, Mapping
from ipaddress import ip_interface
from typing import Any, Literal, get_args
from urllib.parse import unquote, urlsplit

from pyVmomi import vim, vmodl

from cloudsync.testing.faults import Reply
from cloudsync.testing.server import Call, Incoming, Simulator
from cloudsync.testing.vsphere import creating, files, libraries, soap, storage
from cloudsync.testing.vsphere.datastores import Datastore
from cloudsync.testing.vsphere.guest import Family, Script
from cloudsync.testing.vsphere.guest_operations import TRANSFER
from cloudsync.testing.vsphere.inventory import escape
from cloudsync.testing.vsphere.objects import WRITES, World
from cloudsync.testing.vsphere.records import SimulatedVm
from cloudsync.testing.vsphere.rest import RestApi
from cloudsync.testing.vsphere.sessions import Session, Sessions
from cloudsync.testing.vsphere.tasks import Task
from cloudsync.testing.vsphere.vcenter import VCenter
from cloudsync.testing.vsphere.vm import VirtualMachine
from cloudsync.vsphere import VSphere

_COOKIE = "vmware_soap_session"
_ONLY_ON_VCENTER = {
    *("CloneVM_Task", "CustomizeVM_Task", "RelocateVM_Task", "MarkAsTemplate", "CreateFolder"),
    *("MoveIntoFolder_Task", "ReconfigureComputeResource_Task"),
}


class VSphereSimulator(Simulator):
    """A vCenter on a loopback port, which speaks SOAP, and REST for tags and modules, over TLS.

    It starts with the datacenter `dc`, the datastore `datastore`, the port group `VM Network`, the
    distributed switch `switch`, the template `/dc/vm/ubuntu` and the DRS cluster `cluster`.
    Mandatory rules keep the VM group `zone-a` on the host group `zone-a-hosts` (`esx-a1`,
    `esx-a2`), and `zone-b` on `zone-b-hosts` (`esx-b1`, `esx-b2`). A VM in neither may power on
    anywhere. Each host has 64 threads and 512 GB of memory.

    A method that is not modelled, such as a reboot, gives `MethodNotFound`, a property that is
    not modelled reads as unset, and a customization inside a clone's spec is ignored.

    These are guesses, which the client shares:

    - An anti-affinity rule goes with its last VM, since the schema has no rule without one. A
      deleted VM also leaves its cluster modules.
    - A running clone does not reserve its name, and a finished task stays readable for ten minutes.
    - A snapshot's tasks belong to its VM.
    - An edit of a group or rule fails if it names a deleted VM.
    - A disk of one VM that is off can be attached to another that is off, and keeps its UUID.
    - An open poll keeps its session from going idle.

    Args:
        time_scale: Multiplies the time that tasks and guests take. Sessions, long polls and
            finished tasks (10 minutes) keep their full lifetimes.
        seed: Decides UUIDs and the choice of hosts.
        session_timeout: Seconds after which an idle session ends.
        page_size: The most objects in one page of properties or one set of updates.
        api_version: The newest that it offers: "8.0.3.0", "8.0.0.0", "7.0.3.0", "6.7" or "6.5".
            Or "9.0.0.0", of which it models only the lists of whole tags and categories.
        standalone: Be one ESXi host, `esxi`, with only the datastore and `VM Network`.
    """

    _path = "/sdk"

    def __init__(
        self,
        *,
        time_scale: float = 1.0,
        seed: int = 0,
        session_timeout: float = 1800,
        page_size: int = 100,
        api_version: str = soap.API_VERSION,
        standalone: bool = False,
    ) -> None:
        super().__init__(tls=True, time_scale=time_scale)
        if page_size < 1:
            raise ValueError(f"page_size must be at least 1, got {page_size!r}")
        if api_version not in soap.API_VERSIONS:
            raise ValueError(f"api_version must be one of {soap.API_VERSIONS}, got {api_version!r}")
        self._versions = soap.service_versions(api_version)
        self.username = "administrator@vsphere.local"
        """The one login that it accepts."""
        self.password = "simulated-password"
        """That login's password."""
        self._world = World(seed=seed, time_scale=time_scale, schedule=self._schedule)
        self._vcenter = VCenter(
            self._world, self.username, standalone=standalone, api_version=api_version
        )
        self._is_standalone = standalone
        self._sessions = Sessions(
            self._world, self.username, self.password, session_timeout, page_size
        )
        self._rest = RestApi(self._sessions, self._vcenter.cluster)
        self._rest.lists_tags = api_version.startswith("9.")
        self._policies = storage.PolicyService(self._sessions)
        self._down_until = -math.inf

    @property
    def thumbprint(self) -> str:
        """The SHA-256 digest of the server's certificate, in hex with colons."""
        if self._certificate is None:
            raise RuntimeError("start VSphereSimulator with `async with` first")
        der = ssl.PEM_cert_to_DER_cert(self._certificate.cert_chain_pems[0].bytes().decode())
        return hashlib.sha256(der).digest().hex(":").upper()

    @property
    def open_sessions(self) -> int:
        """How many sessions are logged in, over SOAP and REST together."""
        self._sessions.end_idle()
        return len(self._sessions.by_key)

    def client(self, **options: Any) -> VSphere:
        """A client for this simulator, not yet open. `options` go to its constructor."""
        login = {"url": self.url, "username": self.username, "password": self.password}
        return VSphere(**self._client_options(login, options))

    def env(self) -> dict[str, str]:
        return {
            "VSPHERE_SERVER": urlsplit(self.url).netloc,
            "VSPHERE_USER": self.username,
            "VSPHERE_PASSWORD": self.password,
            "GOVC_TLS_CA_CERTS": str(self.ca_file),
        }

    def vms(self) -> list[SimulatedVm]:
        """Every VM as it is now, oldest first, without templates and unfinished clones."""
        return [vm.record() for vm in self._world.all(VirtualMachine) if not vm["config"].template]

    def disk_files(self) -> frozenset[str]:
        """The path of every disk on any datastore, attached or not, without snapshots' deltas."""
        paths = (path for files in self._world.directories.values() for path in files)
        return frozenset(path for path in paths if path.endswith(".vmdk"))

    def datastore_files(self) -> dict[str, str]:
        """The SHA-256 of each uploaded file, by a path such as "[datastore] isos/ubuntu.iso"."""
        return {
            f"[{unquote(store['name'])}] {name}": file.sha256
            for store in self._world.all(Datastore)
            for name, file in store.files.items()
        }

    def library_items(self) -> dict[str, dict[str, str]]:
        """For each "library/item", the SHA-256 of each of its files by name."""
        content = self._rest.libraries
        return {
            f"{content.libraries[item['library_id']]['name']}/{item['name']}": {
                name: file.sha256 for name, file in content.files[id].items()
            }
            for id, item in content.items.items()
        }

    def vm_group(self, name: str) -> list[str]:
        """The names of a VM group's members. Raises `KeyError` if there is no such group."""
        return self._names(self._vcenter.cluster.members("vm")[name])

    def cluster_module(self, id: str) -> list[str]:
        """The names of a cluster module's members. Raises `KeyError` if there is no such module."""
        return self._names(self._vcenter.cluster.modules[id])

    def tags(self, vm_id: str) -> frozenset[str]:
        """A VM's tags, each as "category/name"."""
        return self._rest.tags.labels(vm_id)

    def add_vm(
        self,
        name: str,
        *,
        power: Literal["on", "off"] = "off",
        template: bool = False,
        extra_config: Mapping[str, str] | None = None,
    ) -> SimulatedVm:
        """Put a VM or a template in `/dc/vm` at once, as if someone else had made it."""
        if power != "off" and (power != "on" or template):
            raise ValueError(f"power must be 'off', or 'on' if it is no template, got {power!r}")
        options = [vim.option.OptionValue(key=k, value=v) for k, v in (extra_config or {}).items()]
        spec = vim.vm.ConfigSpec(extraConfig=options)
        vm = self._vcenter.add_vm(escape(name), template=template, spec=spec)
        if power == "on":
            vm.start(*vm.place(None))
        return vm.record()

    def add_network(self, name: str) -> None:
        """Put a port group in `/dc/network`."""
        self._vcenter.add_network(escape(name))

    def add_cluster_module(self) -> str:
        """Make an empty cluster module, and return its id."""
        self._vcenter.cluster.modules[id := self._world.new_uuid()] = []
        return id

    def add_datastore(self, name: str, *, hosts: Collection[str] | None = None) -> None:
        """Put a datastore of 2 TB in `/dc/datastore`, for these hosts or else for all."""
        others = [] if hosts is None else self._vcenter.cluster.hosts_other_than(hosts)
        store = self._vcenter.add_datastore(escape(name))
        for host in others:
            host.lacks.add(store.id)

    def add_datastore_cluster(self, name: str, datastores: Collection[str]) -> None:
        """Put these datastores in a new datastore cluster. Any that is not there is added."""
        self._vcenter.add_datastore_cluster(escape(name), list(map(escape, datastores)))

    def add_storage_policy(self, name: str, *, datastores: Collection[str] | None = None) -> str:
        """Make a policy that these datastores suit, or else all, and return its id."""
        suited = None if datastores is None else frozenset(map(escape, datastores))
        self._policies.policies[id := self._world.new_uuid()] = storage.Policy(name, suited)
        return id

    def script_guest(
        self,
        name: str | None = None,
        *,
        address_after: float | None = Script.address_after,
        route_after: float | None = Script.route_after,
        family: Family = "ipv4",
        address: str | None = None,
        docker_bridge: bool = False,
        link_local_first: bool = False,
        shutdown_after: float | None = Script.shutdown_after,
        customization_after: float = Script.customization_after,
        customization_error: str | None = None,
    ) -> None:
        """Say what a VM's guest reports from its next power-on. The VM need not exist yet.

        A VM that was made empty has a guest only with a script of its own, or an ISO to boot.

        Args:
            name: The VM; by default every VM without a script of its own.
            address_after: Seconds from power-on until `guest.net` has the address; `None` is never.
            route_after: The same for the default route in `guest.ipStack`.
            family: "ipv4" leases from 10.164.80.0/20, starting at 10.164.93.152, behind
                10.164.80.1. "ipv6" leases from 2001:db8:a4::/64, behind fe80::1. Or "both".
            address: An address with its prefix, such as "172.18.5.20/24", in place of the lease.
                An IPv4 gateway is the first address of its subnet.
            docker_bridge: List 172.17.0.1 first, on an interface that is no virtual NIC.
            link_local_first: Report 169.254.12.7 until the address arrives.
            shutdown_after: Seconds that it takes to shut down when asked; `None` is never.
            customization_after: Seconds from power-on until a customization ends. Until then it
                has its lease, and afterwards it reports anew, as after a power-on.
            customization_error: Make a customization fail with this message.
        """
        if family not in get_args(Family):
            raise ValueError(f"family must be one of {get_args(Family)}, got {family!r}")
        fixed = ip_interface(address) if address else None
        if fixed and fixed.network.num_addresses == 1:
            raise ValueError(f"address needs the prefix of its subnet, got {address!r}")
        self._vcenter.guests.scripts[name] = Script(
            address_after,
            route_after,
            family,
            fixed,
            docker_bridge,
            link_local_first,
            shutdown_after,
            customization_after,
            customization_error,
        )

    def answer_commands(
        self,
        guest: Callable[[str, str], tuple[int, str, str] | None],
        *,
        seconds: float = 1,
        login: tuple[str, str] | None = None,
    ) -> None:
        """Say what guests make of commands. By default each exits with 0, and prints nothing.

        Args:
            guest: Is given the VM's name and the script. It returns the exit code, stdout and
                stderr, or `None` for a command that never ends.
            seconds: How long a command runs.
            login: The one user and password that guests accept. By default any.
        """
        operations = self._vcenter.guest_operations
        operations.answer, operations.seconds, operations.login = guest, seconds, login

    def set_guestinfo(self, vm_id: str, key: str, value: str) -> None:
        """Have a VM's guest set a key, such as "guestinfo.ready"."""
        vm = self._world.objects[vm_id]
        others = [each for each in vm["config"].extraConfig if each.key != key]
        vm.patch("config", extraConfig=[*others, vim.option.OptionValue(key=key, value=value)])

    def set_task_duration(self, method: str, seconds: float) -> None:
        """Say how long later tasks of a method run. "CloneVM_Task" takes 45 s, the rest 1 to 3."""
        self._vcenter.tasks.seconds[self._task_method(method)] = seconds

    def fail_next_task(self, method: str, fault: Exception, *, at_once: bool = False) -> None:
        """Make the next task of a method run, change nothing, and end with a pyvmomi fault.

        With `at_once`, the call itself is refused and there is no task. Call this again to fail
        the task after that too.
        """
        if not isinstance(fault, vmodl.MethodFault):
            raise TypeError(f"expected a fault such as vim.fault.InvalidState(), got {fault!r}")
        soap.encode_fault(fault)  # a missing field should fail here, not in a later reply
        self._vcenter.tasks.failures[self._task_method(method)].append((fault, at_once))

    def expire_sessions(self) -> None:
        """End every session with its collectors and views. Open polls get `RequestCanceled`."""
        self._sessions.end_all()

    def restart(self, *, downtime: float = 0) -> None:
        """Lose every session and task, and answer HTTP 503 for `downtime` seconds (not scaled).

        The work of unfinished tasks still lands, so a client has to look for their outcome.
        """
        self._sessions.end_all()
        self._rest.libraries.updates.clear()
        for task in self._world.all(Task):
            task.remove()
        self._down_until = asyncio.get_running_loop().time() + downtime

    def _names(self, ids: list[str]) -> list[str]:
        return [unquote(self._world.objects[id]["name"]) for id in ids]

    def _task_method(self, method: str) -> str:
        if method not in (known := self._vcenter.tasks.seconds):
            raise ValueError(f"method must be one of {', '.join(known)}; got {method!r}")
        return method

    def _decode(self, incoming: Incoming) -> Call:
        if incoming.path.startswith(("/rest/", "/api/")) and not self._is_standalone:
            call = self._rest.decode(incoming)
        elif incoming.path.startswith((files.FOLDER, libraries.DATA, TRANSFER)):
            call = self._decode_transfer(incoming)
        elif (incoming.method, incoming.path.rstrip("/")) == ("POST", self._path):
            call = self._decode_soap(incoming)
        elif incoming.path in storage.PATHS:
            call = self._policies.decode(incoming)
        elif incoming.path.startswith(creating.PREFIX):
            call = self._vcenter.factory.decode_upload(incoming)
        elif (incoming.method, incoming.path) == ("GET", "/sdk/vimServiceVersions.xml"):
            call = _answer(incoming, self._versions)
        else:
            call = _answer(incoming, Reply(404, error="HTTP 404"))

        async def run_unless_down() -> Reply:
            if asyncio.get_running_loop().time() < self._down_until:
                return Reply(503, b"503 Service Unavailable", error="HTTP 503")
            return await call.run()

        return dataclasses.replace(call, run=run_unless_down)

    def _decode_transfer(self, incoming: Incoming) -> Call:
        async def run() -> Reply:
            if incoming.path == TRANSFER:
                return self._vcenter.guest_operations.transfer(incoming)
            if incoming.path.startswith(libraries.DATA):
                return self._rest.libraries.receive(incoming)
            if self._session_of(incoming).key is None:
                return Reply(401, error="NotAuthenticated")
            return files.serve(self._world, incoming)

        writes = incoming.method != "GET" and incoming.path != TRANSFER
        return Call(incoming.method, incoming.path, writes, run)

    def _session_of(self, incoming: Incoming) -> Session:
        cookie = re.search(f'{_COOKIE}="?([^";]*)', incoming.headers.get("Cookie", ""))
        return self._sessions.resume(cookie[1] if cookie else "", "soap")

    def _decode_soap(self, incoming: Incoming) -> Call:
        try:
            request = soap.decode(incoming.body, incoming.headers.get("SOAPAction", ""))
        except vmodl.MethodFault as fault:
            return _answer(incoming, soap.encode_fault(fault))

        async def run() -> Reply:
            session = self._session_of(incoming)
            try:
                if self._is_standalone and request.method in _ONLY_ON_VCENTER:
                    raise vmodl.fault.NotSupported(msg="The operation is not supported.")
                result = await session.invoke(request)
            except vmodl.MethodFault as fault:
                return soap.encode_fault(fault, request.version)
            headers = {}
            if request.method == "Login":
                headers["Set-Cookie"] = f'{_COOKIE}="{session.key}"; Path=/; HttpOnly; Secure'
            return soap.encode_result(request, result, headers)

        arguments: dict[str, Any] = dict(request.arguments)
        arguments.pop("password", None)
        arguments.pop("auth", None)
        return Call(request.method, request.this._moId, request.method in WRITES, run, arguments)


def _answer(incoming: Incoming, reply: Reply) -> Call:
    async def run() -> Reply:
        return reply

    return Call(f"{incoming.method} {incoming.path}", "", False, run)
