import asyncio
import ssl

import pytest
from pyVim.connect import Disconnect, SmartConnect
from pyVim.task import WaitForTask
from pyVmomi import vim

from cloudsync.testing.vsphere import VSphereSimulator


@pytest.mark.real_time
async def test_stock_pyvmomi_takes_a_vm_through_its_life():
    def script(simulator):
        env = simulator.env()
        host, port = env["VSPHERE_SERVER"].split(":")
        service = SmartConnect(
            host=host,
            port=int(port),
            user=env["VSPHERE_USER"],
            pwd=env["VSPHERE_PASSWORD"],
            sslContext=ssl.create_default_context(cafile=env["GOVC_TLS_CA_CERTS"]),
        )
        datacenter = service.content.rootFolder.childEntity[0]
        (template,), (cluster,) = datacenter.vmFolder.childEntity, datacenter.hostFolder.childEntity
        spec = vim.vm.CloneSpec(location=vim.vm.RelocateSpec(pool=cluster.resourcePool))
        task = template.Clone(datacenter.vmFolder, "web", spec)
        WaitForTask(task)
        vm = task.info.result
        group = vim.cluster.VmGroup(name="zone-b", vm=[vm])
        edit = vim.cluster.GroupSpec(operation="edit", info=group)
        WaitForTask(cluster.ReconfigureEx(vim.cluster.ConfigSpecEx(groupSpec=[edit]), True))
        WaitForTask(vm.PowerOn())
        assert vm.runtime.host.name in ("esx-b1", "esx-b2")
        assert vm.summary.runtime.powerState == "poweredOn"
        assert [network.name for network in vm.network] == ["VM Network"]
        with pytest.raises(vim.fault.InvalidPowerState):
            WaitForTask(vm.Destroy())
        WaitForTask(vm.PowerOff())
        WaitForTask(vm.Destroy())
        Disconnect(service)

    async with VSphereSimulator(time_scale=0.001) as simulator:
        await asyncio.to_thread(script, simulator)
        assert simulator.vms() == simulator.vm_group("zone-b") == []
        assert simulator.open_sessions == 0
        assert [request.operation for request in simulator.writes] == [
            "CloneVM_Task",
            "ReconfigureComputeResource_Task",
            "PowerOnVM_Task",
            "Destroy_Task",
            "PowerOffVM_Task",
            "Destroy_Task",
        ]
