"""A bare XML-RPC caller that shares no code with the simulator or with cloudsync's client."""

import asyncio
import xmlrpc.client

SMALL = "CPU=1 MEMORY=64 "


class Refused(Exception):
    pass


class Caller:
    def __init__(self, simulator, http, user="oneadmin"):
        self.simulator = simulator
        self.http = http
        self.credential = f"{user}:{simulator.password}"

    def acting_as(self, user):
        return Caller(self.simulator, self.http, user)

    async def post(self, method, *params):
        body = xmlrpc.client.dumps(params, method).encode()
        async with self.http.post(self.simulator.url, data=body) as response:
            return await response.text()

    async def __call__(self, method, *params):
        """The value of `one.<method>`; a refusal is raised as "<code> <message>"."""
        reply = await self.post(f"one.{method}", self.credential, *params)
        ((worked, value, code, *_),), _ = xmlrpc.client.loads(reply)
        if not worked:
            raise Refused(f"{code} {value}")
        return value

    async def boot(self, template=""):
        vm_id = await self("vm.allocate", SMALL + template, False)
        await self.states(vm_id)
        return vm_id

    async def states(self, vm_id, seconds=60):
        """Every "STATE/LCM_STATE" that the VM shows within `seconds`."""
        seen = []
        for _ in range(seconds * 4):
            vm = self.simulator.vms()[vm_id]
            if (state := f"{vm['STATE']}/{vm['LCM_STATE']}") not in seen[-1:]:
                seen.append(state)
            await asyncio.sleep(0.25)
        return " ".join(seen)
