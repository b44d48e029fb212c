"""The `cloudsync` command. Each command imports its own code, which `--help` need not load."""

import asyncio
import gc
import math
import sys
from importlib.metadata import version
from typing import Literal

from cyclopts import App, CycloptsError

from cloudsync.foundation.durations import to_seconds
from cloudsync.foundation.errors import CloudsyncError, InvalidSetting

app = App(
    name="cloudsync",
    help="Provision Azure, vSphere and OpenNebula from asyncio.",
    version=lambda: version("cloudsync-sdk"),
)


@app.command
def demo() -> None:
    """Run five classic failures and a rollout against simulated clouds. Needs no account."""
    from cloudsync.cli.demo import run

    sys.exit(0 if run() else 1)


# Not named `check`: importing the module of that name would replace it here.
@app.command(name="check")
def _check(*only: Literal["azure", "vsphere", "opennebula", "locks"], timeout: str = "30s") -> None:
    """Try each configured cloud and the lock store, read-only, and say what to fix.

    Azure is tried if AZURE_SUBSCRIPTION_ID or part of a service principal is set, vSphere for
    VSPHERE_SERVER, VSPHERE_USER, VSPHERE_PASSWORD or GOVC_URL, and OpenNebula for ONE_XMLRPC,
    ONE_AUTH or ~/.one/one_auth. Each gets a login and one read. The lock store gets a shared lock
    on the key cloudsync-check, and its folder is made if it is missing.

    Args:
        only: Try just these, and fail if they are not set up.
        timeout: How long to give each, such as 10s or 2m.
    """
    from cloudsync.cli.check import run

    if not 0 < (seconds := to_seconds(timeout, "--timeout")) < math.inf:
        raise InvalidSetting("--timeout must be more than zero")
    sys.exit(0 if asyncio.run(run(only, seconds)) else 1)


@app.command(name="simulate")
def _simulate(*command: str, time_scale: float = 0.1) -> None:
    """Serve simulated clouds on loopback, and print the environment that points at them.

    That environment drops your other Azure, vSphere, govc and OpenNebula settings, and exempts
    loopback from your proxy. It sets CLOUDSYNC_LOCKS to a folder of its own, unless you have set
    it.

    Args:
        command: Run this in that environment, and end with it. Put -- before it.
        time_scale: Multiplies the time that the clouds' work takes. 1 is about the real time.
    """
    from cloudsync.cli.simulate import run

    if not 0 <= time_scale < math.inf:
        raise InvalidSetting(f"--time-scale must be a number from 0 up, got {time_scale}")
    sys.exit(asyncio.run(run(command, time_scale)))


for _verb, _help in {
    "plan": "Show what apply would change. Exits 0 if nothing, 2 if something, and 1 on an error.",
    "apply": "Show a plan, ask, and make the changes that it shows.",
    "destroy": "Show what would go and what would stay, ask, and delete what the stack created.",
}.items():
    app.command(f"cloudsync.cli.stacks:{_verb}", name=_verb, help=_help)
app.command(
    "cloudsync.cli.locks:locks",
    name="locks",
    help="List who holds locks in a store, and what each is waiting for.",
)
_import = App(name="import", help="Print what is in a cloud as the Python for a stack.")
for _cloud, _help in {
    "azure": "Import a resource group.",
    "vsphere": "Import a folder, with the folders and VMs in it.",
    "opennebula": "Import a user's objects, or those with a label. By default, your own.",
}.items():
    _import.command(f"cloudsync.cli.importing:from_{_cloud}", name=_cloud, help=_help)
app.command(_import)


def main() -> None:
    gc.set_threshold(50_000)  # The process is ours, and little of what it loads is garbage.
    try:
        app(exit_on_error=False)
    except CycloptsError:  # It has been printed. The usual 2 would read as a plan's drift.
        sys.exit(1)
    except CloudsyncError as error:
        sys.exit(str(error))
