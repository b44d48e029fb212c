"""What plain HTTP answers mean where a file goes to or comes from vSphere."""

from cloudsync.adapter.errors import (
    AuthenticationFailed,
    Failure,
    NotFound,
    OperationFailed,
    Verdict,
)
from cloudsync.adapter.wire import Garbled, Reply

_CAUSES = {
    403: "the login lacks a privilege for it",
    413: "it is too large",
    507: "there is no room",
}


def is_from_a_proxy(reply: Reply) -> bool:
    """Its trouble, or its web page. A page that restates the status may be a host's own."""
    if reply.status != 200:
        return reply.status in (408, 429, 502, 503, 504)
    is_page = reply.body and reply.headers.get("Content-Type", "").startswith("text/html")
    return bool(is_page) and b"200 OK" not in reply.body


def transferred(what: str, reply: Reply) -> bytes:
    """HTTP 500 is also how a full datastore answers, so it is not tried for long."""
    status = reply.status
    if is_from_a_proxy(reply):
        raise Garbled
    if status // 100 == 2:
        return reply.body
    if status == 401:
        raise Failure(Verdict.LOG_IN, AuthenticationFailed(f"{what} was refused", status=status))
    if status == 404:
        error = NotFound(f"{what} failed: its place has gone", status=status)
        raise Failure(Verdict.CONFLICT, error, patience=120)
    if status < 400:
        raise Garbled
    cause = _CAUSES.get(status, "the server refused it")
    refusal = OperationFailed(f"{what} failed: {cause}", status=status)
    raise Failure(Verdict.UNKNOWN if status == 500 else Verdict.FATAL, refusal, patience=120)
