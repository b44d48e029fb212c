"""Reading the URL, connecting, and refusing servers on which locks would not exclude."""

import asyncio
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit
from weakref import WeakSet

import asyncpg

from cloudsync.foundation.durations import to_seconds
from cloudsync.foundation.errors import (
    AuthenticationFailed,
    CloudsyncError,
    ConnectionFailed,
    InvalidSetting,
    Reason,
)
from cloudsync.foundation.explanation import format_seconds
from cloudsync.foundation.text import redact

Connection = Any

ANSWER_WITHIN = 10.0
_CLOSE_WITHIN = 2.0
_DEFAULT_LEASE, _SHORTEST_LEASE, _LONGEST_LEASE = 30.0, 1.0, 86_400.0
_OLDEST_VERSION = 14  # The first with idle_session_timeout.
_POOLER_PROBES = 4
_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
_NOT_ALLOWED = (asyncpg.InvalidAuthorizationSpecificationError, asyncpg.InsufficientPrivilegeError)
_MISTAKES = (
    ValueError,
    OverflowError,
    asyncpg.InvalidCatalogNameError,
    # asyncpg sends the parameters that it does not know to the server, as settings.
    asyncpg.UndefinedObjectError,
    asyncpg.InvalidParameterValueError,
)


class Server:
    """Everything that a URL says. Only `name` may be shown."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            options = dict(parse_qsl(parts.query, keep_blank_values=True, strict_parsing=True))
            login, _, hosts = parts.netloc.rpartition("@")
            # An unescaped character in a password moves the rest of it to where we would show it.
            malformed = "#" in url or "@" in login + parts.path + "".join(options)
            malformed |= "@" in parts.query and not (login or parts.path)
            malformed |= "password=" in "".join([parts.path, *options.values()])
            malformed |= not all(map(_HOST.fullmatch, hosts.split(",")))
        except ValueError:
            malformed = True
        if malformed:
            raise InvalidSetting(
                "the lock store's URL is not postgresql://user:password@host:port/database?a=b. "
                "Percent-encode any of @ / ? # [ ] in the password"
            )
        self._secrets = [login.partition(":")[2], unquote(login.partition(":")[2])]
        self._secrets += [options.get("password", ""), options.get("sslpassword", "")]
        self.name = f"postgresql://{hosts or options.get('host', '')}{parts.path}"
        self.lease = to_seconds(options.pop("lease", _DEFAULT_LEASE), "the lock store's lease")
        if not _SHORTEST_LEASE <= self.lease <= _LONGEST_LEASE:
            raise InvalidSetting("the lock store's lease must be between 1 s and 24 h")
        self._session_pooler = "pooler" in options
        if options.pop("pooler", "session") != "session":
            raise InvalidSetting("locks work through a pooler only in session mode: pooler=session")
        # libpq's, and common in URLs, but asyncpg would send it to the server as a setting.
        limit = to_seconds(options.pop("connect_timeout", 0), "connect_timeout")
        self._connect_within = limit or ANSWER_WITHIN
        self._files = {name: options[name] for name in _FILES if options.get(name)}
        self._url = f"postgresql://{parts.netloc}{parts.path}?{urlencode(options)}"

    async def connect(self) -> Connection:
        """A connection that is known to be one session of its own, on a primary."""
        with self.translating():
            async with asyncio.timeout(self._connect_within):
                connection = await self._dial()
                try:
                    await self._check(connection)
                except BaseException:
                    connection.terminate()
                    raise
                return connection

    @contextmanager
    def translating(self) -> Iterator[None]:
        """Raise our errors for asyncpg's, which can quote the URL and so are not chained."""
        try:
            yield
        except CloudsyncError:
            raise
        except Exception as error:
            kind: type[CloudsyncError] = ConnectionFailed
            if isinstance(error, _NOT_ALLOWED):
                kind = AuthenticationFailed
            elif isinstance(error, _MISTAKES) and not isinstance(error, ssl.SSLError):
                kind = InvalidSetting
            message = f"cannot use the lock store {self.name}: {self.describe(error)}"
            reason = Reason.UNTRUSTED if isinstance(error, ssl.SSLCertVerificationError) else None
            raise kind(message, code=getattr(error, "sqlstate", None), reason=reason) from None

    def describe(self, error: BaseException) -> str:
        if isinstance(error, TimeoutError):
            return f"no answer within {format_seconds(self._connect_within)}"
        return redact(str(error).partition("\n")[0] or type(error).__name__, self._secrets)

    async def _dial(self) -> Connection:
        # With no cache, statements are unnamed and leave nothing in a pooler's sessions.
        try:
            connection = await asyncpg.connect(self._url, statement_cache_size=0, timeout=None)
        except (FileNotFoundError, PermissionError, IsADirectoryError):
            self._check_files()  # The TLS library does not say which file it means.
            raise
        _connections.add(connection)
        return connection

    def _check_files(self) -> None:
        for name, path in self._files.items():
            if not (os.path.isfile(path) and os.access(path, os.R_OK)):
                raise InvalidSetting(f"cannot read the lock store's {name}, {path!r}") from None

    async def _check(self, connection: Connection) -> None:
        if (version := connection.get_server_version().major) < _OLDEST_VERSION:
            raise InvalidSetting(
                f"the lock store {self.name} is PostgreSQL {version}, which cannot free a frozen "
                f"holder's locks: it must be {_OLDEST_VERSION} or later"
            )
        pid, standby = await connection.fetchrow("SELECT pg_backend_pid(), pg_is_in_recovery()")
        if standby:
            raise InvalidSetting(
                f"the lock store {self.name} is a standby, whose locks do not exclude those of "
                "the primary: name the primary"
            )
        # A pooler greets its clients with a process id of its own making.
        if pid == connection.get_server_pid():
            return
        if not self._session_pooler:
            raise InvalidSetting(
                f"the lock store {self.name} is behind a connection pooler, which may hand one "
                "client's locks to another. Connect to PostgreSQL itself, or, if the pooler is "
                "in session mode, add pooler=session to the URL's query"
            )
        if await self._shares_sessions(connection, pid):
            raise InvalidSetting(
                f"the pooler before the lock store {self.name} is not in session mode, so locks "
                "would not exclude. Connect to PostgreSQL itself"
            )

    async def _shares_sessions(self, connection: Connection, pid: int) -> bool:
        other = await self._dial()
        try:
            for _ in range(_POOLER_PROBES):
                theirs = await other.fetchval("SELECT pg_backend_pid()")
                if theirs == pid or await connection.fetchval("SELECT pg_backend_pid()") != pid:
                    return True
            return False
        finally:
            other.terminate()


_HOST = re.compile(r"(\[[^\]]+\]|[^:\[\]]*)(:[0-9]{0,5})?")


_connections: WeakSet[Connection] = WeakSet()


def _leave_to_the_parent() -> None:
    """With its copy of a socket, a forked child could end the session, or keep it from ending."""
    for connection in _connections:
        if not connection.is_closed():
            # Not closed, since the objects around the descriptor will do that themselves.
            with open(os.devnull, "rb") as nothing:
                descriptor = connection._transport.get_extra_info("socket").fileno()
                os.dup2(nothing.fileno(), descriptor, inheritable=False)
    _connections.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)


async def hang_up(connection: Connection) -> None:
    """Close, and give the server a moment to end the session, so that its locks are free."""
    try:
        async with asyncio.timeout(_CLOSE_WITHIN):
            await connection.close()
    except Exception:
        pass  # The server ends the session all the same.
    finally:
        connection.terminate()
