"""From a URL to the store that it names."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from cloudsync.foundation.errors import InvalidSetting
from cloudsync.foundation.settings import needs_extra
from cloudsync.foundation.text import redact
from cloudsync.locks.file_store import FileStore
from cloudsync.locks.store import Store

MEMORY = "memory:"


def names_memory(url: object) -> bool:
    return str(url).strip().lower() in (MEMORY, f"{MEMORY}//")


def store_at(url: str) -> Store:
    scheme, separator, rest = str(url).strip().partition("://")
    if separator and scheme.lower() in ("postgresql", "postgres"):
        return _postgresql_store(rest)
    if separator and scheme.lower() == "file":
        return _file_store(rest)
    # Only the scheme is quoted, because the rest of a database URL can hold a password.
    named = separator and re.fullmatch(r"[\w+.-]+", scheme)
    found = f"a URL that starts {scheme}://" if named else "text with no scheme"
    raise InvalidSetting(
        "the lock store must be file:///absolute/dir, file://~/dir, "
        f"postgresql://user@host/database or memory:, got {found}"
    )


def _file_store(address: str) -> Store:
    if re.search("[?#]", address):
        # As part of the folder's name, they would part this process from all that omit them.
        raise InvalidSetting("a lock folder's URL takes no parameters: percent-encode any ? or #")
    path = unquote(address.removeprefix("localhost"))
    with suppress(RuntimeError, ValueError):  # No such user's home, or no valid path.
        rooted = re.match(r"/(~|\w:)" if os.name == "nt" else "/~", path)  # As in file:///C:/dir.
        folder = Path(path[1:] if rooted else path).expanduser()
        if folder.is_absolute():
            return FileStore(folder)
    url = redact(f"file://{address}", ())
    raise InvalidSetting(f"a lock folder must be file:///absolute/dir or file://~/dir, got {url!r}")


def _postgresql_store(address: str) -> Store:
    try:
        with needs_extra("postgresql", "asyncpg"):
            from cloudsync.locks.postgresql.store import PostgresStore
    except ModuleNotFoundError as error:
        raise InvalidSetting(f"cannot keep locks in PostgreSQL: {error}") from None
    return PostgresStore(f"postgresql://{address}")
