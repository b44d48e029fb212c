"""Virtual machines: cloned powered off, placed, and only then powered on."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator
from pyVmomi import vim

from cloudsync.core.errors import AlreadyExists, NotFound, OperationFailed
from cloudsync.core.fields import Name, reference
from cloudsync.core.operation import Operation
from cloudsync.core.resource import (
    LATE_LANDING,
    Options,
    Resource,
    Step,
    needs_replacement,
    not_ours,
)
from cloudsync.core.results import Change
from cloudsync.locks.keys import Lock
from cloudsync.vsphere import tasks
from cloudsync.vsphere.clones import Cloning
from cloudsync.vsphere.codec import Ref
from cloudsync.vsphere.properties import Properties
from cloudsync.vsphere.resources.cluster_module import ClusterModuleReference
from cloudsync.vsphere.resources.placement import FailureDomain, Placement
from cloudsync.vsphere.resources.spec import EntityName, VSphereResult, VSphereSpec
from cloudsync.vsphere.resources.vm_group import VmGroupReference
from cloudsync.vsphere.resources.vm_state import (
    CREATED,
    OWN_DISKS,
    UNFINISHED,
    Power,
    VmState,
    disks,
    mark,
)
from cloudsync.vsphere.session import VSphereSession


class VirtualMachineResult(VSphereResult):
    """Its `id` is the managed object's, such as `vm-42`. Its `raw` is an `ObjectContent`."""

    power: Power
    host: str | None
    address: str | None
    """The first of `addresses`."""
    addresses: tuple[str, ...]
    """The guest's usable addresses: routable ones first, and IPv4 before IPv6."""


class VirtualMachine(VSphereSpec):
    """A virtual machine. Creating one needs `template`."""

    _kind = "VM"
    _result = VirtualMachineResult

    name: EntityName | None = None
    folder: Name | None = None
    """With `name`, its identity. An inventory path or unique name; the datacenter's by default."""
    template: Annotated["VirtualMachine | VirtualMachineResult | str", reference(str)] | None = None
    """Create-only. The template or VM to clone."""
    cluster: Name | None = None
    """Immutable. By default the failure domain's, or else the only one."""
    vm_group: VmGroupReference | None = None
    """A group to be in. Other groups are left alone."""
    failure_domain: FailureDomain | None = None
    """A cluster and a VM group in one. A new VM with no group inherits the client's."""
    cluster_module: ClusterModuleReference | None = None
    """An anti-affinity module to be in."""
    power: Literal["on", "off"] | None = None
    """`"on"` by default for a new VM. `"off"` cuts the power, without a guest shutdown."""
    wait_for: Literal["routable", "address", "power"] | None = None
    """What a running VM must show before `ensure` returns. `"routable"` by default if the spec
    has a `template` or `power="on"`: an address with a default route."""

    @model_validator(mode="after")
    def _check_placement(self) -> Self:
        if self.id is not None and self.folder is not None:
            raise ValueError("give either id= or folder= and name=, not both")
        if self.vm_group is not None and self.failure_domain and self.failure_domain.vm_group:
            raise ValueError("give either vm_group= or a failure_domain with a group, not both")
        if self.power == "off" and self.wait_for in ("routable", "address"):
            raise ValueError("a VM that is off has no address to wait for")
        return self

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "_Vm":
        return _Vm(self, session, op, options)


class _Vm(Resource[VmState, VirtualMachineResult]):
    def __init__(
        self, spec: VirtualMachine, session: VSphereSession, op: Operation, options: Options
    ) -> None:
        self._spec = spec
        self._session = session
        self._op = op
        self._options = options
        self._folder: Ref | None = None
        self._ref = vim.VirtualMachine(spec.id) if spec.id else None
        self._placement: Placement | None = None
        self._cloning = Cloning(session.clones, op)

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        if self._spec.name is not None:
            folder, name = await self._find_folder(required=not deleting), self._spec.name
        else:
            found = await self.read()
            folder, name = (found.folder or found.ref, found.name) if found else (None, "")
        if folder is None:
            return []
        return [
            await self._session.lock_on(self._op, f"{folder._moId}/{name.lower()}", f"VM {name}")
        ]

    async def read(self) -> VmState | None:
        name = self._spec.name
        if self._ref is None and name and (folder := await self._find_folder(required=False)):
            self._ref = await self._session.inventory.child(self._op, folder, name)
            if self._ref is not None and not isinstance(self._ref, vim.VirtualMachine):
                raise AlreadyExists(f"a {self._ref._wsdlName} in the folder has this name")
        if self._ref is None:
            return None
        self._op.resource_id = self._ref._moId
        state = await VmState.read(self._session.wire, self._op, self._ref)
        if state is None and name:
            self._ref = None
        return state

    async def settled(self, state: VmState) -> VmState | None:
        found: VmState | None = state
        while found and found.busy_with:
            for task in found.busy_with:
                await tasks.wait_out(
                    self._session.watcher, self._op, task.ref, task["info.descriptionId"]
                )
            found = await self.read()
        return found

    async def next_write(self, state: VmState | None) -> Step | None:
        spec = self._spec
        # vCenter can list a VM that is still being cloned, as yet with no configuration.
        if state is None or (self._cloning.may_be_running and spec.template and state.is_a_shell):
            return await self._create()
        self._check_ours(state)
        finishing = spec.template is not None and state.is_marked(UNFINISHED)
        if any([finishing, spec.cluster, spec.vm_group, spec.failure_domain, spec.cluster_module]):
            placement = await self._place(inherit=finishing, current=state.cluster)
            if state.cluster and state.cluster != (wanted := placement.editor.ref):
                raise needs_replacement(Change("cluster", state.cluster._moId, wanted._moId))
            if join := await placement.next_join(state.ref):
                return join
        power = spec.power or ("on" if finishing else None)
        if power and power != state.power:
            if power == "on" and not finishing and state.is_marked(UNFINISHED):
                raise OperationFailed(
                    "its create is unfinished, so it may not be in its zone yet. "
                    "Ensure the spec that has its template first"
                )
            return self._power(state, power)
        if finishing:
            cleared = [vim.option.OptionValue(key=UNFINISHED, value="")]
            return self._reconfigure(state, "mark the create as finished", extraConfig=cleared)
        return None

    async def next_removal(self, state: VmState) -> Step:
        self._check_ours(state)
        if state.own.get("config.template") and not self._options.adopt:
            raise OperationFailed("it is a template. Pass adopt=True to delete it all the same")
        if state.power == "on":
            return self._power(state, "off")
        if borrowed := state.borrowed_disks:
            # Destroying a VM deletes every disk that is attached to it.
            remove = partial(vim.vm.device.VirtualDeviceSpec, operation="remove")
            changes = [remove(device=disk) for disk in borrowed]
            return self._reconfigure(state, "detach borrowed disks", deviceChange=changes)
        return self._task(state, "destroy", "Destroy_Task")

    async def wait_for_late_create(self) -> bool:
        if self._spec.template is None or self._folder is None:
            return False
        try:
            source = await self._find_source()
        except NotFound:
            return False
        return await self._session.clones.wait_for_unexplained(self._op, source)

    async def ready(self, state: VmState) -> VmState:
        spec = self._spec
        goal = spec.wait_for or ("routable" if spec.template or spec.power == "on" else "power")

        def lacks(vm: VmState) -> str | None:
            if not vm.addresses:
                return "no address"
            if goal == "routable" and not vm.addresses[0].routable:
                return f"{vm.addresses[0].text} with no default route"
            return None

        def judge(guest: Properties | None) -> str | None:
            if guest is None:
                raise NotFound("it was deleted before it had an address")
            if (vm := _with_guest(state, guest)).power != "on":
                raise OperationFailed(f"it was {vm.power} again before it had an address")
            return lacks(vm)

        if state.power != "on" or goal == "power" or not lacks(state):
            return state
        what = f"{'a routable' if goal == 'routable' else 'an'} address on VM {state.ref._moId}"
        guest = await self._session.watcher.until(
            self._op, state.ref, judge, what=what, last_seen=lacks(state)
        )
        return _with_guest(state, guest) if guest else state

    def result(self, state: VmState) -> VirtualMachineResult:
        addresses = tuple(address.text for address in state.addresses)
        return VirtualMachineResult(
            id=state.ref._moId,
            name=state.name,
            power=state.power,
            host=state.host,
            address=next(iter(addresses), None),
            addresses=addresses,
        )._with_raw(state.as_vendor_object)

    def _check_ours(self, state: VmState) -> None:
        names_a_source = self._spec.name and self._spec.template
        if names_a_source and not (state.is_marked(CREATED) or self._options.adopt):
            raise not_ours(f"VM {state.ref._moId}")

    async def _find_folder(self, *, required: bool) -> Ref | None:
        try:
            if self._folder is None:
                self._folder = await self._session.inventory.vm_folder(self._op, self._spec.folder)
        except NotFound:
            if required:
                raise
        return self._folder

    def _domain(self, *, inherit: bool) -> FailureDomain:
        own = self._spec.failure_domain
        inherits = inherit and own is None and self._spec.vm_group is None
        return (self._session.default_domain if inherits else own) or FailureDomain()

    async def _place(self, *, inherit: bool, current: Ref | None) -> Placement:
        spec, domain = self._spec, self._domain(inherit=inherit)
        self._placement = self._placement or await Placement.settle(
            self._session,
            self._op,
            clusters=[spec.cluster, domain.cluster],
            group=spec.vm_group or domain.vm_group,
            module=spec.cluster_module,
            current=current,
        )
        return self._placement

    def _power(self, state: VmState, power: str) -> Step:
        method = "PowerOnVM_Task" if power == "on" else "PowerOffVM_Task"
        step = self._task(state, f"power {power}", method)
        return replace(step, changes=[Change("power", state.power, power)])

    def _reconfigure(self, state: VmState, name: str, **changes: Any) -> Step:
        spec = vim.vm.ConfigSpec(changeVersion=state.own.get("config.changeVersion"), **changes)
        return self._task(state, name, "ReconfigVM_Task", spec=spec)

    def _task(self, state: VmState, name: str, method: str, **arguments: Any) -> Step:
        send = partial(self._session.run_task, self._op, name, method, state.ref, **arguments)
        # A task's end can be seen a moment before its effect on the VM's properties.
        return Step(name, send, shows_within=10, look_for=LATE_LANDING)

    async def _create(self) -> Step:
        spec = self._spec
        if spec.name is None:
            raise NotFound(f"there is no VM {spec.id}")
        spec._require("template")
        source = await self._find_source()
        placement = await self._place(inherit=True, current=None)
        cluster = await placement.check()
        paths = {vim.VirtualMachine: ["config.hardware.device"]}
        original = (await self._session.inventory.read_shared(self._op, source, paths))[source]
        # A rerun must be able to tell that defaults still apply, and that it is not yet placed.
        unfinished = spec.power is None or placement.group or placement.module
        keys = [CREATED, UNFINISHED] if unfinished else [CREATED]
        marks = dict.fromkeys(keys, mark(self._folder, spec.name))
        marks[OWN_DISKS] = ",".join(str(disk.key) for disk in disks(original.checked()))
        return self._cloning.step(source, self._folder, spec.name, cluster.pool, marks)

    async def _find_source(self) -> Ref:
        template = self._spec.template
        if not isinstance(template, VirtualMachine):
            return await self._session.inventory.find(
                self._op, vim.VirtualMachine, "template", str(template)
            )
        found = await _Vm(template, self._session, self._op, self._options).read()
        self._op.resource_id = None
        if found is None:
            raise NotFound(f"its template, {template._label()}, does not exist")
        return found.ref


def _with_guest(state: VmState, guest: Properties) -> VmState:
    own = {key: value for key, value in state.own.items() if not key.startswith("guest.")}
    return replace(state, own=own | guest.checked())
