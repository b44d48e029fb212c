"""One address range, as a spec gives it and as oned has it."""

import ipaddress
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, Strict, model_validator

from cloudsync.adapter.specs import Count, FrozenMapping, Name
from cloudsync.opennebula.kinds.extra import ExtensiblePart, PartExtra
from cloudsync.opennebula.kinds.fields import count_in
from cloudsync.opennebula.kinds.networking.addresses import (
    BITS,
    Address,
    Ipv6,
    Mac,
    addresses_in,
    family,
    main_address,
    number_of,
    shifted,
)
from cloudsync.opennebula.wire.templates import INTERNAL, Vector

COMPUTED = (
    *("MAC_END", "IP_END", "IP6_END", "IP6_ULA", "IP6_ULA_END", "IP6_GLOBAL", "IP6_GLOBAL_END"),
    *("USED_LEASES", "LEASES", "ALLOCATED"),
)
_NAME = f"{INTERNAL}RANGE"
"""In a range that we made with no IPv4 `first`, what it is known by. A stored format."""
_PREFIXES = {"global_prefix": "GLOBAL_PREFIX", "ula_prefix": "ULA_PREFIX"}
_USUAL_PREFIX_LENGTH = 64


def _prefix(text: str) -> str:
    address, _, length = text.partition("/")
    if length not in ("", "64") or int(ipaddress.IPv6Address(address)) % 2**64:
        raise ValueError(f"{text!r} is not a prefix of 64 bits, such as 2001:db8::/64")
    return shifted(address)


_Prefix = Annotated[Name, AfterValidator(_prefix)]


class AddressRange(ExtensiblePart):
    """`size` addresses from `first`, which is also what tells one range from another.

    With no `first` oned chooses the MACs, and the range is known by its prefix, if it has one.

    The fields decide oned's type of range:

    - An IPv4 `first` gives `IP4`. With a prefix it gives `IP4_6`, and with `first_ipv6` it gives
      `IP4_6_STATIC`.
    - An IPv6 `first` gives `IP6_STATIC`.
    - `global_prefix` or `ula_prefix` alone gives `IP6`, whose addresses follow from the MACs.
    - A MAC as `first`, or none of these fields, gives `ETHER`.

    A prefix cannot change while its range has leases. A range is removed only once no VM has an
    address in it.
    """

    _known_by = "first"
    _oneds = (*COMPUTED, "AR_ID", "NEXT_INDEX", "PARENT_NETWORK_AR_ID")
    _keys_of_fields = FrozenMapping(
        {"IP": "first", "IP6": "first_ipv6", "MAC": "first_mac", "SIZE": "size"}
        | {"PREFIX_LENGTH": "prefix_length", **{key: name for name, key in _PREFIXES.items()}}
    )

    first: Address | None = None
    """Its first address: IPv4, IPv6, or for an Ethernet range a MAC."""
    size: Annotated[Count, Field(lt=2**64)]
    """How many addresses it has. It cannot shrink past one that is leased."""
    first_ipv6: Ipv6 | None = None
    """Beside an IPv4 `first`, so that each lease has both. It is immutable."""
    first_mac: Mac | None = None
    """Beside an IP address as `first`. oned chooses one by default. It is immutable."""
    prefix_length: Annotated[int, Strict(), Field(ge=1, le=128)] | None = None
    """That of its static IPv6 addresses. A new range's is 64 by default."""
    global_prefix: _Prefix | None = None
    """Such as `"2001:db8::/64"`. Each lease gets the address in it that its MAC gives by SLAAC."""
    ula_prefix: _Prefix | None = None
    """The same for unique local addresses. A range that has neither prefix cannot be given one."""
    extra: PartExtra = None
    """Its other keys, such as its own `GATEWAY`. `TYPE`, `SHARED` and `IPAM_MAD` are immutable."""

    @model_validator(mode="after")
    def _check_addresses(self) -> Self:
        kind, starts = self.first and family(self.first), self._starts()
        if self.first_ipv6 and kind != "IP":
            raise ValueError("first_ipv6= goes with an IPv4 address as first=")
        if self.first_mac and kind not in ("IP", "IP6"):
            raise ValueError("first_mac= goes with an IP address as first=")
        if self.prefix_length and "IP6" not in starts:
            raise ValueError("prefix_length= is for a range of static IPv6 addresses")
        if "IP6" in starts and (self.global_prefix or self.ula_prefix):
            raise ValueError("give either a static IPv6 address or prefixes, not both")
        for key, name in (("IP", "IPv4"), ("IP6", "IPv6")):
            if key in starts and number_of(starts[key]) + self.size > 2 ** BITS[key]:
                raise ValueError(f"the range runs past the last {name} address")
        return self

    def _starts(self) -> dict[str, str]:
        given = (self.first, self.first_ipv6, self.first_mac)
        return {family(each): each for each in given if each}

    def _name(self) -> str:
        return self.first or self.global_prefix or self.ula_prefix or "ethernet"

    def _type(self) -> str:
        starts, has_prefix = self._starts(), bool(self.global_prefix or self.ula_prefix)
        if "IP" in starts:
            implied = "IP4_6_STATIC" if "IP6" in starts else "IP4_6" if has_prefix else "IP4"
        else:
            implied = "IP6_STATIC" if "IP6" in starts else "IP6" if has_prefix else "ETHER"
        return self._extra_values().get("TYPE", implied).upper()

    def _settings(self) -> Vector:
        """Those of its fields that `update_ar` can change."""
        fields = {"size": "SIZE", "prefix_length": "PREFIX_LENGTH", **_PREFIXES}
        return {key: str(value) for name, key in fields.items() if (value := getattr(self, name))}

    def _vector(self) -> Vector:
        vector = {"TYPE": self._type(), **self._starts()}
        vector |= {"PREFIX_LENGTH": str(_USUAL_PREFIX_LENGTH)} if "IP6" in vector else {}
        vector |= {} if "IP" in vector else {_NAME: self._name()}
        return vector | self._settings() | self._extra_values()

    def _stands_for(self, stored: Vector) -> bool:
        if self.first:
            return self.first in (name_of(stored), main_address(addresses_in(stored)))
        given = {key: v for key, v in self._settings().items() if key in _PREFIXES.values()}
        has_them = all(settings_in(stored).get(key) == prefix for key, prefix in given.items())
        is_alike = stored.get("TYPE", "").upper() == self._type() and has_them
        return stored[_NAME] == self._name() if _NAME in stored else is_alike


def name_of(stored: Vector) -> str:
    return stored.get(_NAME) or main_address(addresses_in(stored))


def is_within_reach(stored: Vector, named: Iterable[str | None]) -> bool:
    """Of an `Exactly`. One with only IPv4 addresses spares the other types that others made."""
    return "IP" in stored or _NAME in stored or any(not x or family(x) != "IP" for x in named)


def settings_in(stored: Vector) -> Vector:
    """With its prefixes as a spec spells them."""
    given = (key for key in _PREFIXES.values() if stored.get(key))
    return stored | {key: shifted(stored[key], -(number_of(stored[key]) % 2**64)) for key in given}


def offset_in(stored: Vector, address: str) -> int | None:
    if not (start := stored.get(family(address))):
        return None
    offset = number_of(address) - number_of(start)
    return offset if 0 <= offset < int(stored["SIZE"]) else None


def lease_of(address: str, ranges: Sequence[Vector]) -> Vector:
    """All the addresses that go with this one. Empty if it is in none of the ranges."""
    for each in ranges:
        if (offset := offset_in(each, address)) is not None:
            return {key: shifted(start, offset) for key, start in addresses_in(each).items()}
    return {}


def as_given(stored: Vector) -> AddressRange:
    """Without what follows by default. Not validated: a read must not fail on an odd range."""
    starts, settings = addresses_in(stored), settings_in(stored)
    fields: dict[str, Any] = {"first": main_address(starts), "size": int(stored["SIZE"])}
    if "IP" in starts:
        is_derived = number_of(starts["MAC"]) % 2**32 in (0, number_of(starts["IP"]))
        fields |= {
            "first_ipv6": starts.get("IP6"),
            "first_mac": None if is_derived else starts["MAC"],
        }
    if "IP6" in starts:
        fields["prefix_length"] = count_in(stored.get("PREFIX_LENGTH", ""))
    fields |= {name: settings.get(key) or None for name, key in _PREFIXES.items()}
    implied = {"SHARED": "NO", "TYPE": AddressRange.model_construct(**fields)._type()}
    extra = {k: v for k, v in AddressRange._extra_in(stored).items() if v.upper() != implied.get(k)}
    fields["extra"] = FrozenMapping(extra) or None
    return AddressRange.model_construct(**{k: v for k, v in fields.items() if v is not None})
