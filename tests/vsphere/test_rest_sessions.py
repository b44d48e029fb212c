"""HTTP 403 over REST, which can mean an ended session as well as a lack of rights."""

import asyncio

import pytest

from cloudsync import OperationFailed
from cloudsync.testing import Fault
from cloudsync.testing.vsphere.json_replies import error
from cloudsync.vsphere import Tag, TagCategory
from tests.support import now, of, sent
from tests.vsphere.support import just_before, stack_of

LOG_IN = "POST /rest/com/vmware/cis/session"
CREATE_TAG = "POST /rest/com/vmware/cis/tagging/tag"
ENV = TagCategory(name="env")
DENIED = Fault.reply(403, error(403, "unauthorized").body)


@pytest.fixture(autouse=True)
def ended_sessions_answer_403(vcenter):
    vcenter._rest.without_session = 403, "unauthorized"


async def test_an_ended_session_costs_all_callers_one_login(vcenter, vsphere):
    await vsphere.ensure(ENV)
    tags = [await vsphere.ensure(Tag(category=ENV, name=f"t{n}")) for n in range(10)]
    for logins in (2, 3):
        vcenter.expire_sessions()
        found = await asyncio.gather(*map(vsphere.get, tags))
        assert [each.id for each in found] == [each.id for each in tags]
        assert len(sent(vcenter, LOG_IN)) == logins


async def test_a_write_that_meets_an_ended_session_is_made_once(vcenter, vsphere):
    await vsphere.ensure(ENV)
    just_before(vcenter, CREATE_TAG, vcenter.expire_sessions)
    assert (await vsphere.ensure(Tag(category=ENV, name="prod"))).created
    assert [each.status for each in sent(vcenter, CREATE_TAG)] == [403, 200]


async def test_an_ended_session_does_not_hide_a_stacks_dropped_tags(vcenter, vsphere):
    await stack_of(vsphere, ENV).apply()
    vcenter.expire_sessions()
    await stack_of(vsphere).apply(prune=True)
    assert vcenter._rest.tags._records["category"] == {}


async def test_a_lack_of_rights_is_a_prompt_error_that_harms_no_other_call(vcenter, vsphere):
    await vsphere.ensure(ENV)
    vcenter.inject(DENIED, when=of(CREATE_TAG), times=1000)
    with pytest.raises(OperationFailed, match=f"lacks a privilege for {CREATE_TAG}"):
        await vsphere.ensure(Tag(category=ENV, name="prod"))
    assert (len(sent(vcenter, LOG_IN)), len(sent(vcenter, CREATE_TAG)), now()) == (2, 2, 0)

    denied = [vsphere.ensure(Tag(category=ENV, name=f"t{n}")) for n in range(20)]
    allowed = [vsphere.ensure(TagCategory(name=f"c{n}")) for n in range(20)]
    outcomes = await asyncio.gather(*denied, *allowed, return_exceptions=True)
    assert all("lacks a privilege" in str(each) for each in outcomes[:20])
    assert all(each.created for each in outcomes[20:])
    await vsphere.get(ENV)
    assert vcenter.open_sessions == 2  # One over SOAP, and one over REST.
