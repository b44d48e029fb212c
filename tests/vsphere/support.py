import asyncio
from contextlib import contextmanager

from pyVmomi import vim, vmodl
from pyVmomi.VmomiSupport import GetWsdlMethod

from cloudsync.testing import Fault
from cloudsync.testing.vsphere import soap
from cloudsync.testing.vsphere.datastores import Datastore, StoredFile
from cloudsync.testing.vsphere.objects import EPOCH, replace
from cloudsync.vsphere import VirtualMachine
from tests.stack.support import stack_of
from tests.support import apart

Collector = vmodl.query.PropertyCollector

WEB = VirtualMachine(name="web", template="ubuntu")


def web(**fields):
    return WEB.model_copy(update=fields)


def named(name="web", **fields):
    return VirtualMachine(name=name, **fields)


def machine(vcenter, vm):
    """The simulator's own object, for states that none of its methods can bring about."""
    return vcenter._world.objects[vm.id]


def add_devices(vcenter, vm, *devices):
    """As an administrator would."""
    inside = machine(vcenter, vm)
    hardware = inside["config"].hardware
    inside.patch("config", hardware=replace(hardware, device=[*hardware.device, *devices]))


def put_file(vcenter, name):
    """On the first datastore."""
    store = vcenter._world.all(Datastore)[0]
    store.directories.add(name.rpartition("/")[0])
    store.files[name] = StoredFile(1, "", b"x", EPOCH)


def disk_at(unit, file, **backing):
    Disk = vim.vm.device.VirtualDisk
    backing = Disk.FlatVer2BackingInfo(fileName=file, **{"diskMode": "persistent", **backing})
    return Disk(key=2000 + unit, controllerKey=1000, unitNumber=unit, backing=backing)


def operations(requests):
    return [request.operation for request in requests]


def at(seconds, action, *arguments):
    asyncio.get_running_loop().call_later(seconds, action, *arguments)


def just_before(vcenter, method, action):
    """Do something as the method's next request arrives, and then let that through."""
    pending = [action]

    def strikes(request):
        if request.operation == method and pending:
            pending.pop()()
        return False

    vcenter.inject(Fault.hang(), when=strikes)


async def crash(vcenter, specs, *, after):
    """Abandon an apply once vCenter has acted on the first request that `after` picks."""
    arrived = asyncio.Event()

    def strikes(request):
        if after(request):
            arrived.set()
        return arrived.is_set()

    vcenter.inject(Fault.hang(acts=True), when=strikes)
    async with vcenter.client(runtime=apart()) as doomed:
        run = asyncio.create_task(stack_of(doomed, *specs).apply())
        await arrived.wait()
        run.cancel()
        await asyncio.wait([run])


async def killed_at_write(vcenter, number, acts, call):
    """Make the call from a client that dies as its write of this number arrives."""
    before = len(vcenter.writes)
    async with vcenter.client(runtime=apart()) as doomed:
        run = asyncio.create_task(call(doomed))

        def kill(request):
            return request.writes and len(vcenter.writes) == before + number + 1 and run.cancel()

        vcenter.inject(Fault.hang(acts=acts), when=kill)
        await asyncio.wait([run])
    assert run.cancelled()


def changes_in(plan):
    """Of a stack's plan or a diff."""
    items = getattr(plan, "items", [plan])
    return {c.field: (c.before, c.after, c.needs) for item in items for c in item.changes}


def refusal(fault):
    """An HTTP 500 with this fault, in place of the simulator's reply."""
    return Fault.reply(500, soap.encode_fault(fault).body)


def answer(method, result, *, acts=False):
    """This result, in place of the simulator's."""
    declared = GetWsdlMethod("urn:vim25", method).info.result
    request = soap.Request(method, None, {}, declared, "vim.version.v8_0_3_0")
    return Fault.reply(200, soap.encode_result(request, result, {}).body, acts=acts)


@contextmanager
def writes(vcenter):
    """Gives a list that afterwards holds the names of the block's writes."""
    before, seen = len(vcenter.writes), []
    yield seen
    seen += operations(vcenter.writes[before:])


def page(text, *, acts=False):
    """A web page that comes as a success."""
    body = f"<html><body><h1>{text}</h1></body></html>"
    return Fault.reply(200, body, headers={"Content-Type": "text/html"}, acts=acts)
