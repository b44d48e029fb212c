"""Send recorded requests to the simulator, and list how its answers differ from Azure's."""

import asyncio
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from cloudsync.testing import AzureSimulator
from tests.testing.azure.arm import PASSWORD, simulated

ARM = "https://management.azure.com"
ZEROS = "00000000-0000-0000-0000-000000000000"
GUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|job-[0-9a-f]{16}")
GROUP = r"/subscriptions/[^/]+/resourceGroups/[^/?\" ]+"
MONITORS = ("azure-asyncoperation", "location")
ABSENT = "<absent>"


@dataclass
class Script:
    """What a recording takes for granted, and where the simulator is excused."""

    given: dict[str, list[dict]] = field(default_factory=dict)
    """Bodies for what existed beforehand, by collection and in the order of first mention.
    In them, `<subnets>` stands for the first subnet's id, and so on."""
    group_exists: bool = True
    overlap: str = "409"
    arrange: Callable[[AzureSimulator], object] = lambda sim: None
    """Called just before the first exchange."""
    order: list[int] | None = None
    """The exchanges to send, if not all of them or not in the recorded order."""
    pauses: dict[int, float] = field(default_factory=dict)
    """Seconds to wait before an exchange, where the client waited without polling."""
    excused: dict[str, str] = field(default_factory=dict)
    """Patterns for `<n> <field>`, each with its reason."""


@dataclass(frozen=True)
class Difference:
    where: str
    recorded: object
    simulated: object


def matches(difference, pattern):
    return any(fnmatchcase(difference.where, choice) for choice in pattern.split("|"))


async def replay(exchanges, script):
    async with simulated(overlap=script.overlap, allow_retired_skus=True) as arm:
        text = json.dumps(exchanges).replace(
            f"/subscriptions/{ZEROS}", f"/subscriptions/{arm.sim.subscription_id}"
        )
        text = text.replace(ARM, arm.sim.url)
        text = text.replace('"adminPassword": "REDACTED"', f'"adminPassword": "{PASSWORD}"')
        await _prepare(arm, text, script)
        script.arrange(arm.sim)
        by_number = {exchange["n"]: exchange for exchange in json.loads(text)}
        run = _Run(arm, compare_retry_after="retry-after" in text)
        for n in script.order or by_number:
            await asyncio.sleep(script.pauses.get(n, 0))
            await run.exchange(by_number[n])
        return run.differences


async def _prepare(arm, text, script):
    region = re.search(r'(?:"location": "|/locations/)(\w+)["/]', text)
    location = {"location": region[1] if region else "westus"}
    # Recordings that ask for a missing group give it a name that ends in "notfound".
    groups = [g for g in re.findall(GROUP, text, re.IGNORECASE) if not g.endswith("notfound")]
    for group in dict.fromkeys(groups) if script.group_exists else ():
        await arm.create(group, location)
    first_ids = {}
    for collection, bodies in script.given.items():
        pattern = rf"{GROUP}/providers/[^?\" ]*?/{collection}/[\w-]+"
        ids = list(dict.fromkeys(re.findall(pattern, text)))
        ids = ids or [f"{groups[0]}/providers/Microsoft.Network/{collection}/unmentioned"]
        first_ids[collection] = ids[0]
        for resource_id, body in zip(ids, bodies, strict=False):
            filled = re.sub(r"<(\w+)>", lambda name: first_ids[name[1]], json.dumps(body))
            await arm.create(resource_id, json.loads(filled) | location)


class _Run:
    def __init__(self, arm, compare_retry_after):
        self.arm = arm
        self.headers = [*MONITORS, "etag", *(["retry-after"] if compare_retry_after else [])]
        self.differences = []
        self.monitors = {}
        self.pairs = {}

    async def exchange(self, exchange):
        monitor = self.monitors.get(_monitor_key(exchange["url"]))
        if monitor is None:
            request = exchange["request"], exchange.get("request_headers")
            answer = await self.arm.send(exchange["method"], exchange["url"], *request)
            for name in MONITORS:
                if name in exchange["headers"] and name in answer.headers:
                    started = asyncio.get_running_loop().time(), exchange["headers"].get("date")
                    key = _monitor_key(exchange["headers"][name])
                    self.monitors[key] = answer.headers[name], *started
            self.compare(exchange, answer)
        elif _is_running(exchange["status"], exchange["body"]):
            for _ in range(min(exchange.get("count", 1), 5)):
                self.compare(exchange, await self.arm.get(monitor[0]))
        else:
            self.compare(exchange, await self.await_end(exchange, *monitor))

    async def await_end(self, exchange, url, started, date):
        """Where the recording has dates, the simulator has only as long as Azure took."""
        loop, limit = asyncio.get_running_loop(), 3600
        if date:
            took = parsedate_to_datetime(exchange["headers"]["date"]) - parsedate_to_datetime(date)
            limit = took.total_seconds()
        while True:
            answer = await self.arm.get(url)
            elapsed = loop.time() - started
            if not _is_running(answer.status, answer.body) or elapsed >= limit:
                return answer
            await asyncio.sleep(min(max(1, elapsed // 4), limit - elapsed))

    def compare(self, exchange, answer):
        recorded = self.fields(exchange["status"], exchange["headers"], exchange["body"])
        got = self.fields(answer.status, answer.headers, answer.body)
        for name in recorded | got:
            values = recorded.get(name, ABSENT), got.get(name, ABSENT)
            if not self.agree(*values):
                self.differences.append(Difference(f"{exchange['n']} {name}", *values))

    def fields(self, status, headers, body):
        kept = {name: headers[name].partition("?")[0] for name in self.headers if name in headers}
        return dict(_leaves({"status": status, **kept, "body": body}))

    def agree(self, recorded, got):
        """Equal, except that each recorded GUID may stand for one simulated GUID throughout.

        This checks which replies share an etag, and which operation an error names.
        """
        if not (isinstance(recorded, str) and isinstance(got, str)):
            return recorded == got and type(recorded) is type(got)
        if GUID.sub("", recorded) != GUID.sub("", got):
            return False
        return all(
            self.pairs.setdefault(("recorded", theirs), ours) == ours
            and self.pairs.setdefault(("simulated", ours), theirs) == theirs
            for theirs, ours in zip(GUID.findall(recorded), GUID.findall(got), strict=True)
            if theirs != ZEROS
        )


def _monitor_key(url):
    return urlsplit(url).path, "monitor=true" in url


def _is_running(status, body):
    return status == 202 or (body or {}).get("status") == "InProgress"


def _leaves(value, path=""):
    if value and isinstance(value, dict | list):
        for name, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(member, f"{path}.{name}" if path else name)
    else:
        yield path, value
