"""What a category's tags may be put on."""

import pytest

from cloudsync import InvalidSpec
from cloudsync.testing import VSphereSimulator
from cloudsync.vsphere import TagCategory
from tests.support import no_writes

LIBRARY = "com.vmware.content.Library"


@pytest.mark.parametrize(("version", "prefix"), [("7.0.3.0", "urn:vim25:"), ("6.7", "")])
async def test_types_get_the_prefix_that_storage_policies_need(version, prefix):
    first = TagCategory(name="tier", object_types=["Datastore", LIBRARY])
    more = TagCategory(name="tier", object_types=[LIBRARY, "StoragePod", "urn:vim25:Datastore"])
    async with VSphereSimulator(api_version=version) as vcenter, vcenter.client() as vsphere:
        await vsphere.ensure(first)
        made = await vsphere.ensure(more)
        stored = vcenter._rest.tags._records["category"][made.id]["associable_types"]
        assert stored == [f"{prefix}Datastore", LIBRARY, f"{prefix}StoragePod"]
        assert made.object_types == ("Datastore", LIBRARY, "StoragePod")
        with no_writes(vcenter):
            await vsphere.ensure(more)


async def test_no_types_never_means_all_types(vsphere):
    with pytest.raises(InvalidSpec, match="object_types: .*leave it out"):
        TagCategory(name="c", object_types=[])
    assert (await vsphere.ensure(TagCategory(name="c"))).object_types is None
