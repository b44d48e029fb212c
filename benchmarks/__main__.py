"""Run every benchmark, one at a time, each in a process of its own.

    python -m benchmarks [--quick] [NAME ...]

It fails if a benchmark cannot finish. It does not judge the figures: docs/benchmarks.md has the
goals.
"""

import argparse
import subprocess
import sys

from benchmarks import ansible
from integration.opentofu import tofu
from integration.vsphere import launcher

QUICK = {
    "imports": "--runs 2",
    "azure_create": "--runs 1",
    "azure_jobs": "subnets landing",
    "opentofu": "--only subnets --subnets 3",
    "ansible": "--vms 2 --runs 1",
    "stacks": "--resources 20 --sizes 10 --runs 1 --shapes azure-vms",
    "in_flight": "--sizes 20 200",
    "long_life": "--operations 1000",
    "locks": "--runs 1",
    "default_locks": "--sizes 300 --pairs 1 --flat-out",
    "vsphere_fleet": "--vms 20 --runs 1",
    "vsphere_site": "--tags 20 --vms 320",
    "ova": "--gigabytes 0.1",
    "opennebula_fleet": "--vms 50",
    "fleets": "--rolled 5 --kept 60 --days 1",
}


def lacking():
    """The benchmarks that need a program which is not here, with how to get it."""
    needs = {
        "vsphere_fleet": (launcher.can_build(), launcher.NEEDS),
        "opentofu": (tofu.PROGRAM.exists(), f"This {tofu.NEEDS}"),
        "ansible": (ansible.is_installed(), ansible.NEEDS.format(ansible.VENV)),
    }
    return {name: hint for name, (is_here, hint) in needs.items() if not is_here}


def main():
    parser = argparse.ArgumentParser(prog="benchmarks", description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these: {', '.join(QUICK)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that they work")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in QUICK]:
        parser.error(f"no benchmark is called {unknown[0]}; there are {', '.join(QUICK)}")
    failed, skipped = [], {} if arguments.names else lacking()
    for name in arguments.names or QUICK:
        command = ["-m", f"benchmarks.{name}", *(QUICK[name].split() if arguments.quick else [])]
        print("\n== python", *command, flush=True)
        if name in skipped:
            print(f"Skipped: {skipped[name]}")
        elif subprocess.call([sys.executable, *command]):
            failed.append(name)
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
