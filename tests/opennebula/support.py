import xmlrpc.client

import aiohttp

from cloudsync.opennebula import VirtualMachine

WEB = VirtualMachine(
    name="web",
    vcpu=1,
    memory_mb=512,
    disks=["ubuntu"],
    nics=["public"],
    os={"arch": "x86_64"},
    graphics={"type": "vnc"},
    context={"NETWORK": "YES", "ROLE": "web"},
)


def web(**fields):
    return WEB.model_copy(update=fields)


def live(oned):
    return [(vm["STATE"], vm["LCM_STATE"]) for vm in oned.vms() if vm["STATE"] != "6"]


RUNNING = [("3", "3")]


async def call(oned, method, *params):
    """What another tool would send."""
    body = xmlrpc.client.dumps((f"{oned.username}:{oned.password}", *params), method)
    async with aiohttp.ClientSession() as http, http.post(oned.url, data=body) as response:
        succeeded, value, *_ = xmlrpc.client.loads(await response.read())[0][0]
    assert succeeded, value
    return value
