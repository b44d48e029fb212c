"""Clone VMs and power them on: a cloudsync script beside Ansible, on one simulator, in real time.

    python -m benchmarks.ansible [--vms 20] [--runs 3] [--time-scale 0] [--venv .build/ansible]

They take turns, with the files in peers/. Each finds the same inventory, since the VMs are deleted
between turns. Ansible has pipelining, no facts, and a fork for each VM. CPU is a whole command's,
from its start to its exit, with all its child processes. The server counts the requests.

Its tasks end at once, as on VMware's simulator. With `--time-scale 1` they take as long as on a
vCenter, so both tools also pay for waiting, and a run takes nine minutes.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

from pyVmomi import vim

from cloudsync.testing import VSphereSimulator
from cloudsync.testing.vsphere.datastores import Datastore
from cloudsync.vsphere import VirtualMachine
from integration.confined import children_cpu, proxy_trap, run_program

ROOT, FILES = Path(__file__).parents[1], Path(__file__).parent / "peers"
VENV = ROOT / ".build/ansible"
NEEDS = (
    "Ansible needs: python -m venv {0} && "
    "{0}/bin/pip install ansible==12.3.0 pyvmomi requests vmware-vcenter"
)
OURS, MODULES = "cloudsync", ("vmware_guest", "deploy_folder_template")


def is_installed(venv=VENV):
    return (venv / "bin/ansible-playbook").exists()


class VCenter(VSphereSimulator):
    """With what Ansible expects of a real one, and cloudsync never reads."""

    def __init__(self, time_scale):
        super().__init__(time_scale=time_scale)
        root, objects = self._vcenter.root, self._world.objects
        objects["group-d1"] = objects.pop(root.id)
        root.id = root.ref._moId = "group-d1"
        for store in self._world.all(Datastore):
            store.properties["info"] = vim.Datastore.Info(name=store["name"])


def environment(vcenter, folder):
    return {
        **vcenter.env(),
        "HOME": folder,
        "PATH": "/usr/bin:/bin",
        "LANG": "C.UTF-8",
        "SSL_CERT_FILE": str(vcenter.ca_file),
        "VMWARE_HOST": "127.0.0.1",
        "VMWARE_PORT": str(urlsplit(vcenter.url).port),
        "VMWARE_USER": vcenter.username,
        "VMWARE_PASSWORD": vcenter.password,
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_NO_TARGET_SYSLOG": "true",
    }


def description(vm):
    hardware = vm.cpus, vm.memory_mb, [size for _, size in vm.disks], vm.linked, vm.networks
    return vm.power, vm.folder, vm.pool, *hardware


class Contest:
    def __init__(self, vcenter, venv, folder, env):
        self._vcenter, self._venv, self._folder, self._env = vcenter, venv, folder, env

    async def versions(self):
        listed = await self._run(self._venv / "bin/ansible-galaxy", "collection", "list")
        lines = [line for line in listed.splitlines() if line.split(" ")[0].endswith(".vmware")]
        core = await self._run(self._venv / "bin/ansible-playbook", "--version")
        return ", ".join(" ".join(line.split()) for line in [core.splitlines()[0], *lines])

    async def turn(self, who, names):
        """Its figures, and the VMs that the server then had."""
        self._vcenter.requests.clear()
        cpu, wall = children_cpu(), time.perf_counter()
        if who == OURS:
            await self._run(sys.executable, FILES / "clones.py", *names, PYTHONPATH=ROOT)
        else:
            hosts = f"--inventory={','.join(names)},", f"--forks={len(names)}"
            await self._run(self._venv / "bin/ansible-playbook", FILES / f"{who}.yml", *hosts)
        figures = {"cpu": children_cpu() - cpu, "wall": time.perf_counter() - wall}
        figures["requests"] = len(self._vcenter.requests)
        made = {vm.name: description(vm) for vm in self._vcenter.vms()}
        if {vm.name: vm.power for vm in self._vcenter.vms()} != dict.fromkeys(names, "on"):
            raise SystemExit(f"{who} did not leave {len(names)} running VMs: {made}")
        async with self._vcenter.client() as vsphere:
            vms = [VirtualMachine(name=name) for name in names]
            await asyncio.gather(*(vsphere.delete(vm, adopt=True) for vm in vms))
        return figures, made

    async def _run(self, *command, **env):
        return await run_program(*command, folder=self._folder, env=self._env | env)


async def compare(contest, vms, runs):
    print(await contest.versions(), flush=True)
    results = {who: [] for who in (OURS, *MODULES)}
    for _ in range(runs):
        made = {}
        for who, turns in results.items():
            figures, made[who] = await contest.turn(who, [f"vm-{n}" for n in range(vms)])
            turns.append(figures)
            if made[who] != made[OURS]:
                raise SystemExit(f"cloudsync and {who} made different VMs: {made}")

    def median(who, figure):
        return statistics.median(turn[figure] for turn in results[who])

    print(f"{vms} VMs, the same from each; medians of {runs} runs")
    print(f"{'':24}{'requests':>9}{'CPU s':>8}{'wall s':>8}{'x requests':>12}{'x CPU':>7}")
    for who in results:
        requests, cpu, wall = (median(who, figure) for figure in ("requests", "cpu", "wall"))
        print(
            f"{who:24}{requests:9,.0f}{cpu:8.2f}{wall:8.1f}"
            f"{requests / median(OURS, 'requests'):12.1f}{cpu / median(OURS, 'cpu'):7.1f}"
        )


async def main(arguments):
    venv = arguments.venv.absolute()
    if not is_installed(venv):
        raise SystemExit(NEEDS.format(venv))
    async with VCenter(arguments.time_scale) as vcenter, proxy_trap() as proxies:
        with tempfile.TemporaryDirectory() as folder:
            contest = Contest(vcenter, venv, folder, environment(vcenter, folder) | proxies)
            await compare(contest, arguments.vms, arguments.runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--vms", type=int, default=20)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--time-scale", type=float, default=0, help="of the server's tasks")
    parser.add_argument("--venv", type=Path, default=VENV, help="where Ansible is installed")
    asyncio.run(main(parser.parse_args()))
