"""The kinds of object in oned's API, and the calls that read each."""

from dataclasses import dataclass

MINE, VISIBLE = -3, -2
READ_LAG = 60
"""For how long we believe an acknowledged write over a follower that does not show it."""
OPEN_GROUP = 0
"""oned's built-in security group, which admits everything."""


@dataclass(frozen=True)
class Kind:
    label: str
    prefix: str
    owned: bool = True

    @property
    def attributes_at(self) -> str:
        """Where its document has the part that `update` writes."""
        return "USER_TEMPLATE" if self is VM else "TEMPLATE"

    def method(self, verb: str) -> str:
        return f"one.{self.prefix}.{verb}"

    def listing(self, whose: int, first: int = -1, last: int = -1) -> tuple[str, *tuple[int, ...]]:
        """The call that lists its pool. For VMs it leaves out those that are DONE."""
        params = (whose, first, last, *([-1] if self is VM else [])) if self.owned else ()
        return f"one.{self.prefix}pool.info", *params


VM = Kind("VM", "vm")
IMAGE = Kind("image", "image")
NETWORK = Kind("network", "vn")
TEMPLATE = Kind("template", "template")
SECURITY_GROUP = Kind("security group", "secgroup")
VM_GROUP = Kind("VM group", "vmgroup")
MANAGED = (VM, IMAGE, NETWORK, TEMPLATE, SECURITY_GROUP, VM_GROUP)

HOST = Kind("host", "host", owned=False)
USER = Kind("user", "user", owned=False)
ROUTER = Kind("router", "vrouter")
DATASTORE = Kind("datastore", "datastore", owned=False)
GROUP = Kind("group", "group", owned=False)
