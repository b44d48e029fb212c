"""Clone, group and power on a fleet on VMware's simulator: cloudsync beside stock pyvmomi.

    python -m benchmarks.vsphere_fleet [--vms 200] [--runs 5] [--unguarded]

Each run has a fresh simulator and a fresh client process, and the contestants take turns. CPU is
the client process's, on all its threads, from before the login until after the logout. The stall is
the most by which a heartbeat of 50 ms in the same event loop came late.
"""

import argparse
import asyncio
import json
import ssl
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from urllib.parse import urlsplit

from integration.vsphere import launcher

GROUP = "zone-a"


def with_cloudsync(login, names):
    from cloudsync.vsphere import VirtualMachine, VSphere

    async def heartbeat(stalls):
        while True:
            due = time.perf_counter() + 0.05
            await asyncio.sleep(0.05)
            stalls.append(time.perf_counter() - due)

    async def fleet():
        stalls = [0]
        beating = asyncio.create_task(heartbeat(stalls))
        async with VSphere(**login, proxy="") as vsphere:
            specs = (
                VirtualMachine(name=name, template="ubuntu", vm_group=GROUP, wait_for="power")
                for name in names
            )
            await asyncio.gather(*map(vsphere.ensure, specs))
        beating.cancel()
        return {"stall": max(stalls), "threads": threading.active_count()}

    return lambda: asyncio.run(fleet())


def with_pyvmomi(login, names, guarded=True, grouped=True):
    """A thread for each VM and `WaitForTask`. All that can be is looked up only once."""
    from pyVim.connect import Disconnect, SmartConnect
    from pyVim.task import WaitForTask
    from pyVmomi import vim

    def fleet():
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        service = SmartConnect(
            host="127.0.0.1",
            port=urlsplit(login["url"]).port,
            user=login["username"],
            pwd=login["password"],
            sslContext=context,
        )
        content = service.RetrieveContent()
        paths = "/dc/vm/ubuntu", "/dc/vm", "/dc/host/cluster"
        template, folder, cluster = map(content.searchIndex.FindByInventoryPath, paths)
        clone = vim.vm.CloneSpec(location=vim.vm.RelocateSpec(pool=cluster.resourcePool))
        lock = threading.Lock() if guarded else nullcontext()

        def join(vm, collector):
            with lock:
                group = next(g for g in cluster.configurationEx.group if g.name == GROUP)
                group.vm.append(vm)
                edit = vim.cluster.GroupSpec(operation="edit", info=group)
                task = cluster.ReconfigureEx(vim.cluster.ConfigSpecEx(groupSpec=[edit]), True)
                WaitForTask(task, si=service, pc=collector)

        def provision(name):
            # Threads that wait on one collector take each other's updates.
            collector = content.propertyCollector.CreatePropertyCollector()
            WaitForTask(task := template.Clone(folder, name, clone), si=service, pc=collector)
            vm = task.info.result
            if grouped:
                join(vm, collector)
            WaitForTask(vm.PowerOn(), si=service, pc=collector)

        with ThreadPoolExecutor(len(names)) as threads:
            list(threads.map(provision, names))
        Disconnect(service)

    return fleet


CONTESTANTS = {
    "cloudsync": with_cloudsync,
    "pyvmomi": with_pyvmomi,
    "pyvmomi, no group": partial(with_pyvmomi, grouped=False),
    "pyvmomi, no lock": partial(with_pyvmomi, guarded=False),
}


def compete(order):
    fleet = CONTESTANTS[order["who"]](order["login"], [f"vm-{n}" for n in range(order["vms"])])
    cpu, wall = time.process_time(), time.perf_counter()
    figures = fleet() or {}
    figures |= {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
    print(json.dumps(figures))


async def measure(program, who, vms):
    from cloudsync.vsphere import VmGroup

    async with launcher.launch(program, stderr=subprocess.DEVNULL) as vcsim:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", __spec__.name, "--compete"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        order = {"who": who, "login": vcsim.login, "vms": vms}
        output, _ = await process.communicate(json.dumps(order).encode())
        if process.returncode:
            raise SystemExit(f"{who} failed")
        requests = (await vcsim.requests()).total()
        async with vcsim.client() as vsphere:
            members = (await vsphere.get(VmGroup(name=GROUP))).members
    return json.loads(output) | {"requests": requests / vms, "grouped": len(members)}


async def main(arguments):
    if not launcher.can_build():
        raise SystemExit(launcher.NEEDS)
    program = launcher.build()
    runs = {who: [] for who in list(CONTESTANTS)[: 3 + arguments.unguarded]}
    for _ in range(arguments.runs):
        for who, results in runs.items():
            results.append(await measure(program, who, arguments.vms))

    def median(who, figure):
        return statistics.median(run[figure] for run in runs[who])

    print(f"{arguments.vms} VMs, medians of {arguments.runs} runs")
    print(f"{'':18}{'requests/VM':>12}{'CPU s':>8}{'wall s':>8}{'fewest in group':>17}")
    for who, results in runs.items():
        print(
            f"{who:18}{median(who, 'requests'):12.1f}{median(who, 'cpu'):8.2f}"
            f"{median(who, 'wall'):8.1f}{min(run['grouped'] for run in results):17}"
        )
    for who in list(runs)[1:3]:
        pairs = zip(runs["cloudsync"], runs[who], strict=True)
        shares = sorted(ours["cpu"] / theirs["cpu"] for ours, theirs in pairs)
        print(
            f"cloudsync takes {statistics.median(shares):.0%} of the CPU of {who} "
            f"({shares[0]:.0%} to {shares[-1]:.0%})"
        )
    stall, threads = (median("cloudsync", figure) for figure in ("stall", "threads"))
    print(f"It runs on {threads:.0f} thread, and its longest stall is {1000 * stall:.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--vms", type=int, default=200)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--unguarded", action="store_true", help="also pyvmomi with no lock")
    parser.add_argument("--compete", action="store_true", help=argparse.SUPPRESS)
    if (parsed := parser.parse_args()).compete:
        compete(json.load(sys.stdin))
    else:
        asyncio.run(main(parsed))
