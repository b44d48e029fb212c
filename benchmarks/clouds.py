"""A client for each cloud's simulator, and the resource that the benchmarks make there.

Every setting is given, so nothing comes from the environment. Each cloud is imported only when it
is asked for, or its SDK would count towards another's memory.
"""

import time
from contextlib import asynccontextmanager

from benchmarks import clock
from cloudsync import RetryPolicy, Runtime

GROUP, LOCATION = "benchmark", "westeurope"


class Token:
    """A credential that holds the token which the simulator issued."""

    def __init__(self, token):
        self._token = token

    async def get_token(self, *scopes, **options):
        from azure.core.credentials import AccessToken

        return AccessToken(self._token, int(time.time()) + 365 * 86400)


def _options():
    # A fast clock does not make the simulator answer sooner.
    retry = RetryPolicy(request_timeout=clock.real(90), first_contact_timeout=clock.real(10))
    return {"proxy": "", "runtime": Runtime(retry=retry)}


@asynccontextmanager
async def azure(login):
    from cloudsync.azure import Azure, PublicIP, ResourceGroup

    settings = {key: value for key, value in login.items() if key != "token"}
    async with Azure(**settings, credential=Token(login["token"]), **_options()) as client:
        await client.ensure(ResourceGroup(name=GROUP, location=LOCATION))
        yield client, lambda name: PublicIP(group=GROUP, name=name, location=LOCATION)


@asynccontextmanager
async def vsphere(login):
    from cloudsync.vsphere import VirtualMachine, VSphere

    async with VSphere(**login, **_options()) as client:
        yield client, lambda name: VirtualMachine(name=name, template="ubuntu", wait_for="power")


@asynccontextmanager
async def opennebula(login):
    from cloudsync.opennebula import OpenNebula, VirtualMachine

    async with OpenNebula(**login, **_options()) as client:
        yield client, lambda name: VirtualMachine(name=name, cpu=0.01, memory_mb=32, host="host0")


CLOUDS = {"azure": azure, "vsphere": vsphere, "opennebula": opennebula}
