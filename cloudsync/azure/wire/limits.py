"""Azure's documented request limits, and the headers that say how much of them is left.

From Microsoft's pages `request-limits-and-throttling.md` and `compute-throttling-limits.md`.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cloudsync.adapter.wire import Bucket, Budget, Receipt, Window

_VM = re.compile(r".*/providers/microsoft\.compute/virtualmachines(/[^/]+)?")
_COUNT = re.compile(r"\s*([0-9]{1,9})\s*")
_SORTS = {"GET": "reads", "HEAD": "reads", "DELETE": "deletes"}
_ARM_HEADERS = {
    sort: [
        f"x-ms-ratelimit-remaining-{scope}-{sort}"
        for scope in ("subscription", "subscription-global", "tenant")
    ]
    for sort in ("reads", "writes", "deletes")
}
_COMPUTE_OPERATION = re.compile(r"/providers/microsoft\.compute/locations/[^/]+/operations/")
# A bucket's size, and what it gains each minute.
_EACH_VM = {"creates": (12, 4), "updates": (12, 4), "deletes": (12, 4), "reads": (36, 12)}
_ALL_VMS = {
    "creates": (1500, 500),
    "updates": (1500, 500),
    "deletes": (1500, 500),
    "reads": (24_000, 8000),
    "lists": (900, 300),
    "polls": (15_000, 5000),
}


class Limits:
    """Limits are per region, but the region of a request is Azure's to choose. So we count once."""

    def __init__(self) -> None:
        self._arm = {
            "reads": Bucket("Azure's limit on reads", 250, 25),
            "writes": Bucket("Azure's limit on writes", 200, 10),
            "deletes": Bucket("Azure's limit on deletes", 200, 10),
        }
        reads = Window("Microsoft.Network's limit on reads", 10_000, 300)
        writes = Window("Microsoft.Network's limit on writes", 1000, 300)
        self._network = {
            sort: Charge(sort, (reads if sort == "reads" else writes, arm), arm)
            for sort, arm in self._arm.items()
        }
        self._all_vms = {
            sort: Bucket(f"Microsoft.Compute's limit on {sort}", *figures, every=60)
            for sort, figures in _ALL_VMS.items()
        }
        self._each_vm: dict[tuple[str, str], Bucket] = {}
        self._sweep_at = 64

    def charge(self, method: str, path: str) -> "Charge":
        path, sort = path.lower(), _SORTS.get(method, "writes")
        if "/providers/microsoft.network/" in path:
            return self._network[sort]
        all_vms = one_vm = None
        if _COMPUTE_OPERATION.search(path):
            all_vms = self._all_vms["polls"]
        elif (vm := _VM.match(path)) and not vm[1]:
            all_vms = self._all_vms["lists"]
        elif vm:
            policy = sort
            if sort == "writes":
                stops = path.endswith("/deallocate")
                policy = "creates" if method == "PUT" else "deletes" if stops else "updates"
            all_vms, one_vm = self._all_vms[policy], self._of_vm(vm[0], policy)
        arm = self._arm[sort]
        return Charge(sort, tuple(filter(None, [one_vm, all_vms, arm])), arm, all_vms, one_vm)

    def _of_vm(self, id: str, sort: str) -> Bucket:
        if len(self._each_vm) >= self._sweep_at:
            self._each_vm = {key: each for key, each in self._each_vm.items() if not each.idle}
            self._sweep_at = 2 * len(self._each_vm) + 64
        if (id, sort) not in self._each_vm:
            name = f"Microsoft.Compute's limit on {sort} of one VM"
            self._each_vm[id, sort] = Bucket(name, *_EACH_VM[sort], every=60)
        return self._each_vm[id, sort]


class Charge(NamedTuple):
    """The limits that a request counts against."""

    sort: str
    budgets: tuple[Budget, ...]
    """Narrowest first, so that a wait for one VM's limit holds up nobody else."""
    arm: Bucket
    all_vms: Bucket | None = None
    one_vm: Bucket | None = None

    def receipts(self) -> dict[Bucket, Receipt]:
        return {each: each.receipt() for each in (self.arm, self.all_vms, self.one_vm) if each}

    def learn(self, headers: Mapping[str, str], receipts: Mapping[Bucket, Receipt]) -> None:
        """Take in a reply's counts, given the `receipts` from when its request was sent."""
        of_arm = [headers.get(name) for name in _ARM_HEADERS[self.sort]]
        _correct(self.arm, of_arm, receipts)
        if not (self.all_vms and (listed := headers.get("x-ms-ratelimit-remaining-resource"))):
            return
        policies = [entry.partition(";")[::2] for entry in listed.split(",")]
        _correct(self.all_vms, [n for name, n in policies if "Subscription" in name], receipts)
        if self.one_vm:
            _correct(
                self.one_vm, [n for name, n in policies if name.endswith("Resource")], receipts
            )


def _correct(
    bucket: Bucket, counts: Iterable[str | None], receipts: Mapping[Bucket, Receipt]
) -> None:
    if valid := [int(found[1]) for each in counts if each and (found := _COUNT.fullmatch(each))]:
        bucket.correct(min(valid), receipts[bucket])
