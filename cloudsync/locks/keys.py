"""Lock keys, their one global order, and the names under which stores know them."""

import hashlib
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple


class Rank(IntEnum):
    """Keys are taken by rank, then by name, so `ensure` works inside a caller's own `hold`."""

    CALLER = 0
    STACK = 5
    # Held while a host is emptied, around the calls that move its VMs.
    HOST = 8
    RESOURCE = 10
    # What many resources edit briefly while they hold their own key, such as a cluster's groups.
    SHARED_PARENT = 20


_PREFIXES = {Rank.CALLER: "caller", Rank.STACK: "stack"}


class Key(NamedTuple):
    rank: Rank
    name: str

    @property
    def stored_name(self) -> str:
        """A stored format: releases exclude each other only while this stays as it is."""
        return f"{_PREFIXES.get(self.rank, 'cloud')}:{self.name}"

    @property
    def digest(self) -> int:
        """The first 60 bits of the stored name's SHA-256. Also a stored format."""
        return _digest(self)


@lru_cache(maxsize=256)  # Most calls share a key, such as their group's.
def _digest(key: Key) -> int:
    name = key.stored_name.encode("utf-8", "surrogatepass")
    return int.from_bytes(hashlib.sha256(name).digest()[:8], "big") >> 4


class Lock(NamedTuple):
    """One key that an operation needs, and what to call it in an explanation."""

    key: Key
    exclusive: bool
    label: str
    former_name: str = ""
    """The first release's name for the same thing, if it had another. Both keys are taken."""

    @property
    def is_former(self) -> bool:
        return self.key.name == self.former_name


def cloud_lock(
    name: str, label: str, *, exclusive: bool = True, rank: Rank = Rank.RESOURCE
) -> Lock:
    return Lock(Key(rank, name), True, label) if exclusive else _shared_lock(rank, name, label)


@lru_cache(maxsize=256)  # Thousands of waiting calls can share one key.
def _shared_lock(rank: Rank, name: str, label: str) -> Lock:
    return Lock(Key(rank, name), False, label)


def nameless_cloud_lock(
    cloud: str,
    address: str,
    path: str,
    label: str,
    *,
    exclusive: bool = True,
    rank: Rank = Rank.RESOURCE,
) -> Lock:
    """For a server that has no id. Any two addresses may be one server, so all share the key."""
    return Lock(Key(rank, f"{cloud}:*/{path}"), exclusive, label, f"{cloud}:{address}/{path}")


def with_former_keys(locks: Iterable[Lock]) -> list[Lock]:
    every = list(locks)
    return every + [
        Lock(Key(lock.key.rank, lock.former_name), lock.exclusive, lock.label, lock.former_name)
        for lock in every
        if lock.former_name
    ]
