"""The `cloudsync` command beside OpenTofu with azurerm, on one Azure simulator, in real time.

    python -m benchmarks.opentofu [--subnets 50] [--vms 8] [--only subnets|vms] [--alone]

They take turns, each in a group of its own, with the files in peers/ and their default settings.
A time is a whole command's, from its start to its exit; `tofu init` is not counted. Requests are
those to Resource Manager, so not logins. peers/timeline.py says what "at work" and "asked" mean.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from contextlib import asynccontextmanager
from functools import partial
from itertools import zip_longest
from pathlib import Path

from benchmarks.peers.timeline import TimedAzure, now
from integration.confined import children_cpu, proxy_trap, run_program
from integration.opentofu import tofu

FILES = Path(__file__).parent / "peers"
STEPS = {"subnets": ("apply", "plan"), "vms": ("apply", "destroy")}
OURS, PEER, PEER_INLINE = "cloudsync", "OpenTofu", "OpenTofu, inline"
COMPARED = {
    "addressPrefixes",
    "privateIPAllocationMethod",
    "vmSize",
    "imageReference",
    "storageAccountType",
    "adminUsername",
    "keyData",
    "provisioningState",
}


@asynccontextmanager
async def with_cloudsync(arm, folder, job, group, size):
    async with proxy_trap() as proxies:
        env = {"HOME": str(folder), "PYTHONPATH": str(FILES.parents[1]), **proxies, **arm.env()}
        env |= {"GROUP": group, "SIZE": str(size)}
        command = partial(run_program, sys.executable, "-m", "cloudsync", folder=folder, env=env)
        await command("apply", "--help")  # In a fresh checkout, Python first compiles the source.

        async def run(step):
            # A plan that finds a change fails, here and for OpenTofu.
            await command(step, FILES / f"{job}.py", *(() if step == "plan" else ["--yes"]))

        yield run


@asynccontextmanager
async def with_opentofu(arm, folder, job, group, size):
    (folder / "terraform.tfvars.json").write_text(json.dumps({"group": group, "size": size}))
    async with tofu.tofu_for(arm, folder, [FILES / "group.tf", FILES / f"{job}.tf"]) as program:
        print(f"  ({' '.join((await program.run('version')).split())})")
        yield lambda step: program.run(
            step, "-detailed-exitcode" if step == "plan" else "-auto-approve"
        )


def with_inline_subnets(arm, folder, job, group, size):
    return with_opentofu(arm, folder, f"{job}_inline", group, size)


TOOLS = {OURS: with_cloudsync, PEER: with_opentofu, PEER_INLINE: with_inline_subnets}


def facts(value, within):
    """The settings that the files give, and the links to other networks' parts, at any depth."""
    if isinstance(value, list):
        for each in value:
            yield from facts(each, within)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if key in COMPARED:
                yield key, json.dumps(inner, sort_keys=True)
            elif key == "addressPrefix":  # Azure takes either spelling.
                yield "addressPrefixes", json.dumps([inner])
            elif key == "id" and "/microsoft.network/" in inner.lower():
                yield key, inner.lower().removeprefix(within)
            else:
                yield from facts(inner, within)


def contents(arm, group):
    """What the server holds. An OS disk's name is made up, so it shows only as its VM's."""
    within = f"/subscriptions/{arm.subscription_id}/resourcegroups/{group}"
    ids = [id.lower() for id in arm.resources() if f"{id.lower()}/".startswith(f"{within}/")]
    return sorted(
        (
            "a disk" if "/disks/" in id else id.removeprefix(within),
            sorted(set(facts(arm.resource(id), within))),
        )
        for id in ids
    )


async def measure(arm, who, job, size):
    """How long each step took, and what the first made."""
    group, seconds, made = f"{job}-{list(TOOLS).index(who)}", {}, None
    with tempfile.TemporaryDirectory() as folder:
        async with TOOLS[who](arm, Path(folder), job, group, size) as run:
            for step in STEPS[job]:
                arm.requests.clear()
                began, cpu = now(), children_cpu()
                await run(step)
                spent = arm.spent_since(began)
                requests = sum(each.target.startswith("/subscriptions/") for each in arm.requests)
                line = f"  {who:18}{step:8}{spent.total:7.1f}"
                line += f"{children_cpu() - cpu:7.1f}{requests:10}"
                if spent.at_work:
                    line += f"{spent.at_work:11.1f}{spent.asked:9.1f}"
                    line += f"{spent.total / spent.at_work:11.2f}{spent.ratio:15.2f}"
                print(line, flush=True)
                seconds[step], made = spent.total, made or contents(arm, group)
    if "destroy" in seconds and (left := contents(arm, group)):
        raise SystemExit(f"{who} left {[id for id, _ in left]}")
    return seconds, made


async def compare(job, size, peers):
    columns = "      s  CPU s  requests  at work s  asked s  x at work  without asked"
    print(f"{size} {job}".ljust(28) + columns)
    async with TimedAzure() as arm:
        ours, made = await measure(arm, OURS, job, size)
        # A group and a network; then each subnet, or one subnet and each VM, NIC and disk.
        if len(made) != (wanted := 2 + size if job == "subnets" else 3 + 3 * size):
            raise SystemExit(f"cloudsync made {len(made)} resources, not {wanted}")
        for peer in peers:
            theirs, theirs_made = await measure(arm, peer, job, size)
            if theirs_made != made:
                odd = [pair for pair in zip_longest(made, theirs_made) if pair[0] != pair[1]]
                raise SystemExit(f"cloudsync and {peer} made different things: {odd}")
            times = (f"{theirs[step] / ours[step]:.1f} x as long to {step}" for step in ours)
            print(f"  {peer} made the same, and took {' and '.join(times)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--subnets", type=int, default=50)
    parser.add_argument("--vms", type=int, default=8)
    parser.add_argument("--only", choices=STEPS)
    parser.add_argument("--alone", action="store_true", help="only cloudsync")
    arguments = parser.parse_args()
    if not (arguments.alone or tofu.PROGRAM.exists()):
        raise SystemExit(f"This {tofu.NEEDS}")
    for job, peers in ("subnets", [PEER, PEER_INLINE]), ("vms", [PEER]):
        if arguments.only in (None, job):
            asyncio.run(compare(job, getattr(arguments, job), [] if arguments.alone else peers))


if __name__ == "__main__":
    main()
