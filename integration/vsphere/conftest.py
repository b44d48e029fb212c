"""VMware's own simulator, as a fresh process for each test. Mark such tests `real_time`.

On vcsim and on our simulator, the suites check:

- Create, diff, change, list and delete of each kind, a stack's marks, and a standalone host.
- A replacement with a data disk's contents, dropped entries, `was=`, claims, protection, a renamed
  or disconnected VM, and the destroy of an import.
- Placement before power, addresses, lost replies, HTTP 503, ended sessions, a watched VM's
  deletion, and customisation by events.
- Empty VMs, OVAs and library items; firmware, upgrades, controllers, ISO files, cables, limits,
  attributes, `extra=` and the choice of a datastore.
- The inventory, moves between hosts, pools and folders, maintenance, uploads and their
  cancellation, and `guestinfo`. On vcsim, a rollout's bounds are read from the server's events.

Only our simulator models:

- A crash at each write of a stack, a replacement, a move or the emptying of a host; a lost reply at
  each request of an import; a power-on that fails; and a hung guest's uptime.
- Collector versions, truncation, paging, a restart, long tasks, version checks, missing rights,
  HTTP 403, twice-escaped names, DRS, vApps, first-class disks, `customizationInfo`, Windows
  customisation and tag cardinality.
- A port group's rename, a snapshot's description, a template's disk as `thin`, vApp properties,
  TPMs, which VM has which policy, a library's ISOs and VM templates, a lease's timeout and a host's
  thumbprint.
- Moving disks, vCenter's check of a move, commands, `/api`, publishing and subscribing.

A POSIX guest's command line is checked in a real shell. That for Windows, and directories on vSAN,
were only read against the API reference. What becomes of a deleted VM's groups and rules is from
Broadcom's article 436954.

On vcsim 0.56.0, with the launcher ported to its Go API, the lifecycle, new-VM, operation,
second-day and import suites were run. Its second escaping of a folder's name makes `ensure` raise
`AlreadyExists`. With a disk from `qemu-img`, one of the two cases with a made-up disk passes, and
the other stops at the stored size, which lacks the disk's header.
"""

import pytest

from integration.conftest import missing
from integration.vsphere import launcher


@pytest.fixture(scope="session")
def vcsim_program():
    if not launcher.can_build():
        missing(launcher.NEEDS)
    return launcher.build()


@pytest.fixture
async def vcsim(vcsim_program, request):
    if not request.node.get_closest_marker("real_time"):
        pytest.fail("mark this test `real_time`: vcsim is another process", pytrace=False)
    async with launcher.launch(vcsim_program) as server:
        yield server
