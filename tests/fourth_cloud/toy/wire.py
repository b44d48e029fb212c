import json
from functools import partial

from cloudsync.adapter.engine import retrying
from cloudsync.adapter.errors import unless_absent
from cloudsync.adapter.wire import Garbled, Request, parse_json
from tests.fourth_cloud.toy.classifier import classify


class Wire:
    def __init__(self, session):
        self._session = session

    def send(self, op, method, path, body=None):
        """One attempt."""
        request = Request(
            what=f"{method} {path}",
            method=method,
            url=self._session.url.with_path(path),
            headers={},
            body=body and json.dumps(body).encode(),
            writes=method != "GET",
        )
        decode = _decode if request.writes else partial(unless_absent, _decode)
        return self._session.transport.send(op, request, decode)

    def read(self, op, path):
        return retrying(op, partial(self.send, op, "GET", path))

    async def volumes(self, op):
        return (await self.read(op, "/volumes"))["volumes"]


def _decode(reply):
    try:
        body = parse_json(reply.body)
    except ValueError:
        raise Garbled from None
    if "error" in body:
        raise classify(reply.status, body["error"])
    return body
