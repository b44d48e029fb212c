"""The ServiceInstance, and the inventory that every simulator starts with."""

from typing import Any

from pyVmomi import vim, vmodl

from cloudsync.testing.vsphere import vm_config
from cloudsync.testing.vsphere.attributes import CustomFieldsManager
from cloudsync.testing.vsphere.cluster import Cluster
from cloudsync.testing.vsphere.creating import Factory
from cloudsync.testing.vsphere.customization import EventManager
from cloudsync.testing.vsphere.datastores import Datastore
from cloudsync.testing.vsphere.files import Browser, FileManager
from cloudsync.testing.vsphere.guest import Guests
from cloudsync.testing.vsphere.guest_operations import GuestOperations
from cloudsync.testing.vsphere.hosts import network_properties
from cloudsync.testing.vsphere.inventory import Entity, Folder, SearchIndex
from cloudsync.testing.vsphere.objects import Managed, World, now, replace, soap
from cloudsync.testing.vsphere.ovf import OvfManager
from cloudsync.testing.vsphere.relocation import ProvisioningChecker
from cloudsync.testing.vsphere.storage import StoragePod, StorageResourceManager
from cloudsync.testing.vsphere.switches import Switch
from cloudsync.testing.vsphere.tasks import TaskManager
from cloudsync.testing.vsphere.vm import VirtualMachine

_ZONES = {"zone-a": ["esx-a1", "esx-a2"], "zone-b": ["esx-b1", "esx-b2"]}


class VCenter(Managed):
    def __init__(self, world: World, username: str, *, api_version: str, standalone: bool) -> None:
        self._is_standalone = standalone
        self.guest_operations = GuestOperations(world)
        self.root = Folder(world, "Datacenters", [vim.Folder, vim.Datacenter])
        self.tasks = TaskManager(world, username)
        self.guests = Guests()
        world.factory = self.factory = Factory(world, self.guests)
        content = vim.ServiceInstanceContent(
            rootFolder=self.root.ref,
            searchIndex=SearchIndex(self.root).ref,
            eventManager=EventManager(world).ref,
            customFieldsManager=CustomFieldsManager(world).ref,
            vmProvisioningChecker=ProvisioningChecker(world).ref,
            fileManager=FileManager(world).ref,
            guestOperationsManager=self.guest_operations.ref,
            ovfManager=OvfManager(world).ref,
            storageResourceManager=StorageResourceManager(world).ref,
            taskManager=self.tasks.ref,
            propertyCollector=vmodl.query.PropertyCollector("propertyCollector"),
            viewManager=vim.view.ViewManager("ViewManager"),
            sessionManager=vim.SessionManager("SessionManager"),
            about=vim.AboutInfo(
                name="VMware vCenter Server",
                fullName="VMware vCenter Server (simulated by cloudsync)",
                vendor="VMware, Inc.",
                version=".".join([*api_version.split("."), "0"][:3]),
                build="0",
                osType="linux-x64",
                productLineId="vpx",
                apiType="VirtualCenter",
                apiVersion=api_version,
                instanceUuid=world.new_uuid(),
            ),
        )
        if standalone:  # As in govmomi's capture of an ESXi.
            about = replace(content.about, apiType="HostAgent", instanceUuid=None)
            lacking = dict.fromkeys(["customFieldsManager", "vmProvisioningChecker"])
            content = replace(content, about=about, **lacking)
        super().__init__(world, vim.ServiceInstance("ServiceInstance"), content=content)
        Browser(world)
        self._build_datacenter()

    @soap("RetrieveServiceContent")
    def retrieve_content(self) -> Any:
        return self["content"]

    @soap("CurrentTime")
    def current_time(self) -> Any:
        return now()

    def add_network(self, name: str) -> Entity:
        self._folders["network"].require_unused(name)
        ref = vim.Network(self.world.new_id("network-"))
        return Entity(self._folders["network"], ref, name, **network_properties(self.world, ref))

    def add_datastore(self, name: str) -> Entity:
        self._folders["datastore"].require_unused(name)
        ref = vim.Datastore(self.world.new_id("datastore-"))
        return Datastore(self._folders["datastore"], ref, name)

    def add_datastore_cluster(self, name: str, members: list[str]) -> None:
        folder = self._folders["datastore"]
        stores = [folder.child(each) or self.add_datastore(each) for each in members]
        folder.require_unused(name)
        pod = StoragePod(folder, name)
        for store in stores:
            store.move_under(pod)

    def add_vm(self, name: str, *, template: bool, spec: Any) -> VirtualMachine:
        folder = self._folders["vm"]
        folder.require_unused(name)
        config = vm_config.with_identity(self.world, self._ubuntu, name, template=template)
        config = vm_config.reconfigured(self.world, config, spec)
        return VirtualMachine(folder, config, self.cluster.hosts[0], self.guests)

    def _build_datacenter(self) -> None:
        new_id = self.world.new_id
        shared: dict[str, Any] = {
            "datastore": lambda: [
                each.ref
                for each in self._folders["datastore"].descendants()
                if isinstance(each, Datastore)
            ],
            "network": lambda: [
                ref
                for ref in self._folders["network"]["childEntity"]
                if isinstance(ref, vim.Network)
            ],
        }
        name = "ha-datacenter" if self._is_standalone else "dc"
        datacenter = Entity(self.root, vim.Datacenter(new_id("datacenter-")), name, **shared)
        self._folders: dict[str, Folder] = {}
        for name, kind in [
            ("vm", vim.VirtualMachine),
            ("host", vim.ComputeResource),
            ("datastore", vim.Datastore),
            ("network", vim.Network),
        ]:
            self._folders[name] = Folder(datacenter, name, [vim.Folder, kind])
            datacenter.assign(f"{name}Folder", self._folders[name].ref)
        store = self.add_datastore("datastore")
        network = self.add_network("VM Network")
        self._ubuntu = vm_config.ubuntu_config(store.ref, network.ref, network["name"])
        if self._is_standalone:
            self.cluster = Cluster(self._folders["host"], "esxi", ["esxi"], alone=True, **shared)
            return
        hosts = [host for zone in _ZONES.values() for host in zone]
        self.cluster = Cluster(self._folders["host"], "cluster", hosts, **shared)
        self.cluster.apply(_zones(self.cluster), modify=True)
        self.add_vm("ubuntu", template=True, spec=vim.vm.ConfigSpec())
        Switch(self._folders["network"], "switch")


def _zones(cluster: Cluster) -> Any:
    spec = vim.cluster.ConfigSpecEx()
    for zone, names in _ZONES.items():
        hosts = [cluster.children[name].ref for name in names]
        for group in (
            vim.cluster.HostGroup(name=f"{zone}-hosts", host=hosts),
            vim.cluster.VmGroup(name=zone),
        ):
            spec.groupSpec.append(vim.cluster.GroupSpec(operation="add", info=group))
        rule = vim.cluster.VmHostRuleInfo(
            name=f"{zone}-rule",
            enabled=True,
            mandatory=True,
            vmGroupName=zone,
            affineHostGroupName=f"{zone}-hosts",
        )
        spec.rulesSpec.append(vim.cluster.RuleSpec(operation="add", info=rule))
    return spec
