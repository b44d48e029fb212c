"""What a fleet of VMs costs: creating, waiting beside pyone, rotating a key, resizing, deleting.

    python -m benchmarks.opennebula_fleet [--vms 1000] [--real --host HOST]

It uses the simulator, in another process. With --real it makes that many VMs in the zone that
ONE_XMLRPC and ONE_AUTH name, as an administrator, and deletes them again. The host needs room for
0.01 CPU and 32 MB for each, or oned refuses the resize.
"""

import argparse
import asyncio
import logging
import os
import secrets
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from itertools import pairwise
from pathlib import Path

import pyone

from cloudsync import RetryPolicy, Runtime
from cloudsync.opennebula import AddressRange, Image, OpenNebula, VirtualMachine, VirtualNetwork
from cloudsync.testing import OpenNebulaSimulator

GAP, ROUNDS, BEAT = 0.5, 3, 0.05


class Requests(logging.Handler):
    def __init__(self):
        super().__init__()
        self.count = Counter()
        log = logging.getLogger("cloudsync.http")
        log.setLevel(logging.DEBUG)
        log.addHandler(self)

    def emit(self, record):
        self.count[record.getMessage().split(": ")[-2]] += 1


async def measure(name, requests, calls):
    stalls = [0.0]

    async def heartbeat():
        while True:
            due = time.perf_counter() + BEAT
            await asyncio.sleep(BEAT)
            stalls.append(time.perf_counter() - due)

    requests.count.clear()
    beating, wall, cpu = asyncio.create_task(heartbeat()), time.perf_counter(), time.process_time()
    results = await asyncio.gather(*calls)
    beating.cancel()
    print(
        f"{name:8} {time.perf_counter() - wall:6.1f} s, {time.process_time() - cpu:5.1f} s CPU, "
        f"{requests.count.total() / len(results):.2f} requests per VM, "
        f"longest stall of the loop {max(stalls):.2f} s\n         {dict(requests.count)}"
    )
    return results


async def our_rounds(vms, requests):
    """Seconds, CPU seconds and requests from each look at the whole fleet to the next."""
    marks, enough = [], asyncio.Event()

    def never(vm):
        if vm.id == vms[-1].id:
            marks.append((time.perf_counter(), time.process_time(), requests.count.total()))
            if len(marks) == ROUNDS + 3:
                enough.set()
        return vm.state == "POWEROFF"

    runtime = Runtime(retry=RetryPolicy(min_poll_interval=GAP, max_poll_interval=GAP))
    async with OpenNebula.from_env(runtime=runtime) as nebula:
        waits = [asyncio.create_task(nebula.wait(vm, never)) for vm in vms]
        await enough.wait()
        for each in waits:
            each.cancel()
    pairs = pairwise(marks[2:])  # By then every waiter has joined.
    return [(b[0] - a[0] - GAP, b[1] - a[1], b[2] - a[2]) for a, b in pairs]


def pyone_round(vms):
    login = Path(os.environ["ONE_AUTH"]).read_text().strip()

    def state(vm):
        try:
            return pyone.OneServer(os.environ["ONE_XMLRPC"], session=login).vm.info(vm.id).LCM_STATE
        except OSError:
            return None  # So many connections at once overflow the server's backlog.

    wall, cpu = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(len(vms)) as threads:
        answered = sum(each is not None for each in threads.map(state, vms))
    return time.perf_counter() - wall, time.process_time() - cpu, answered


async def compare_waiting(vms, requests):
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours += await our_rounds(vms, requests)
        theirs.append(await asyncio.to_thread(pyone_round, vms))
    for name, rounds in (("cloudsync", ours), ("pyone", theirs)):
        wall, cpu, count = (statistics.median(column) for column in zip(*rounds, strict=True))
        spread = f"{min(rounds)[0]:.2f} to {max(rounds)[0]:.2f}"
        print(f"a round, {name:9} {wall:.2f} s ({spread}), {cpu:.2f} s CPU, {count:.0f} replies")


@asynccontextmanager
async def simulator():
    pipe = asyncio.subprocess.PIPE
    server = await asyncio.create_subprocess_exec(
        sys.executable, __file__, "--serve", stdin=pipe, stdout=pipe
    )
    url, auth = (await server.stdout.readline()).decode().strip().split(" ", 1)
    os.environ.update(ONE_XMLRPC=url, ONE_AUTH=auth, no_proxy="127.0.0.1")
    try:
        yield
    finally:
        await server.communicate(b"\n")


async def serve():
    async with OpenNebulaSimulator(time_scale=0.01) as oned:
        print(oned.url, oned.env()["ONE_AUTH"], flush=True)
        await asyncio.to_thread(sys.stdin.readline)


async def run(count, host):
    name, requests = f"cloudsync-benchmark-{secrets.token_hex(3)}", Requests()
    image = Image(name=name, size_mb=1, datastore="default")
    network = VirtualNetwork(name=name, ranges=[AddressRange(first="198.18.0.1", size=count)])
    names = [f"{name}-{number}" for number in range(count)]
    whole = {"cpu": 0.01, "memory_mb": 32, "disks": [image], "nics": [network], "host": host}

    async with OpenNebula.from_env() as nebula:

        def each(verb, **fields):
            return [verb(VirtualMachine(name=name, **fields)) for name in names]

        try:
            await asyncio.gather(nebula.ensure(image), nebula.ensure(network))
            context = {"NETWORK": "YES", "SSH_PUBLIC_KEY": "ssh-ed25519 old"}
            vms = await measure("create", requests, each(nebula.ensure, **whole, context=context))
            await measure("rerun", requests, each(nebula.ensure, **whole, context=context))
            await compare_waiting(vms, requests)
            context = {"SSH_PUBLIC_KEY": "ssh-ed25519 new"}
            await measure("rotate", requests, each(nebula.ensure, context=context))
            await measure("resize", requests, each(nebula.ensure, memory_mb=16))
        finally:
            await measure("delete", requests, each(nebula.delete))
            await asyncio.gather(nebula.delete(image), nebula.delete(network))


async def main(arguments):
    if arguments.serve:
        await serve()
    elif arguments.real:
        await run(arguments.vms, arguments.host)
    else:
        async with simulator():
            await run(arguments.vms, arguments.host)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--vms", type=int, default=1000)
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--host", help="deploy there, in place of asking the scheduler")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    parsed = parser.parse_args()
    if parsed.real and not (parsed.host and {"ONE_XMLRPC", "ONE_AUTH"} <= os.environ.keys()):
        parser.error("--real needs --host, ONE_XMLRPC and ONE_AUTH")
    asyncio.run(main(parsed))
