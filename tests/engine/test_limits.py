"""Input past the stated limits is refused, and malformed input raises only our errors."""

import asyncio
import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloudsync import CloudsyncError, ConnectionFailed, InvalidSetting, InvalidSpec
from cloudsync.azure import GenericResource, PublicIP, ResourceGroup
from cloudsync.azure.ids import ArmId
from cloudsync.azure.wire.classifier import classify
from cloudsync.foundation import limits
from cloudsync.foundation.durations import to_seconds
from cloudsync.foundation.settings import read_lines
from cloudsync.http.failures import Failure
from cloudsync.http.parsing import parse_json
from cloudsync.testing import Fault
from tests.support import now, of

IP = PublicIP(group="rg", name="ip")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=20),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["code", "message", "details", "x"]), inner)
    ),
    max_leaves=8,
)


@pytest.mark.parametrize("compressed", [False, True])
async def test_a_reply_that_is_too_large_is_refused_at_once(arm, azure, monkeypatch, compressed):
    monkeypatch.setattr(limits, "REPLY_BYTES", 2**20)
    body, headers = b" " * 2**21, {}
    if compressed:
        body, headers = gzip.compress(body), {"Content-Encoding": "gzip"}
    arm.inject(Fault.reply(200, body, headers=headers))
    with pytest.raises(ConnectionFailed, match="the reply is over 1 MiB"):
        await azure.get(IP)
    assert now() == 0


async def test_a_write_whose_reply_is_too_large_is_settled_by_looking(
    arm, azure, group, monkeypatch
):
    monkeypatch.setattr(limits, "REPLY_BYTES", 2**20)
    arm.inject(Fault.reply(200, b" " * 2**21, acts=True), when=of("PUT"))
    assert ((await azure.ensure(IP)).created, len(arm.writes)) == (True, 2)


@pytest.mark.parametrize("depth", [101, 100_000])
async def test_a_reply_that_is_nested_too_deep(arm, azure, depth):
    arm.inject(Fault.reply(200, '{"a":' * depth + "1" + "}" * depth))
    with pytest.raises(ConnectionFailed, match="nested more than 100 deep"):
        await azure.get(IP)


@pytest.mark.parametrize(
    ("limit", "inside", "past", "message"),
    [
        ("NODES", [[], {}, "abc", 0], [{"a": 0}] * 3, "has more than 9 nodes"),
        ("NODES", {"a": {"b": [1, 2]}}, list(range(9)), "has more than 9 nodes"),
        ("JSON_BYTES", "7 bytes", "8  bytes", "is over"),
    ],
)
def test_json_is_measured_before_it_is_parsed(monkeypatch, limit, inside, past, message):
    monkeypatch.setattr(limits, limit, 9)
    assert parse_json(json.dumps(inside).encode()) == inside
    with pytest.raises(Failure) as caught:
        parse_json(json.dumps(past).encode()[:-1] + b"?")
    assert message in caught.value.error.message


async def test_a_list_that_never_ends(arm, azure, group, monkeypatch):
    monkeypatch.setattr(limits, "PAGES", 5)
    endless = Fault.reply(200, json.dumps({"value": [], "nextLink": "https://host/resources"}))
    arm.inject(endless, when=lambda request: not request.target.endswith("/rg"), times=None)
    with pytest.raises(ConnectionFailed, match="has not ended after 5 pages"):
        await anext(azure.list(PublicIP))
    with pytest.raises(ConnectionFailed, match="has not ended after 5 pages"):
        await azure.delete(group)


async def test_a_long_message_is_cut(arm, azure):
    error = {"error": {"code": "No", "message": "/subscriptions/a " * 100_000}}
    arm.inject(Fault.reply(400, json.dumps(error)))
    with pytest.raises(CloudsyncError, match=r"/a \.\.\. \[No") as caught:
        await azure.get(IP)
    assert len(caught.value.message) < 17_000


def test_text_that_is_too_long_or_too_deep(tmp_path):
    with pytest.raises(InvalidSpec, match="up to 8,000 characters"):
        ResourceGroup(name="rg", location="x" * 8001)
    with pytest.raises(InvalidSpec, match="up to 16,777,216 characters"):
        ResourceGroup(name="rg", tags={"a": "x" * (2**24 + 1)})
    body = {}
    body["itself"] = body
    with pytest.raises(InvalidSpec, match="nested more than 100 deep"):
        GenericResource(
            id="/subscriptions/s/providers/A.B/c/d", api_version="2020-01-01", body=body
        )
    (path := tmp_path / "auth").write_bytes(b"a" * (2**20 + 1))
    with pytest.raises(InvalidSetting, match="is over 1 MiB"):
        read_lines(path, "the login file")


def damaged(value):
    """Each copy of some JSON that has one member missing, or of another type."""
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for key, member in members:
        inner = damaged(member) if isinstance(member, dict | list) else ()
        for other in (None, [7] if isinstance(member, str) else "s3cret", *inner):
            copy = value.copy()
            copy[key] = other
            yield copy


async def test_a_reply_with_a_missing_or_mistyped_field_raises_only_our_errors(arm, azure, group):
    replies = list(damaged(arm.resource((await azure.ensure(IP)).id)))
    for reply in replies:
        arm.inject(Fault.reply(200, json.dumps(reply)))
    results = await asyncio.gather(*(azure.get(IP) for _ in replies), return_exceptions=True)
    errors = [each for each in results if isinstance(each, Exception)]
    assert {type(each) for each in errors} == {CloudsyncError}
    assert "s3cret" not in repr([(each, each.__cause__, each.__context__) for each in errors])


@settings(max_examples=60)
@given(st.sampled_from([None, 400, 401, 409, 429, 500]), JSON)
def test_any_error_of_azure_s_gets_a_verdict_and_a_message(status, error):
    assert classify(status, error, request_id=None, hinted=False).error.message


SEGMENTS = st.sampled_from(["subscriptions", "resourceGroups", "providers", "..", "", "a?b", "%2f"])


@given(st.lists(SEGMENTS | st.text(max_size=3), max_size=4), st.booleans())
def test_an_id_is_refused_or_names_exactly_what_it_spells(tail, in_provider):
    start = "/subscriptions/s/resourceGroups/g" + "/providers/A.B" * in_provider
    text = "/".join([start, *tail])
    if id := ArmId.find(text):
        assert id.key == text.strip().removesuffix("/").lower()
        assert not {"..", ".", ""} & set(str(id).split("/")[1:])
        assert not set("?#%") & set(str(id))


@given(
    st.text("0123456789.dhmins -e", max_size=12) | st.integers() | st.floats() | st.just(10**400)
)
def test_a_duration_is_refused_or_not_negative(duration):
    with suppress(InvalidSetting):
        assert to_seconds(duration) >= 0
