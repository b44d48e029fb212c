"""Sends recorded calls to the simulator, and compares its answers with oned's.

Everything is compared, whole documents and messages word for word, except what is listed here.
"""

import asyncio
import difflib
import pprint
import re
import xmlrpc.client
from xml.etree import ElementTree

from cloudsync.testing.opennebula.images import Image
from cloudsync.testing.opennebula.networks import Network
from cloudsync.testing.opennebula.security_groups import SecurityGroup
from cloudsync.testing.opennebula.vm import Vm
from cloudsync.testing.opennebula.vm_groups import VmGroup
from cloudsync.testing.opennebula.vm_templates import VmTemplate

# Of these, only whether they are set is compared.
VARYING = {
    *("STIME", "ETIME", "REGTIME", "MODTIME", "TIME", "DATE"),  # the clock
    *("UUID", "REQ_ID"),  # random
    *("SOURCE", "PATH", "FORMAT", "DRIVER", "DEPLOY_ID", "HYPERVISOR_ID"),  # the dummy drivers'
}
# Not compared at all, as paths from the object's element.
NOT_MODELLED = {
    *("VNET/PREV_STATE", "IMAGE/PREV_STATE"),  # oned's can lag by one write to its database
    "IMAGE/SNAPSHOTS",  # images have none here, and oned's skeleton for them comes and goes
    "SECURITY_GROUP/TEMPLATE/DESCRIPTION",  # the vendor's prose
}
# Of a VM's history only the latest host is compared: oned also opens a record per hot change.
LATEST_HOST = "HISTORY[last()]/HOSTNAME"
MASKS = [
    (r"at line -?\d+, columns \d+:\d+", "at <position>"),  # oned's are partly nonsense
    (r"\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}", "<date>"),
    (r"\] \d{10}$", "] <time>"),
    (r"\d+-byte supposed UTF-8 string is not valid UTF-8\.  ", ""),  # the library's byte count
]

KINDS = {
    "image": Image,
    "vn": Network,
    "secgroup": SecurityGroup,
    "vm": Vm,
    "vmgroup": VmGroup,
    "template": VmTemplate,
}
LONG_ENOUGH = 120
QUEUE_DRAINED = 0.6
POLL = 0.4


def comparable(value):
    """A decoded reply, with documents flattened to lines that make a readable diff."""
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, str) and value.startswith("<"):
        return list(_lines(ElementTree.fromstring(value), ""))
    return _masked(value) if isinstance(value, str) else value


def _lines(element, parent):
    path = parent + element.tag
    if path.endswith(tuple(NOT_MODELLED)):
        return
    if element.tag == "HISTORY_RECORDS":
        yield f"{path}={element.findtext(LATEST_HOST)}"
    elif element.tag in VARYING:
        yield f"{path} is {'unset' if element.text in (None, '0') else 'set'}"
    elif len(element):
        yield path
        # The order of elements counts, except within a disk snapshot.
        in_any_order = path.endswith("SNAPSHOTS/SNAPSHOT")
        for child in sorted(element, key=lambda e: e.tag) if in_any_order else element:
            yield from _lines(child, f"{path}/")
    else:
        yield f"{path}={_masked(element.text or '')}"


def _masked(text):
    for pattern, replacement in MASKS:
        text = re.sub(pattern, replacement, text)
    return text


def decode(reply):
    try:
        return comparable(xmlrpc.client.loads(reply)[0][0])
    except xmlrpc.client.Fault as fault:
        return comparable({"fault": fault.faultCode, "message": fault.faultString})


class Replay:
    def __init__(self, one):
        self.one = one
        self.db = one.simulator._db

    async def make(self, number, method, *params, user="oneadmin"):
        """Create an object under the id that it had on the real server."""
        self._pin(method, number)
        assert await self.one.acting_as(user)(method, *params) == number

    def _pin(self, method, number):
        kind = "vm" if method == "template.instantiate" else method.split(".")[0]
        self.db.next_id[KINDS[kind]] = number

    async def run(self, exchanges, before=None, at_once=()):
        """`before` maps an exchange's `seq` to a call that the recording left out.

        `at_once` has those of the reads that came before oned had taken an action off its queue.
        """
        previous = answer = None
        for exchange in exchanges:
            if left_out := (before or {}).get(exchange["seq"]):
                await left_out()
            if "driver fails" in exchange.get("note", ""):
                self.one.simulator.fail_next_action()
            if previous and _same_poll(previous, exchange):
                answer = await self._next_change(exchange, answer)
            else:
                await asyncio.sleep(0 if exchange["seq"] in at_once else _pause(previous, exchange))
                answer = await self._send(exchange)
            real = decode(exchange["reply"])
            assert answer == real, f"{exchange['seq']}: {exchange['method']}\n{_diff(real, answer)}"
            previous = exchange

    async def _next_change(self, exchange, last):
        """The recorder kept each poll with a new state, so no state may come in between."""
        for _ in range(int(LONG_ENOUGH / POLL)):
            if (answer := await self._send(exchange)) != last:
                break
            await asyncio.sleep(POLL)
        return answer

    async def _send(self, exchange):
        method, params = exchange["method"], exchange["params"]
        credential = self.one.acting_as(exchange["user"]).credential
        if method == "system.multicall":
            calls = [call | {"params": [credential, *call["params"]]} for call in params[0]]
            return decode(await self.one.post(method, calls))
        recorded = decode(exchange["reply"])
        creates = method.endswith(("allocate", "instantiate", "clone", "reserve"))
        if creates and isinstance(recorded, list) and recorded[0]:
            self._pin(method.removeprefix("one."), recorded[1])
        return decode(await self.one.post(method, credential, *params))


def _same_poll(previous, exchange):
    same = all(previous[key] == exchange[key] for key in ("method", "params", "user"))
    return same and exchange["method"].endswith(".info") and "note" not in exchange


def _pause(previous, exchange):
    """The real drivers took a second, so a gap that long means that the recorder waited."""
    if previous is None:
        return 0
    if exchange["t"] - previous["t"] > 0.5:
        return LONG_ENOUGH
    return QUEUE_DRAINED if previous["method"] in ("one.vm.action", "one.vm.deploy") else 0


def _diff(real, simulated):
    lines = (pprint.pformat(answer).splitlines() for answer in (real, simulated))
    return "\n".join(difflib.unified_diff(*lines, "oned", "simulator", n=1, lineterm=""))
