"""Replies past the limits are refused, and damaged ones raise only our errors."""

import xmlrpc.client
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloudsync import CloudsyncError, ConnectionFailed, InvalidSetting, OutcomeUnknown
from cloudsync.http.failures import Failure, Verdict
from cloudsync.http.transport import Garbled, Reply
from cloudsync.opennebula import Image, OpenNebula, VirtualMachine
from cloudsync.opennebula.wire.classifier import classify
from cloudsync.opennebula.wire.documents import vendor_object
from cloudsync.opennebula.wire.replies import document_in, value_in
from cloudsync.testing import Fault
from tests.engine.damage import DTDS, damaged
from tests.opennebula.support import refusal, response, web
from tests.support import now, of, use_env

IMAGE = "<IMAGE><ID>300</ID><NAME>ubuntu</NAME><STATE>1</STATE><SIZE>2</SIZE></IMAGE>"


def with_dtd(dtd):
    return response(True, "ENTITY", 0).replace("ENTITY", "&e;").replace("?>", f"?>{dtd}")


@pytest.mark.parametrize("dtd", DTDS)
async def test_a_dtd_is_refused_around_a_document_and_inside_it(oned, nebula, dtd):
    oned.inject(Fault.reply(200, with_dtd(dtd)))
    with pytest.raises(ConnectionFailed, match="has a DTD"):
        await nebula.call("one.system.version")
    inside = response(True, dtd + IMAGE.replace("ubuntu", "&e;"), 0)
    oned.inject(Fault.reply(200, inside), when=of("one.image.info"))
    with pytest.raises(ConnectionFailed, match="has a DTD"):
        await nebula.get(Image(id=300))
    assert now() == 0


@pytest.mark.parametrize(
    "body", [with_dtd(DTDS[0]), xmlrpc.client.dumps(("yes",), methodresponse=True)]
)
async def test_a_write_with_a_bad_reply_has_an_unknown_outcome(oned, nebula, body):
    oned.inject(Fault.reply(200, body, acts=True), when=of("one.image.rename"))
    with pytest.raises(OutcomeUnknown):
        await nebula.call("one.image.rename", 300, "other")
    assert len(oned.writes) == 1


async def test_nesting_around_a_document_and_inside_it(oned, nebula):
    deep = "<array><data><value>" * 40 + "</value></data></array>" * 40
    oned.inject(Fault.reply(200, response(True, "", 0).replace("<string></string>", deep)))
    with pytest.raises(ConnectionFailed, match="nested more than 100 deep"):
        await nebula.call("one.system.version")
    oned.inject(Fault.reply(200, response(True, deep, 0)), when=of("one.image.info"))
    with pytest.raises(ConnectionFailed, match="nested more than 100 deep"):
        await nebula.get(Image(id=300))
    assert now() == 0


@pytest.mark.parametrize("words", ["Error parsing: ", "libcurl failed "])
async def test_a_long_message_is_cut(oned, nebula, words):
    """A pattern that starts again at each repeat would take minutes."""
    oned.inject(refusal("[one.system.version] " + words * 100_000, 8192), times=None)
    with pytest.raises(CloudsyncError) as caught:
        await nebula.call("one.system.version", timeout=0.01)
    assert words in caught.value.message
    assert len(str(caught.value)) < 17_000


async def test_a_long_message_is_cut_in_events(oned, nebula, events):
    oned.inject(refusal("[one.system.version] libcurl failed" + " x" * 50_000, 8192))
    await nebula.call("one.system.version")
    (reason,) = (event.reason for event in events if hasattr(event, "reason"))
    assert 15_000 < len(reason) < 17_000


REPLIES = [
    response(True, IMAGE, 0),
    response(False, "[one.image.info] Error getting image [3].", 1024),
    xmlrpc.client.dumps(xmlrpc.client.Fault(-501, "Too few parameters")),
]


@settings(max_examples=200)
@given(
    st.one_of(*(damaged(each.encode()) for each in REPLIES)),
    st.sampled_from([document_in, value_in]),
)
def test_a_damaged_reply_is_read_or_judged(body, decode):
    message = ""
    try:
        with suppress(Garbled):
            decode(Reply(200, {}, body))
    except Failure as failure:
        message = failure.error.message
    assert isinstance(message, str)


async def test_a_fault_whose_message_is_not_text(oned, nebula):
    oned.inject(Fault.reply(200, xmlrpc.client.dumps(xmlrpc.client.Fault(-501, 7))))
    with pytest.raises(CloudsyncError, match=r"7 \[XML-RPC fault -501"):
        await nebula.call("one.system.version")


@settings(max_examples=40)
@given(damaged(IMAGE.encode()))
def test_raw_raises_only_our_errors(xml):
    with suppress(CloudsyncError):
        assert vendor_object(xml).NAME in (None, "ubuntu") or b"ubuntu" not in xml


WORDS = ["[one.vm.info] ", "Error parsing: ", ". syntax error", "libcurl failed", "in state", "\n"]


@given(st.sampled_from([0, 256, 2048, 8192]), st.lists(st.sampled_from(WORDS) | st.text()))
def test_any_refusal_gets_a_verdict_and_quotes_no_context(code, words):
    noise = "".join(words)
    failure = classify(code, f"{noise}Error parsing: {noise}hunter2{noise}. syntax error")
    assert failure.verdict in Verdict
    assert "hunter2" not in failure.error.message


@pytest.mark.parametrize("form", ["\ufeff{url}\r\n", "{url}/", "\n {host}/RPC2 ", "http://{host}"])
async def test_the_endpoint_as_people_set_it(oned, monkeypatch, form):
    url = form.format(url=oned.url, host=oned.url.split("/")[2])
    use_env(monkeypatch, oned.env() | {"ONE_XMLRPC": url})
    async with OpenNebula.from_env() as nebula:
        assert (await nebula.get(Image(name="ubuntu"))).name == "ubuntu"


def test_a_password_that_xml_cannot_carry():
    with pytest.raises(InvalidSetting, match="password has a control character"):
        OpenNebula(url="127.0.0.1", username="u", password="hunter2\x1a")


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("one.vm.update", (0, 'A=1 PASSWORD = "hunter2 \\"x" B=')),
        ("one.vm.update", (0, "CONTEXT=[A=1,DB_PASSWORD=hunter2]")),
        ("one.vm.update", (0, "<T><TOKEN>hunter2&amp;</TOKEN>")),
        ("one.vm.update", (0, "<T><TOKEN><![CDATA[hunter2<]]></TOKEN>")),
        ("one.user.passwd", (2, "hunter2")),
    ],
)
async def test_a_secret_that_oned_quotes_from_a_raw_call_is_masked(oned, nebula, method, params):
    await nebula.ensure(web(power="off"))
    oned.inject(refusal(f"Cannot parse {params[1]}", 2048), when=of(method))
    with pytest.raises(CloudsyncError, match=r"Cannot parse .*\*\*\*") as caught:
        await nebula.call(method, *params)
    assert "hunter2" not in str(caught.value)


async def test_a_listing_knows_active_and_warns_of_a_state_that_does_not_exist(nebula):
    await nebula.ensure(web())
    await nebula.ensure(web(name="held", power="off"))
    assert [vm.name async for vm in nebula.list(VirtualMachine, state="active")] == ["web"]
    with pytest.warns(UserWarning, match="state 'RUNING'. Did you mean RUNNING"):
        assert [vm async for vm in nebula.list(VirtualMachine, state="RUNING")] == []
