"""The `cloudsync` command."""

import sys
from importlib.metadata import version

from cyclopts import App

app = App(
    name="cloudsync",
    help="Provision Azure, vSphere and OpenNebula from asyncio.",
    version=lambda: version("cloudsync-sdk"),
)


@app.command
def demo() -> None:
    """Run five classic provisioning failures against simulated clouds. Needs no account."""
    from cloudsync.cli.demo import run  # It loads all three clouds, which `--help` need not.

    sys.exit(0 if run() else 1)


def main() -> None:
    app()
