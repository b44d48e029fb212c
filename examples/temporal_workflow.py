"""A Temporal workflow that provisions across three clouds. temporal_run.py runs it."""

import asyncio
from dataclasses import dataclass

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from cloudsync import CloudsyncError, azure, opennebula, vsphere
    from cloudsync.integrations.temporal import delete, ensure, secret


@dataclass
class Site:
    name: str
    template: str
    image: str
    network: str
    delete: bool = False


def chains(site: Site) -> dict[str, list]:
    """For each cloud, specs in the order in which they need each other."""
    group = azure.ResourceGroup(name=site.name, location="Central US")
    network = azure.VirtualNetwork(group=group, name="net", address_space=["10.0.0.0/16"])
    database = opennebula.VirtualMachine(
        name=f"{site.name}-db",
        vcpu=1,
        memory_mb=1024,
        disks=[site.image],
        nics=[site.network],
        context={"NETWORK": "YES", "DB_PASSWORD": secret("DB_PASSWORD")},
    )
    return {
        "Azure": [group, network, azure.Subnet(network=network, name="web", prefix="10.0.1.0/24")],
        "vSphere": [vsphere.VirtualMachine(name=f"{site.name}-web", template=site.template)],
        "OpenNebula": [database],
    }


# A spec that is invalid then fails the workflow, where Temporal would try it again for ever.
@workflow.defn(failure_exception_types=[CloudsyncError])
class Provision:
    @workflow.run
    async def run(self, site: Site) -> list[str]:
        act = self.tear_down if site.delete else self.build
        return await asyncio.gather(*(act(*each) for each in chains(site).items()))

    async def build(self, cloud: str, specs: list) -> str:
        for spec in specs:
            result = await ensure(spec, timeout="30m")
        return f"{cloud}: {result.name} {getattr(result, 'address', None) or result.prefix}"

    async def tear_down(self, cloud: str, specs: list) -> str:
        deleted = [await delete(spec, timeout="30m") for spec in reversed(specs)]
        return f"{cloud}: deleted {sum(deleted)}"
