"""What several kinds need: address ranges, back references and refusals to delete."""

from collections.abc import Callable
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_interface

from cloudsync.testing.azure.cloud import Cloud
from cloudsync.testing.azure.model import NETWORK, Resource
from cloudsync.testing.azure.wire import ArmError, Json, dig, invalid

Range = IPv4Network | IPv6Network


def ranges(resource: Resource, *paths: str) -> list[Range]:
    """The CIDR blocks at these paths of a resource's properties."""
    return [_range(text, resource) for path in paths for text in dig(resource.properties, path)]


def subnet_ranges(subnet: Resource) -> list[Range]:
    return ranges(subnet, "addressPrefix", "addressPrefixes")


def covered(block: Range, space: list[Range]) -> bool:
    return any(block.network_address in r and block.broadcast_address in r for r in space)


@lru_cache(maxsize=4096)  # Each write of a child checks its siblings' prefixes again.
def parse_range(text: str) -> tuple[Range | None, bool]:
    """The block in which a prefix lies, if any, and whether it is written as that block's start."""
    try:
        interface = ip_interface(text)
    except ValueError:
        return None, False
    return interface.network, interface.ip == interface.network.network_address


def _range(text: str, owner: Resource) -> Range:
    block, aligned = parse_range(text)
    if block is None or "/" not in text:
        message = f"Address prefix {text} of resource {owner.id} is not formatted correctly."
        raise invalid("InvalidAddressPrefixFormat", message)
    if not aligned:
        raise invalid(
            "InvalidCIDRNotation",
            f"The address prefix {text} in resource {owner.id} has an invalid CIDR notation. For "
            f"the given prefix length, the address prefix should be {block}.",
        )
    return block


def list_users(body: Json, cloud: Cloud, collection: str) -> None:
    """Add a back reference, such as a route table's `subnets`. Azure omits an empty one."""
    users = [user for user in cloud.users_of(body["id"]) if user.kind.collection == collection]
    if users:
        body["properties"][collection] = [{"id": user.id} for user in users]


def refuse_while_used(
    code: str, message: str, status: int = 400
) -> Callable[[Resource, Cloud], None]:
    """A `check_removal`. The message may name `{id}`, `{name}`, one `{user}` or all `{users}`."""

    def check(resource: Resource, cloud: Cloud) -> None:
        if users := [user.id for user in cloud.users_of(resource.id)]:
            text = message.format(
                id=resource.id, name=resource.name, user=users[0], users=", ".join(users)
            )
            raise ArmError(status, code, text, [] if resource.kind.provider == NETWORK else None)

    return check
