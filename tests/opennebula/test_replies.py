"""Long replies, which are parsed in parts, and documents that are packed away."""

import asyncio

import pytest

from cloudsync.http.failures import Failure, Verdict
from cloudsync.http.transport import Reply
from cloudsync.opennebula.wire import replies
from cloudsync.opennebula.wire.documents import Document
from tests.opennebula.support import response

LOOKS_LIKE_A_VM = "</VM><VM><ID>7</ID><![CDATA[" * 20


def pool(count, note="é" * 500):
    vm = "<VM><ID>{}</ID><NAME>vm</NAME><NOTE><![CDATA[{}]]></NOTE></VM>"
    text = "<VM_POOL>" + "".join(vm.format(id, note) for id in range(count)) + "</VM_POOL>"
    return response(True, text, 0).encode()


def received(body):
    return replies.document_in(Reply(200, {}, body))


@pytest.mark.parametrize("note", ["é" * 500, LOOKS_LIKE_A_VM], ids=["plain", "like a VM"])
async def test_every_vm_of_a_long_pool_is_seen_once_and_other_tasks_run_meanwhile(note):
    seen, progress = [], set()
    reading = asyncio.create_task(replies.each_vm(received(pool(1000, note)), seen.append))
    while not reading.done():
        progress.add(len(seen))
        await asyncio.sleep(0)
    await reading
    assert [(vm.id, vm.text("NOTE")) for vm in seen] == [(id, note) for id in range(1000)]
    assert len(progress) >= 5


async def test_a_long_document_can_be_had_whole():
    assert list((await replies.whole(received(pool(300)))).members()) == list(range(300))


@pytest.mark.parametrize("lost", [b"</methodResponse>", b"&lt;/VM_POOL&gt;", b"]]&gt;"])
async def test_a_long_reply_that_is_damaged_is_not_taken_for_a_shorter_pool(lost):
    with pytest.raises(Failure) as caught:
        await replies.each_vm(received(pool(300).replace(lost, b"")), id)
    assert caught.value.verdict is Verdict.UNKNOWN


def test_a_packed_document_reads_as_before():
    (vm,) = Document.parse("<P><VM><ID>1</ID><NAME>é&lt;</NAME></VM> tail</P>".encode()).all("VM")
    vm.pack()
    assert (vm.tag, vm.id, vm.vector()) == ("VM", 1, {"ID": "1", "NAME": "é<"})


def test_a_packed_document_keeps_a_key_that_is_not_ascii():
    document = Document.parse("<VM><TEMPLATE><CAFÉ>é</CAFÉ></TEMPLATE></VM>".encode())
    document.pack()
    assert document.vector("TEMPLATE") == {"CAFÉ": "é"}
