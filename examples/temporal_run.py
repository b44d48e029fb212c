"""Run a Temporal worker, and on it the workflow in temporal_workflow.py.

    python examples/temporal_run.py TEMPLATE IMAGE NETWORK [--temporal HOST:PORT] [--delete]

Needs a Temporal server, the three clouds' variables, and DB_PASSWORD. Kill it at any moment and
run it again: the same workflow goes on. To try it with no account:

    temporal server start-dev &
    DB_PASSWORD=example cloudsync simulate -- python examples/temporal_run.py ubuntu ubuntu public
"""

import argparse
import asyncio
import os

from temporal_workflow import Provision, Site
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.worker import Worker

from cloudsync import CloudsyncError
from cloudsync.azure import Azure
from cloudsync.integrations.temporal import activities
from cloudsync.opennebula import OpenNebula
from cloudsync.vsphere import VSphere

NAME = "cloudsync-example"


async def main(address: str, site: Site) -> None:
    temporal = await Client.connect(address)
    secrets = {"DB_PASSWORD": os.environ.get("DB_PASSWORD", "")}
    async with (
        Azure.from_env() as azure,
        VSphere.from_env() as vsphere,
        OpenNebula.from_env() as nebula,
        Worker(
            temporal,
            task_queue=NAME,
            workflows=[Provision],
            activities=activities(azure, vsphere, nebula, secrets=secrets),
        ),
    ):
        lines = await temporal.execute_workflow(
            Provision.run,
            site,
            id=f"{NAME}-{'delete' if site.delete else 'ensure'}",
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            task_queue=NAME,
        )
    print("\n".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("template", help="a vSphere template")
    parser.add_argument("image", help="an OpenNebula image")
    parser.add_argument("network", help="an OpenNebula network")
    parser.add_argument("--temporal", default="localhost:7233")
    parser.add_argument("--delete", action="store_true", help="delete it all")
    given = parser.parse_args()
    site = Site(NAME, given.template, given.image, given.network, given.delete)
    try:
        asyncio.run(main(given.temporal, site))
    except CloudsyncError as error:
        raise SystemExit(error) from None
    except WorkflowFailureError as error:
        raise SystemExit(error.cause.__cause__ or error.cause) from None
