"""One environment on three clouds: a vSphere VM, an Azure rule that admits it, and a worker.

    python examples/three_clouds.py {plan,apply,destroy} TEMPLATE IMAGE NETWORK

Needs each cloud's login, as for the other examples. Stop it at any moment, and run it again.
"""

import argparse
import asyncio

from cloudsync import CloudsyncError, From, Stack, azure, opennebula, vsphere
from cloudsync.integrations.progress import show_progress


async def main(arguments: argparse.Namespace) -> None:
    web = vsphere.VirtualMachine(
        name="web", template=arguments.template, folder=vsphere.Folder(name="cloudsync-shop")
    )
    group = azure.ResourceGroup(name="cloudsync-shop", location=arguments.location)
    admit_web = azure.SecurityRule(
        security_group=azure.NetworkSecurityGroup(group=group, name="database"),
        name="web",
        priority=100,
        direction="inbound",
        access="allow",
        protocol="tcp",
        destination_ports=5432,
    )
    worker = opennebula.VirtualMachine(
        name="cloudsync-shop-worker",
        vcpu=1,
        memory_mb=1024,
        disks=[arguments.image],
        nics=[arguments.network],
        context={"NETWORK": "YES"},
    )

    async with (
        azure.Azure.from_env() as on_azure,
        vsphere.VSphere.from_env() as on_vsphere,
        opennebula.OpenNebula.from_env() as on_opennebula,
    ):
        stack = Stack("cloudsync-shop")
        stack.add(on_vsphere, web, create_timeout="30m")
        stack.add(on_azure, admit_web, values={"source": From(web, lambda vm: vm.address)})
        where_web_is = From(web, lambda vm: {"WEB_ADDRESS": vm.address})
        stack.add(on_opennebula, worker, values={"context": where_web_is})

        if arguments.verb == "plan":
            print(await stack.plan())
            return
        async with show_progress():
            result = await (stack.apply() if arguments.verb == "apply" else stack.destroy())
        print(result)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("verb", choices=["plan", "apply", "destroy"])
    parser.add_argument("template", help="vSphere's")
    parser.add_argument("image", help="OpenNebula's")
    parser.add_argument("network", help="OpenNebula's")
    parser.add_argument("--location", default="Central US")
    try:
        asyncio.run(main(parser.parse_args()))
    except CloudsyncError as error:
        raise SystemExit(error) from None
