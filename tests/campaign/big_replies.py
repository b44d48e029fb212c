"""What a reply just inside and just past each limit costs: `python -m tests.campaign.big_replies`.

Each case is one `get` in a process of its own. The simulator in that process sends the reply
compressed, so the growth of the peak is the client's.
"""

import asyncio
import multiprocessing
import resource
import sys
import time
import zlib
from xml.sax.saxutils import escape

from cloudsync import ConnectionFailed
from cloudsync.azure import ResourceGroup
from cloudsync.foundation.limits import JSON_BYTES, NESTING, NODES, REPLY_BYTES
from cloudsync.opennebula import Image
from cloudsync.testing import AzureSimulator, Fault, OpenNebulaSimulator

_MARGIN = 1000
_RSS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10
_XML_RPC = (
    "<methodResponse><params><param><value><array><data><value><boolean>1</boolean></value>"
    "<value><string>{}</string></value><value><i4>0</i4></value></data></array></value></param>"
    "</params></methodResponse>"
)


def _xml(part, times):
    """A document inside a reply, which is the costliest sort: both are parsed."""
    start, end = _XML_RPC.format(escape("<POOL>{}</POOL>")).split("{}")
    return OpenNebulaSimulator, Image(name="a"), (start, escape(part), times, end)


def _json(part, times):
    start = '{"id": "/subscriptions/s/resourceGroups/a", "name": "a", "location": "b", "c": ['
    return AzureSimulator, ResourceGroup(name="a"), (start, part, times, "0]}")


_KIB_OF_XML, _KIB_OF_JSON = "x" * 1024, f'"{"x" * 1021}",'
CASES = {
    "XML, inside the size": _xml(_KIB_OF_XML, REPLY_BYTES // 1024 - 1),
    "XML, past the size": _xml(_KIB_OF_XML, REPLY_BYTES // 1024 + 1),
    "XML, inside the nodes": _xml("<a/>x", NODES // 2 - _MARGIN),
    "XML, past the nodes": _xml("<a/>x", NODES // 2 + _MARGIN),
    "XML, inside both": _xml("<a/>" + "x" * 79, NODES // 2 - _MARGIN),
    "XML, past the nodes at full size": _xml('<a b="" c=""/>', REPLY_BYTES // 20 - _MARGIN),
    "XML, past the nesting": _xml("<a>" * NESTING + "</a>" * NESTING, NODES // NESTING - 1),
    "JSON, inside the size": _json(_KIB_OF_JSON, JSON_BYTES // 1024 - 1),
    "JSON, past the size": _json(_KIB_OF_JSON, JSON_BYTES // 1024 + 1),
    "JSON, inside the nodes": _json('{"a":"bc"},', NODES // 3 - _MARGIN),
    "JSON, past the nodes": _json("[],", JSON_BYTES // 3 - _MARGIN),
}


def main():
    print("| Reply | Outcome | Peak memory | CPU |\n|---|---|---|---|", flush=True)
    for name in CASES:
        process = multiprocessing.Process(target=_run, args=[name])
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"{name}: failed")


def _run(name):
    asyncio.run(_measure(name, *CASES[name]))


async def _measure(name, simulator, spec, parts):
    fault = Fault.reply(200, _compressed(*parts), headers={"Content-Encoding": "gzip"})
    async with simulator() as server, server.client() as client:
        await client.get(spec)
        server.inject(fault)
        before, began, outcome = _peak(), time.process_time(), "read"
        try:
            await client.get(spec)
        except ConnectionFailed:
            outcome = "refused"
        seconds = time.process_time() - began
    assert outcome == ("refused" if "past" in name else "read"), outcome
    print(f"| {name} | {outcome} | {_peak() - before:.0f} MiB | {seconds:.1f} s |", flush=True)


def _compressed(start, part, times, end):
    packer = zlib.compressobj(1, wbits=31)
    thousands, rest = divmod(times, 1000)
    pieces = [start, *[part * 1000] * thousands, part * rest, end]
    return b"".join(packer.compress(piece.encode()) for piece in pieces) + packer.flush()


def _peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_PER_MIB


if __name__ == "__main__":
    main()
