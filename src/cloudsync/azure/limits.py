"""Azure's documented request limits, and the headers that say how much of them is left."""

import re
from collections.abc import Mapping

from cloudsync.core.budgets import Bucket, Budget, Receipt, Window

_VM = re.compile(r".*/providers/microsoft\.compute/virtualmachines(/[^/]+)?")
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
        self._network_reads = Window("Microsoft.Network's limit on reads", 10_000, 300)
        self._network_writes = Window("Microsoft.Network's limit on writes", 1000, 300)
        self._all_vms = {
            sort: Bucket(f"Microsoft.Compute's limit on {sort}", *figures, every=60)
            for sort, figures in _ALL_VMS.items()
        }
        self._each_vm: dict[tuple[str, str], Bucket] = {}
        self._sweep_at = 64

    def charge(self, method: str, path: str) -> "Charge":
        path = path.lower()
        sort = {"GET": "reads", "HEAD": "reads", "DELETE": "deletes"}.get(method, "writes")
        charge = Charge(sort, self._arm[sort])
        if "/providers/microsoft.network/" in path:
            charge.network = self._network_reads if sort == "reads" else self._network_writes
        elif _COMPUTE_OPERATION.search(path):
            charge.all_vms = self._all_vms["polls"]
        elif (vm := _VM.match(path)) and not vm[1]:
            charge.all_vms = self._all_vms["lists"]
        elif vm:
            if sort == "writes":
                stops = path.endswith("/deallocate")
                sort = "creates" if method == "PUT" else "deletes" if stops else "updates"
            charge.all_vms, charge.one_vm = self._all_vms[sort], self._of_vm(vm[0], sort)
        return charge

    def _of_vm(self, id: str, sort: str) -> Bucket:
        if len(self._each_vm) >= self._sweep_at:
            self._each_vm = {key: each for key, each in self._each_vm.items() if not each.idle}
            self._sweep_at = 2 * len(self._each_vm) + 64
        if (id, sort) not in self._each_vm:
            name = f"Microsoft.Compute's limit on {sort} of one VM"
            self._each_vm[id, sort] = Bucket(name, *_EACH_VM[sort], every=60)
        return self._each_vm[id, sort]


class Charge:
    """The limits that one request counts against."""

    def __init__(self, sort: str, arm: Bucket) -> None:
        self._sort = sort
        self._arm = arm
        self.network: Window | None = None
        self.all_vms: Bucket | None = None
        self.one_vm: Bucket | None = None
        self._receipts: dict[Bucket, Receipt] = {}

    @property
    def budgets(self) -> list[Budget]:
        """Narrowest first, so that a wait for one VM's limit holds up nobody else."""
        return [each for each in (self.one_vm, self.all_vms, self.network, self._arm) if each]

    def sent(self) -> None:
        self._receipts = {b: b.receipt() for b in self.budgets if isinstance(b, Bucket)}

    def learn(self, headers: Mapping[str, str]) -> None:
        for scope in ("subscription", "subscription-global", "tenant"):
            self._correct(self._arm, headers.get(f"x-ms-ratelimit-remaining-{scope}-{self._sort}"))
        for entry in headers.get("x-ms-ratelimit-remaining-resource", "").split(","):
            policy, _, remaining = entry.partition(";")
            if "Subscription" in policy:
                self._correct(self.all_vms, remaining)
            elif policy.endswith("Resource"):
                self._correct(self.one_vm, remaining)

    def _correct(self, bucket: Bucket | None, remaining: str | None) -> None:
        if bucket and (count := re.fullmatch(r"\s*([0-9]{1,9})\s*", remaining or "")):
            bucket.correct(int(count[1]), self._receipts[bucket])
