"""The addresses that rules and routes take, which include Azure's service tags."""

import ipaddress
import re

from cloudsync.adapter.specs import cidr
from cloudsync.azure.ids import ArmId


def is_tag(text: str) -> bool:
    """`*`, or a service tag such as `Storage.WestUS`. Which tags exist is Azure's to judge."""
    return re.fullmatch(r"\*|[A-Za-z][\w.]*", text) is not None


def is_group(text: str) -> bool:
    """Whether a rule's source or destination is an application security group's id."""
    return text.startswith("/")


def group_id(text: str) -> str:
    if not (id := ArmId.parse(text)).is_a("Microsoft.Network/applicationSecurityGroups"):
        raise ValueError(f"{id.label} is not an application security group")
    return str(id)


def address_or_tag(text: str) -> str:
    if is_tag(text):
        return text
    return cidr(text) if "/" in text else str(ipaddress.ip_address(text))
