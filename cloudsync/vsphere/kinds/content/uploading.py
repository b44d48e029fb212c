"""What the kinds that are uploaded have in common: their source, and leaving nothing behind."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from cloudsync.adapter.engine import Operation, now
from cloudsync.adapter.errors import Failure, InvalidSetting
from cloudsync.adapter.specs import Around, At, Flag, Name, Part
from cloudsync.adapter.wire import Source, parse_url, source_at
from cloudsync.vsphere.session import VSphereSession


def _check_location(location: Any) -> Any:
    try:
        if "://" in location:
            parse_url(location, "the URL", scheme="https", login=True)
    except InvalidSetting as error:
        raise ValueError(error.message) from None
    return location


LocalPath = Annotated[
    Name | Path,
    Around(
        lambda value, inner: inner(os.fspath(value) if isinstance(value, os.PathLike) else value),
        lambda value, inner: inner(value),
    ),
]
Location = Annotated[LocalPath, AfterValidator(_check_location)]


class Uploaded(Part):
    source: Annotated[Location | None, At(create_only=True, required=True)] = None
    """A local file or an HTTP(S) URL, which this process reads. Needed to create."""
    ca_file: Annotated[LocalPath | None, At(per_call=True)] = None
    """The authority to trust for a URL, in place of the system's."""
    verify_tls: Annotated[Flag | None, At(per_call=True)] = None
    """`False` accepts any certificate for a URL."""

    def _source(self) -> Source:
        verifies = self.verify_tls is not False
        return source_at(str(self.source), ca_file=self.ca_file, verify_tls=verifies)


@asynccontextmanager
async def or_undo(
    session: VSphereSession, op: Operation, undo: Callable[[Operation], Awaitable[object]]
) -> AsyncIterator[None]:
    try:
        yield
    except BaseException as error:
        began = now()
        await session.clean_up(op, "its partial upload, which a rerun or a delete removes", undo)
        if isinstance(error, Failure) and error.retry_after:  # It counts from the reply.
            error.retry_after = max(0, error.retry_after - (now() - began))
        raise
