"""vSphere: what its state is, how it misbehaves, and what the stranger does to it."""

from collections import defaultdict

from pyVmomi import vim, vmodl

from cloudsync.testing import VSphereSimulator
from cloudsync.testing.vsphere.inventory import Folder
from cloudsync.testing.vsphere.objects import replace
from cloudsync.testing.vsphere.pools import Pool
from cloudsync.testing.vsphere.switches import PortGroup
from cloudsync.testing.vsphere.tasks import Task
from cloudsync.testing.vsphere.vm import VirtualMachine
from tests.campaign import vsphere_new_vms, vsphere_operations, vsphere_scenes
from tests.campaign.cloud import Observed
from tests.campaign.fleets import Machine
from tests.campaign.record import Request, by_name, flatten

_FALLIBLE = (
    *("CloneVM_Task", "PowerOnVM_Task", "ReconfigVM_Task", "Destroy_Task"),
    *("ReconfigureComputeResource_Task", "RelocateVM_Task", "CreateVM_Task", "ImportVApp"),
)


class Cloud(Observed, VSphereSimulator):
    scenes = *vsphere_scenes.SCENES, *vsphere_operations.SCENES, vsphere_new_vms.new_vms
    fleet_scene = vsphere_scenes.fleet
    upsets = ("expired_login", "failover", "failed_operation")
    faults = ("failed operation", "expired login", "failover")
    listable = vsphere_scenes.LISTABLE
    connection_limit = 8 + 1  # The long poll has its own.

    def __init__(self, rng):
        super().__init__(seed=rng.getrandbits(32), page_size=rng.choice([3, 100]))
        self.login_secret = self.password
        self._requests_by_task = {}
        self.interim_items = set()
        self.unfinished_vms = set()
        self.set_task_duration("CloneVM_Task", rng.choice([5, 45]))
        self.script_guest(address_after=rng.uniform(1, 30), route_after=rng.uniform(1, 30))

    def state(self):
        found, cluster = defaultdict(list), self._vcenter.cluster
        groups = cluster.members("vm")
        for each in self._world.objects.values():
            if isinstance(each, VirtualMachine) and vsphere_new_vms.is_unfinished(each):
                self.unfinished_vms.add(each.id)
            elif isinstance(each, VirtualMachine):
                self.unfinished_vms.discard(each.id)
                found[each["name"]].append(self._vm_facts(each, groups))
                for snapshot in each.snapshots.all:
                    found[snapshot.name].append({"id": snapshot.id})
            elif isinstance(each, Task):
                self._follow(each)
            elif isinstance(each, Folder | Pool | PortGroup):
                found[each["name"]].append({"id": each.id, **_settings(each)})
        for group in cluster["configurationEx"].group:
            hosts = [self._world.objects[host._moId]["name"] for host in getattr(group, "host", ())]
            found[group.name].append(flatten({"id": group.name, "hosts": hosts}, None))
        for rule in cluster["configurationEx"].rule:
            found[rule.name].append({"id": rule.key, "enabled": rule.enabled})
        for records in self._rest.tags._records.values():
            for record in records.values():
                found[record["name"]].append({key: record[key] for key in ("id", "description")})
        for name, facts in vsphere_operations.facts_in(self):
            found[name].append(flatten(facts, None))
        found |= {id: [{"id": id}] for id in cluster.modules}
        return by_name(found)

    def _follow(self, task):
        """A request whose task ends in an error was refused, though its own reply was a 200."""
        request = self._requests_by_task.setdefault(task.id, self.cause)
        if isinstance(request, Request) and (fault := task["info"].error):
            self.world.faults["failed operation"] += fault.msg == self.PLANNED != request.refusal
            request.refusal = fault.msg or type(fault).__name__

    def _vm_facts(self, vm, groups):
        config, guest = vm["config"], vm["guest"]
        disks = [d for d in config.hardware.device if isinstance(d, vim.vm.device.VirtualDisk)]
        routes = [r for stack in guest.ipStack or () for r in stack.ipRouteConfig.ipRoute]
        facts = {
            "id": vm.id,
            "power": "on" if vm._boot else "off",
            "cpus": config.hardware.numCPU,
            "memory": config.hardware.memoryMB,
            "cpu limit": config.cpuAllocation.limit,
            "disks": {str(n): disk.capacityInKB // 2**20 for n, disk in enumerate(disks)},
            "extra": {o.key: o.value for o in config.extraConfig if "cloudsync" not in o.key},
            "groups": [name for name, members in groups.items() if vm.id in members],
            "modules": self._vcenter.cluster.modules_of(vm),
            "tags": self._rest.tags.labels(vm.id),
            "seen": {
                "host": vm.host["name"],
                "address": any(nic.ipAddress for nic in guest.net or ()) or None,
                "route": any(route.prefixLength == 0 for route in routes) or None,
                "first boot in": vm._power_ons[0].groups if vm._power_ons else None,
            },
        }
        return flatten(facts, None)

    def machines(self):
        """A clone counts while it runs, though vCenter shows no VM yet."""
        clones = [
            Machine(task.id, request.logged.arguments["name"], None, is_up=False)
            for task in self._vcenter.tasks.unfinished
            if isinstance(request := self._requests_by_task.get(task.id), Request)
            and request.logged.operation == "CloneVM_Task"
        ]
        vms = [
            Machine(
                id=vm.id,
                name=vm["name"],
                zone=next(iter(self._vcenter.cluster.groups_of(vm)), None),
                is_up=bool(vm._boot) and any(nic.ipAddress for nic in vm["guest"].net or ()),
            )
            for vm in self._world.all(VirtualMachine)
        ]
        # A second clone to a name that is taken can only fail.
        taken = {vm.name for vm in vms}
        return vms + list({each.name: each for each in clones if each.name not in taken}.values())

    def has_version_check(self, facts, path):
        return not path.startswith(("groups.", "hosts."))

    def is_conditional(self, request):
        logged = request.logged
        return logged.operation == "ReconfigVM_Task" and logged.arguments["spec"].changeVersion

    def forgot(self, request, until):
        return self.world.upsets_between(request.acted, until, "failover") > 0

    def is_boot(self, request, paths):
        """The task that powers it on is not part of the boot."""
        return request.logged.operation == "PowerOnVM_Task" and "power" not in paths

    def discards_an_upload(self, request):
        kinds = vsphere_operations.discards_an_upload, vsphere_new_vms.discards_an_import
        return any(discards(self, request) for discards in kinds)

    def refuses_login(self, request):
        return request.refusal in ("NotAuthenticated", "UNAUTHENTICATED")

    def may_be_unknown(self, call, requests):
        once = ("CreateSnapshot_Task", "RevertToSnapshot_Task")
        risky = [
            r for r in requests if r.logged.operation in once or (call.once and r.logged.writes)
        ]
        # Tools keeps an exit code for five minutes (the API reference of StartProgramInGuest).
        asked = ("StartProgramInGuest", "ListProcessesInGuest")
        answered = [r.sent for r in requests if r.logged.operation in asked and not r.fault]
        was_out_of_reach = len(answered) > 1 and answered[-1] - answered[-2] > 300
        return was_out_of_reach or any(
            r.fault
            or r.logged.status == 503  # Its proxy's page, in a restart that began earlier.
            or self.world.upsets_between(r.sent, call.ended, "failover")
            or call.ended - r.sent > 600  # vCenter keeps a task for that long (the API reference).
            for r in risky
        )

    def expired_login(self):
        self.expire_sessions()

    def failover(self):
        self.world.faults["failover"] += 1
        self.restart(downtime=self.rng.choice([0, 8, 100]))

    def failed_operation(self):
        fault = vmodl.fault.SystemError(reason=self.PLANNED, msg=self.PLANNED)
        self.fail_next_task(self.rng.choice(_FALLIBLE), fault)

    def meddle(self):
        """Set a VM's extra configuration, or put a VM of its own into a group."""
        name, cluster = self.world.name("theirs"), self._vcenter.cluster
        ours = [vm for vm in self._world.all(VirtualMachine) if vm["name"].startswith("vm")]
        self.world.note(f"stranger: {name}")
        if ours and self.rng.random() < 0.7:
            vm = self.rng.choice(ours)
            option = vim.option.OptionValue(key=f"guestinfo.{name}", value="x")
            if not vm.busy_with:
                vm.reconfigure(vim.vm.ConfigSpec(extraConfig=[option]))
        else:
            theirs = vim.VirtualMachine(self.add_vm(name).id)
            group = next(g for g in cluster["configurationEx"].group if g.name == "zone-a")
            edit = vim.cluster.GroupSpec(
                operation="edit", info=replace(group, vm=[*group.vm, theirs])
            )
            cluster.reconfigure_cluster(vim.cluster.ConfigSpecEx(groupSpec=[edit]), True)


def _settings(entity):
    config = entity["config"]
    if isinstance(entity, Pool):
        return {"cpu": config.cpuAllocation.limit, "memory": config.memoryAllocation.limit}
    if isinstance(entity, PortGroup):
        return {"vlan": config.defaultPortConfig.vlan.vlanId, "ports": config.numPorts}
    return {}
