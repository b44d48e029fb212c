"""Replies past the limits are refused, and damaged ones raise only our errors."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyVmomi import vim, vmodl

from cloudsync import (
    ConnectionFailed,
    InvalidSetting,
    InvalidSpec,
    NotFound,
    OperationFailed,
    OutcomeUnknown,
)
from cloudsync.foundation import limits
from cloudsync.http.failures import Failure
from cloudsync.http.transport import Garbled, Reply
from cloudsync.testing import Fault
from cloudsync.testing.vsphere import soap
from cloudsync.vsphere import TagCategory, VSphere
from cloudsync.vsphere.wire import rest_replies
from cloudsync.vsphere.wire.classifier import classify
from cloudsync.vsphere.wire.codec import Codec
from cloudsync.vsphere.wire.names import escape, unescape
from tests.engine.damage import DTDS, damaged
from tests.support import now, of, use_env
from tests.vsphere.support import Collector, answer, refusal

READ, FIND = "RetrievePropertiesEx", "FindByInventoryPath"
VM = vim.VirtualMachine("vm-1")
FAULT = soap.encode_fault(
    vim.fault.NoPermission(
        msg="TEXT",
        object=VM,
        privilegeId="System.Read",
        faultMessage=[vmodl.LocalizableMessage(key="k", message="more")],
    )
).body
VALUES = {"name": "TEXT", "n": 7, "about": vim.Description(label="l", summary="s")}
PROPERTIES = [vmodl.DynamicProperty(name=name, val=value) for name, value in VALUES.items()]
PAGE = Collector.RetrieveResult(objects=[Collector.ObjectContent(obj=VM, propSet=PROPERTIES)])
RESULT = answer(READ, PAGE)._answer.body
EACH_PARSER = pytest.mark.parametrize(
    ("method", "status", "body"),
    [(READ, 200, RESULT), (FIND, 200, RESULT), (FIND, 500, FAULT)],
    ids=["read", "result", "fault"],
)


def is_rest(request):
    return "tagging" in f"{request.operation} {request.target}"


@EACH_PARSER
async def test_a_dtd_or_deep_nesting_is_refused_at_once(vcenter, vsphere, method, status, body):
    envelope = body.decode().rpartition("?>")[2]
    bad = {dtd + envelope.replace("TEXT", "&e;"): "has a DTD" for dtd in DTDS}
    bad[envelope.replace("TEXT", "<a>" * 101 + "</a>" * 101)] = "nested more than 100 deep"
    for reply, message in bad.items():
        vcenter.inject(Fault.reply(status, reply), when=of(method))
        with pytest.raises(ConnectionFailed, match=message):
            await vsphere.read("/dc", "name")
    assert now() < 1


async def test_json_that_is_nested_too_deep(vcenter, vsphere):
    for depth in (101, 100_000):
        vcenter.inject(Fault.reply(200, '{"value":' * depth + "1" + "}" * depth), when=is_rest)
        with pytest.raises(ConnectionFailed, match="nested more than 100 deep"):
            await vsphere.get(TagCategory(name="a"))


async def test_a_read_that_never_ends(vcenter, vsphere, monkeypatch):
    monkeypatch.setattr(limits, "PAGES", 5)
    page = Collector.RetrieveResult(token="more", objects=PAGE.objects)
    for method in (READ, f"Continue{READ}"):
        vcenter.inject(answer(method, page), when=of(method), times=20)
    with pytest.raises(ConnectionFailed, match="has not ended after 5 pages"):
        await vsphere.read("/dc", "name")


async def test_a_long_message_is_cut(vcenter, vsphere):
    words = "no://a b" * 100_000
    detail = vmodl.LocalizableMessage(key="k", message=words)
    vcenter.inject(refusal(vim.fault.NotFound(msg=words, faultMessage=[detail])), when=of(FIND))
    body = {"type": words, "value": {"messages": [{"default_message": words}]}}
    vcenter.inject(Fault.reply(400, json.dumps(body)), when=is_rest)
    for call in (vsphere.read("/dc", "name"), vsphere.get(TagCategory(name="a"))):
        with pytest.raises(OperationFailed, match="no://a bno") as caught:
            await call
        assert max(len(caught.value.message), len(caught.value.code)) < 17_000


async def test_a_fault_that_pyvmomi_does_not_know_keeps_its_message(vcenter, vsphere):
    vcenter.inject(Fault.reply(500, FAULT.replace(b"NoPermission", b"Newer")), when=of(FIND))
    with pytest.raises(OperationFailed, match="TEXT"):
        await vsphere.read("/dc", "name")


async def test_a_write_with_an_unreadable_result_has_an_unknown_outcome(vcenter, vsphere):
    body = answer("CreateFolder", vim.Folder("group-1"))._answer.body.replace(b'"Folder"', b'"?"')
    vcenter.inject(Fault.reply(200, body, acts=True), when=of("CreateFolder"))
    with pytest.raises(OutcomeUnknown, match="pyvmomi can read"):
        await vsphere.call("/dc/vm", "CreateFolder", name="new")
    assert len(vcenter.writes) == 1


@settings(max_examples=200)
@given(st.tuples(st.just(200), damaged(RESULT)) | st.tuples(st.just(500), damaged(FAULT)))
def test_a_damaged_reply_is_read_or_judged(reply):
    status, body = reply
    with suppress(Garbled, Failure):
        result = Codec("vim.version.v8_0_3_0").decode(READ, Reply(status, {}, body))
        assert status == 200 or classify(result).error.message


JUNK = st.sampled_from([None, 7, "text", [], [7], {}, {"default_message": None}])
ERRORS = st.fixed_dictionaries({"messages": JUNK | st.lists(JUNK, max_size=2)})


@settings(max_examples=60)
@given(st.sampled_from([400, 401, 404]), JUNK, JUNK | ERRORS)
def test_any_rest_error_gets_a_verdict_and_a_message(status, type, value):
    reply = Reply(status, {}, json.dumps({"type": type, "value": value}).encode())
    with pytest.raises(Failure) as caught:
        rest_replies.decode(reply, is_wrapped=True, is_patient=True)
    assert caught.value.error.message
    assert isinstance(caught.value.error.code, str | None)


@given(st.text("%/\\25fFcC é"))
def test_a_name_is_one_step_of_a_path(name):
    assert "/" not in escape(name)
    assert unescape(escape(name)) == name


async def test_a_bad_path_is_refused_or_not_found(vsphere):
    for step in ("..", "%2f", "%", "<a>&e;", "]]>", "\0", "\ud800", "\r\n", "é", "a" * 9000):
        with pytest.raises((InvalidSpec, NotFound)):
            await vsphere.read(f"/dc/{step}", "name")


@pytest.mark.parametrize(
    "form", ["\ufeff{host}\r\n", " https://{host}/sdk/ ", "{user}:{password}@{host}/sdk"]
)
async def test_the_variables_as_people_set_them(vcenter, monkeypatch, form):
    vcenter.password = vcenter._sessions.password = "pä:ß@ <&>/#€"
    variables = vcenter.env()
    parts = {"user": vcenter.username, "password": vcenter.password}
    variables["VSPHERE_SERVER"] = form.format(host=variables["VSPHERE_SERVER"], **parts)
    variables["VSPHERE_PASSWORD"] = "" if "@" in form else f"\ufeff{vcenter.password}\r\n\r\n"
    use_env(monkeypatch, variables)
    async with VSphere.from_env() as vsphere:
        assert await vsphere.read("/dc", "name") == {"name": "dc"}
        assert await vsphere.get(TagCategory(name="absent")) is None


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"VSPHERE_PASSWORD": "hunter2\udce4"}, "password is not UTF-8"),
        ({"VSPHERE_SERVER": '"127.0.0.1"'}, "quotation marks"),
        ({"VSPHERE_SERVER": "<your vCenter>"}, "not a host name"),
    ],
)
def test_a_bad_variable_is_named_and_not_quoted(monkeypatch, variables, message):
    login = {"VSPHERE_SERVER": "127.0.0.1", "VSPHERE_USER": "u", "VSPHERE_PASSWORD": "hunter2"}
    use_env(monkeypatch, login | variables)
    with pytest.raises(InvalidSetting, match=message) as caught:
        VSphere.from_env()
    assert "hunter2" not in str(caught.value)
