"""The record: what cloudsync asked for, kept in the cloud beside the mark. A stored format.

It reads `r1;<checksum>;<section>;...`, and a section's first letter says what it holds. Names are
kept as short digests, so that a thousand fit in a few tags.

It is written before or with the write that it describes, so a rerun repairs a crash. A secret is
hashed off the event loop, and once for each client.

A *token* is the first 6 characters of the URL-safe base64 SHA-256 of some words as a compact JSON
list, and the checksum is the token of the sections. Unknown letters are ignored. These are known:

- `c` (written by a create) or `v`: a field's token and a 10-character digest for each value, whose
  secret texts went through scrypt (n=16384, r=8, p=1) with the salt in `k`.
- `p`: the resource is protected.
- `s`: the stack's token.
- `n`: for a fleet's member, its index, its zone's token and its generation's, with dots between.
- `e`: the entries' tokens.
- `u`: for each value that Azure did not keep, `~` and 5 characters of the token of its path and of
  it with Azure's answer, through scrypt with the resource's id unless it is harmless.
- `g`: guests are recorded.
- `a<place>,<o if owned, p if protected>,<entries>,<names>`: guests that are alike.
- `b<place>,<flags>,<n>,<each name and its n entries>`: many guests that are not alike.

Among a guest's entries, `~` and 5 characters stand for a write-only value that has been written,
salted with its keeper's id, or are as in `u`.
"""

import base64
import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

_VERSION = "r1"
_TOKEN = 6
"""36 bits. Another's child is taken for one of 1,000 dropped ones once in 68 million times."""
_DIGEST = 10
_WRITTEN = "~"
_MANY = 8
_JSON = json.JSONEncoder(separators=(",", ":"), sort_keys=True)


@lru_cache(maxsize=1024)
def token_of(*words: str) -> str:
    """What stands for a name in a record."""
    return digest_of(list(words))[:_TOKEN]


def written_token(path: str, digest: str) -> str:
    """What stands for a guest's write-only value among its entries."""
    return _WRITTEN + token_of(path, digest)[1:]


def digest_of(data: object) -> str:
    """What stands for a value in a record. Secrets must have been through a slow hash before."""
    text = _JSON.encode(data)
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode()[:_DIGEST]


class Entry(NamedTuple):
    """One thing inside a resource that a spec can declare: a tag, an inline rule, a link."""

    field: str
    key: str = ""
    """One text for all spellings, and never a secret. A field with a single link needs none."""

    @property
    def token(self) -> str:
        return token_of(self.field, self.key)


class Holdings(NamedTuple):
    """A resource's entries, in its spec and in the cloud."""

    declared: Collection[Entry] = ()
    held: Collection[Entry] = ()
    notable: Mapping[Entry, str] = {}
    """Those of `held` that a plan lists if nobody declared them, each with what to call it."""
    are_contents: bool = False
    """Whether someone else's notable entry keeps a stack from deleting the resource."""
    within: str = ""
    """The one field of the spec that has them all, if they do not go by its fields' names."""


class Slot(NamedTuple):
    """Where a guest is found."""

    place: str
    """A collection that its cloud can list. Empty for a resource that a stack only found."""
    token: str


class Guest(NamedTuple):
    """A resource with no record of its own, which another resource's record speaks for."""

    owned: bool = False
    protected: bool = False
    entries: frozenset[str] = frozenset()

    @property
    def written(self) -> frozenset[str]:
        """Those of `entries` that stand for write-only values which have been written."""
        return frozenset(each for each in self.entries if each.startswith(_WRITTEN))


@dataclass(frozen=True, kw_only=True)
class Record:
    """In each field, `None` says that it was not recorded, which is not the same as empty."""

    values: Mapping[str, str] = field(default_factory=dict)
    """The digests of values that the cloud does not show again, by their fields' tokens."""
    from_create: bool = False
    """Whether a create wrote `values`, so that a field that is not among them was not given."""
    salt: str = ""
    protected: bool = False
    stack: str = ""
    """The token of the stack whose `entries` and `guests` these are."""
    note: str = ""
    """For a fleet's member, its slot. It has no `;`."""
    entries: frozenset[str] | None = None
    guests: Mapping[Slot, Guest] | None = None
    unkept: frozenset[str] = frozenset()
    """Tokens of values that the cloud took and then left out or rewrote, each with its answer."""

    @property
    def protects(self) -> bool:
        """Whether it, or a guest that it speaks for, must not be deleted."""
        return self.protected or any(each.protected for each in (self.guests or {}).values())

    def of_stack(self, stack: str) -> "Record":
        """Without what another stack declared."""
        token = token_of("stack", stack)
        if self.stack == token:
            return self
        return replace(self, stack=token, note="", entries=None, guests=None)

    def with_guests(self, changes: Mapping[Slot, Guest | None]) -> "Record":
        """`None` takes one out."""
        merged = {**(self.guests or {}), **changes}
        return replace(self, guests={slot: g for slot, g in merged.items() if g is not None})

    def within(self, room: int) -> "Record | None":
        """As much of it as fits in that many characters."""
        if self._length() <= room:
            return self
        without_guests = replace(self, guests=None, unkept=frozenset())
        least = replace(without_guests, entries=None)
        for each in (replace(self, unkept=frozenset()), without_guests, least):
            if each._length() <= room:
                return each
        return None

    def __str__(self) -> str:
        body = self._body()
        return f"{_VERSION};{_checksum(body)};{body}"

    def _length(self) -> int:
        """Of its text, without working out the checksum."""
        return len(f"{_VERSION};;{self._body()}") + _TOKEN

    def _body(self) -> str:
        values = "".join(sorted(token + digest for token, digest in self.values.items()))
        sections = [
            ("c" if self.from_create else "v") + values,
            self.salt and f"k{self.salt}",
            "p" * self.protected,
            self.stack and f"s{self.stack}",
            self.note and f"n{self.note}",
            "" if self.entries is None else f"e{_joined(self.entries)}",
            f"u{_joined(self.unkept)}" if self.unkept else "",
            *(() if self.guests is None else ("g", *_groups(self.guests))),
        ]
        return ";".join(filter(None, sections))


@lru_cache(maxsize=16)  # A call parses it after each read, and a fleet's are alike.
def parse_record(text: str | None) -> Record | None:
    """`None` if it is missing, cut short, edited, or of a later version."""
    version, _, rest = (text or "").partition(";")
    checksum, _, body = rest.partition(";")
    if version != _VERSION or checksum != _checksum(body):
        return None
    sections = [(each[:1], each[1:]) for each in body.split(";")]
    found, guests = dict(sections), dict[Slot, Guest]()
    for group in (each.split(",") for letter, each in sections if letter == "a"):
        if len(group) != 4:
            return None
        place, flags, entries, tokens = group
        guest = Guest("o" in flags, "p" in flags, frozenset(_split(entries)))
        guests |= {Slot(unquote(place), token): guest for token in _split(tokens)}
    for series in (each.split(",") for letter, each in sections if letter == "b"):
        if len(series) != 4 or not series[2].isdecimal():
            return None
        place, flags, count, members = series
        for token, *own in map(_split, _split(members, _TOKEN * (1 + int(count)))):
            guests[Slot(unquote(place), token)] = Guest("o" in flags, "p" in flags, frozenset(own))
    values = _split(found.get("c") or found.get("v", ""), _TOKEN + _DIGEST)
    return Record(
        values={each[:_TOKEN]: each[_TOKEN:] for each in values},
        from_create="c" in found,
        salt=found.get("k", ""),
        protected="p" in found,
        stack=found.get("s", ""),
        note=found.get("n", ""),
        entries=frozenset(_split(found["e"])) if "e" in found else None,
        guests=guests if "g" in found else None,
        unkept=frozenset(_split(found.get("u", ""))),
    )


def _groups(guests: Mapping[Slot, Guest]) -> list[str]:
    """Siblings mostly declare the same links, which are then written once.

    Where many have links of their own, what they have in common is written once instead.
    """
    alike = defaultdict[tuple[str, Guest], list[str]](list)
    for slot, guest in guests.items():
        alike[slot.place, guest].append(slot.token)
    sections, series = [], defaultdict[str, list[str]](list)
    for (place, guest), tokens in alike.items():
        head, entries = f"{quote(place)},{'o' * guest.owned}{'p' * guest.protected}", guest.entries
        if len(alike) > _MANY and len(tokens) == 1:
            series[f"{head},{len(entries)}"].append(tokens[0] + _joined(entries))
        else:
            sections.append(f"a{head},{_joined(entries)},{_joined(tokens)}")
    return sorted([*sections, *(f"b{head},{_joined(each)}" for head, each in series.items())])


def _checksum(body: str) -> str:
    """As `token_of`, whose cache is no place for a long text."""
    return digest_of([body])[:_TOKEN]


def _joined(tokens: Iterable[str]) -> str:
    return "".join(sorted(tokens))


def _split(text: str, length: int = _TOKEN) -> list[str]:
    return [text[start : start + length] for start in range(0, len(text), length)]
