"""Replies of the REST API."""

import json
from typing import Any

from cloudsync.testing.faults import Reply

_HEADERS = {"Content-Type": "application/json"}


def value(content: Any) -> Reply:
    return Reply(200, json.dumps({"value": content}).encode(), _HEADERS)


def error(status: int, name: str, *messages: str) -> Reply:
    details = {"messages": [{"default_message": each} for each in messages]}
    body = {"type": f"com.vmware.vapi.std.errors.{name}", "value": details}
    return Reply(status, json.dumps(body).encode(), _HEADERS, error=name)
