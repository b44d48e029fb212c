"""Beside many tags and VMs, a client sends few requests, and nothing that it knows is stale."""

import pytest
from pyVmomi import vim, vmodl

from cloudsync import InvalidSpec, NotFound
from cloudsync.testing import Fault, VSphereSimulator
from cloudsync.vsphere import Folder, Tag, TagCategory, VirtualMachine
from cloudsync.vsphere.wire import inventory, tagging
from tests.support import of, sent
from tests.vsphere.support import changes_in, named, refusal, stack_of, web

PROD = Tag(category="env", name="prod")
NINE = "9.0.0.0"


class Site:
    def __init__(self, vcenter, client, stranger):
        self.vcenter, self.client, self.stranger = vcenter, client, stranger

    def add_tags(self, count):
        tags, blank = self.vcenter._rest.tags, {"description": ""}
        category = {"name": "other", "cardinality": "MULTIPLE", "associable_types": []}
        tags._create("category", blank | category)
        *_, id = tags._records["category"]
        for number in range(count):
            tags._create("tag", blank | {"name": f"t{number}", "category_id": id})

    def add_vms(self, count):
        return [self.vcenter.add_vm(f"other-{number}") for number in range(count)]

    async def rename(self, tag, name):
        path = f"/rest/{tagging.TAG}/id:{(await self.stranger.get(tag)).id}"
        await self.stranger.call(path, "PATCH", update_spec={"name": name})

    async def requests_of(self, call):
        self.vcenter.requests.clear()
        await call
        return len(self.vcenter.requests)


@pytest.fixture
async def site(request, monkeypatch):
    """Four VMs are many here, and five fill a page."""
    monkeypatch.setattr(inventory, "_MANY", 3)
    version = getattr(request, "param", "8.0.3.0")
    async with (
        VSphereSimulator(time_scale=0, page_size=5, api_version=version) as vcenter,
        vcenter.client() as client,
        vcenter.client() as stranger,
    ):
        yield Site(vcenter, client, stranger)


@pytest.fixture
async def tagged(site):
    site.add_tags(30)
    await stack_of(site.stranger, TagCategory(name="env"), PROD, name="tags").apply()
    await stack_of(site.stranger, web(tags=[PROD])).apply()
    return site


on_both = pytest.mark.parametrize("site", ["8.0.3.0", NINE], indirect=True)
on_nine = pytest.mark.parametrize("site", [NINE], indirect=True)
by_either_name = pytest.mark.parametrize("tag", ["prod", PROD], ids=["bare", "spec"])


@by_either_name
async def test_a_diff_reads_only_the_vms_own_tags(tagged, tag):
    assert await tagged.requests_of(tagged.client.diff(web(tags=[tag]))) <= 15
    assert await tagged.requests_of(tagged.client.diff(web(tags=[tag]))) <= 7


async def test_a_known_bare_name_is_not_searched_for_again(tagged):
    new = web(name="new", tags=["prod"])
    await tagged.client.diff(new)
    assert await tagged.requests_of(tagged.client.diff(new)) <= 11


@on_nine
async def test_a_stack_searches_all_tags_in_one_request_on_vcenter_9(tagged):
    stack = stack_of(tagged.client, web(tags=["prod"]))
    assert not await stack.plan()
    assert await tagged.requests_of(stack.plan()) <= 18


@on_nine
async def test_a_tag_that_the_pages_lack_is_read_by_its_id(tagged, monkeypatch):
    monkeypatch.setattr(tagging, "_PAGE", 20)
    stack = stack_of(tagged.client, TagCategory(name="env"), name="tags")
    pages = "GET /api/vcenter/tagging/tags"
    whole = await stack.plan()
    assert "prod" in str(whole)
    assert len(sent(tagged.vcenter, pages)) >= 2
    for fault in (Fault.reply(404), Fault.reply(200, b'{"items": []}')):
        tagged.vcenter.inject(fault, when=of(pages))
        assert str(await stack.plan()) == str(whole)


@on_both
@by_either_name
async def test_a_tag_that_is_renamed_remade_or_deleted_gives_a_true_plan(tagged, tag):
    client, stranger, spec = tagged.client, tagged.stranger, web(tags=[tag])
    assert not await client.diff(spec)
    await tagged.rename(PROD, "former")
    assert isinstance((await client.diff(web(name="new", tags=[tag]))).refusal, NotFound)
    former, remade = (
        await stranger.get(Tag(category="env", name="former")),
        await stranger.ensure(PROD),
    )
    assert changes_in(await client.diff(spec)) == {
        "tags.former": (former.id, None, None),
        "tags.prod": (None, remade.id, None),
    }
    await stranger.delete(PROD)
    with pytest.raises(NotFound):
        await client.diff(spec)
    await tagged.rename(former, "prod")
    assert not await client.diff(spec)


async def test_a_new_namesake_makes_a_bare_name_ambiguous_unless_the_vm_has_the_tag(tagged):
    new = web(name="new", tags=["prod"])
    assert not (await tagged.client.diff(new)).refusal
    await tagged.stranger.ensure(Tag(category="other", name="prod"))
    assert "2 categories" in str((await tagged.client.diff(new)).refusal)
    assert not await tagged.client.diff(web(tags=["prod"]))


@on_both
async def test_a_plan_sees_a_tag_that_another_process_has_claimed_for_its_stack(tagged):
    """Which is why no client may remember that a tag is not its stack's."""
    stack = stack_of(tagged.client, web(tags=[PROD]))
    assert not await stack.plan()
    await stack_of(tagged.stranger, Tag(category="other", name="t7"), claim=True).apply()
    assert "t7" in str(await stack.plan())


async def test_a_create_and_a_plan_cost_no_more_beside_many_vms(site):
    site.add_vms(40)
    stack = stack_of(site.client, web())
    await stack.apply()
    assert len(sent(site.vcenter, "CreatePropertyCollector")) == 2  # And one is for the tasks.
    assert await site.requests_of(site.client.ensure(web(name="second"))) <= 16
    assert await site.requests_of(stack.plan()) <= 11


async def source_of(site, template):
    """The id of what a new VM is cloned from."""
    name = f"new-{len(sent(site.vcenter, 'CloneVM_Task'))}"
    await site.client.ensure(web(name=name, template=template))
    return sent(site.vcenter, "CloneVM_Task")[-1].target


@pytest.mark.parametrize("after_a_plan", [False, True])
async def test_a_renamed_remade_or_deleted_template_is_found_as_it_is_now(site, after_a_plan):
    first, second, *_ = site.add_vms(6)
    if after_a_plan:  # Whose search has read the names too.
        await stack_of(site.client, named("other-5")).plan()
    assert await source_of(site, "other-0") == first.id
    await site.stranger.call(VirtualMachine(id=first.id), "Rename_Task", newName="gold")
    await site.stranger.call(VirtualMachine(id=second.id), "Rename_Task", newName="other-0")
    assert await source_of(site, "other-0") == second.id
    await site.stranger.delete(VirtualMachine(id=first.id))
    with pytest.raises(NotFound):
        await source_of(site, "gold")
    remade = site.vcenter.add_vm("gold")
    assert await source_of(site, "gold") == remade.id
    folder = await site.stranger.ensure(Folder(name="f"))
    await site.stranger.ensure(web(name="gold", folder=folder))
    with pytest.raises(InvalidSpec, match="could be any of"):
        await source_of(site, "gold")


async def test_a_plan_sees_the_vms_that_another_process_gives_its_stack_or_deletes(site):
    site.add_vms(6)
    site.vcenter.add_vm("gold", template=True)
    stack = stack_of(site.client, web())
    await stack.apply()
    assert not await stack.plan()
    await stack_of(site.stranger, named("other-3"), named("gold"), claim=True).apply()
    await stack_of(site.stranger, web(name="extra")).apply()
    plan = str(await stack.plan())
    assert all(name in plan for name in ("other-3", "gold", "extra"))
    await stack_of(site.stranger, web()).apply(prune=True, allow_data_loss=True)
    assert not await stack.plan()


@pytest.mark.parametrize(
    "trouble",
    [
        Fault.drop_after(),
        refusal(vmodl.query.InvalidCollectorVersion()),
        refusal(vim.fault.NotAuthenticated()),
        "restart",
    ],
    ids=["lost reply", "stale version", "expired login", "restart"],
)
async def test_news_of_a_rename_survives_trouble_with_the_collector(site, trouble):
    first, *_ = site.add_vms(6)
    assert not (await site.client.diff(web(template="other-0"))).refusal
    await site.stranger.call(VirtualMachine(id=first.id), "Rename_Task", newName="gold")
    if trouble == "restart":
        site.vcenter.restart()
    else:
        site.vcenter.inject(trouble, when=is_one_look)
    assert not (await site.client.diff(web(template="gold"))).refusal
    assert (await site.client.diff(web(template="other-0"))).refusal


def is_one_look(request):
    return (
        request.operation == "WaitForUpdatesEx" and not request.arguments["options"].maxWaitSeconds
    )
