"""Which of a user's texts are secret, and which are known to be harmless.

No list of names catches every secret. So a text in a free-form mapping is shown only if its key or
its form says that it is harmless. What is surely a secret is also kept out of results, and out of
Temporal's history.

Harmless are an Azure tag, a word such as `yes`, an address, a public key, an ARM id, and plain text
under a key that ends in a word such as `name`, `type`, `size` or `role`. Errors also keep what only
says which secret is meant, such as a `keyVaultUrl`.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from cloudsync.foundation.text import MASK

WITHHELD = "cloudsync-withheld"
"""What a result in Temporal's history has in place of a text that may be a secret."""

_SECRET_KEY = re.compile(
    r"""
    PASSW | PASSPHRASE | SECRET | TOKEN | CREDENTIAL | IGNITION | KUBECONFIG
    | (PRIVATE|API|ACCESS|SHARED)[_-]?KEY | (USER|VENDOR|CUSTOM)_?DATA
    | CONNECTION[_-]?STRING | PROTECTED_?SETTINGS | COMMAND_?TO_?EXECUTE
    | (?<![A-Z])(PASS|PWD|SCRIPT|PSK|DSN|PFX)(?![A-Z])
    | (?<!BY)(?<!COM)(PASS|PWD|SCRIPT|PSK|DSN)\b
    | [A-Z0-9] (?<!PUBLIC)(?<!PUB)(?<!PARTITION)(?<!SHARD)(?<!UNIQUE)(?<!TAG) [_-]?KEY (_?BASE64)?\b
    """,
    re.IGNORECASE | re.VERBOSE,
)
_HARMLESS_WORDS = """
    access action address addresses arch architecture boot bridge bus caching category cidr count
    day direction dns domain duration effect encoding env environment family firmware frequency
    gateway hostname interval ip ips keymap kind labels level listen location locations mac machine
    mask method mode model mtu name names network offer operator option owner policies policy port
    ports prefix prefixes priority protocol protocols publisher range ranges region role service
    size sku stage state status tag target team tier timezone type types username version zone zones
"""
_HARMLESS_KEYS = frozenset(_HARMLESS_WORDS.split())
"""A key's last word, as in `SET_HOSTNAME` or `vmSize`."""
_PUBLIC_PLACE = re.compile(r"(body\.)?tags\.|(root|revoked)_certificates\.")
"""The cloud shows these mappings to everyone who may see the resource."""

_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+")
_PLAIN = re.compile(r"[\w .,:/*-]{0,100}")
_HARMLESS_FORM = re.compile(
    r"|yes|no|true|false|on|off|enabled|disabled|none|default|\d{1,3}"
    r"|(\d{1,3}\.){3}\d{1,3}(/\d+)?|/(subscriptions|providers)/[\w./() -]+",
    re.IGNORECASE,
)
_ID = re.compile(r"\d+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_PUBLIC_KEYS = re.compile(r"((ssh|ecdsa|sk)-[\w@.-]++ [\w+/=]++( [\w@.-]++)?\s*+)+")

# People do not always encode the "@" and "/" in a login. Without a password, a user's name is a
# secret only over HTTP, where tokens go there. Elsewhere it is a name, as in ssh://git@host.
_IN_URL = re.compile(
    r"""
    (?<=://) [^/\s:]*+ : (?!\d++/) [^\s"'<>]{0,500} (?=@)
    | (?:(?<=http://)|(?<=https://)) [^/\s:@]++ (?=@)
    | (?:(?<=[?&;]sig=)|(?<=signature=)|(?<=token=)|(?<=password=)|(?<=secret=)|(?<=key=))
      [^&;\s]++
    """,
    re.IGNORECASE | re.VERBOSE,
)


class Hidden(str):
    """A secret field's value, or one that was given as a `SecretStr`. Only `repr` masks it."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(MASK)


class Placeholder(Hidden):
    """Names a secret that another process will fill in."""

    __slots__ = ()


class Wrapped:
    """Text in a class that tells the cloud how to take it. As secret as plain text would be."""

    text: str


@lru_cache(maxsize=4096)
def names_a_secret(key: str) -> bool:
    """Whether all that lies below this key, or this dotted path of keys, is surely a secret."""
    return _SECRET_KEY.search(key) is not None


def name_of_entry(mapping: Mapping[Any, object], key: object) -> str:
    """Its key, unless the mapping is itself one entry: `{"name": "TOKEN", "value": ...}`."""
    return str(mapping.get("name", key) if key == "value" else key)


def as_entry(key: str, value: Any) -> Any:
    """Under a key that names a secret, a placeholder needs no marking: its value is compared."""
    return str(value) if isinstance(value, Placeholder) and names_a_secret(key) else value


def is_harmless(path: str, text: str) -> bool:
    """Whether a text may be shown. `path` has a mapping's field and then its keys, with dots."""
    if isinstance(text, Hidden) or names_a_secret(path) or any(logins_in(text)):
        return False
    return bool(_PUBLIC_PLACE.match(path)) or looks_harmless(path, text)


def looks_harmless(key: str, text: str) -> bool:
    """Going by the text and its own key alone, whatever those lie below."""
    if _HARMLESS_FORM.fullmatch(text) or _PUBLIC_KEYS.fullmatch(text):
        return True
    word = _last_word(key)
    form = _ID if word in ("id", "ids", "uuid") else _PLAIN if word in _HARMLESS_KEYS else None
    return bool(form and form.fullmatch(text))


def shown(path: str, value: Any) -> Any:
    """A mapping's value as it may be shown, with a mask for each text that is not harmless."""
    if isinstance(value, Mapping):
        return {key: shown(f"{path}.{name_of_entry(value, key)}", value[key]) for key in value}
    if isinstance(value, list | tuple):
        return [shown(path, each) for each in value]
    text = value.text if isinstance(value, Wrapped) else value
    return MASK if isinstance(text, str) and not is_harmless(path, text) else value


def logins_in(text: str) -> Iterator[str]:
    """The logins and signatures in a text's URLs."""
    return (found[0] for found in _IN_URL.finditer(text)) if "://" in text else iter(())


def without_logins(value: Any) -> Any:
    """A text, or plain data with texts in it, with each URL's login masked."""
    if isinstance(value, str):
        return _IN_URL.sub(MASK, value) if "://" in value and type(value) is str else value
    if type(value) is dict:
        return {key: without_logins(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(without_logins, value))
    return value


@lru_cache(maxsize=4096)
def _last_word(key: str) -> str:
    words: list[str] = _WORD.findall(key.rpartition(".")[2])
    return words[-1].lower() if words else ""
