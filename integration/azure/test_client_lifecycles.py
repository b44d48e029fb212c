"""The client on whole lives of resources, from recordings that it was not written against."""

import pytest

from cloudsync import OperationFailed
from cloudsync.azure import NetworkSecurityGroup, PublicIP, RouteTable, VirtualNetwork
from cloudsync.azure.ids import ArmId
from integration.azure.client_replay import monitor, path, replaying

LIVES = {
    "nsg": (NetworkSecurityGroup, {"tags": {"foo": "doo"}}),
    "public-ip": (PublicIP, {}),
    "route-table": (RouteTable, {"tags": {"foo": "doo"}}),
    "vnet": (VirtualNetwork, {"address_space": ["192.168.0.0/16"]}),
}


@pytest.mark.parametrize("name", LIVES)
async def test_a_create_a_rerun_and_a_delete(recording, stand_in, name):
    put, _, read, delete, *rest = recording(f"azure-lifecycles/{name}")
    (kind, fields), id = LIVES[name], path(put)
    spec = kind(id=id, location=put["request"]["location"], **fields)
    # Only one recording has the read that finds it gone.
    gone = [] if rest[-1]["status"] == 404 else [stand_in(id)]
    script = stand_in(id), put, read, read, read, delete, *rest, *gone
    async with replaying(*script) as (arm, azure):
        made, again = await azure.ensure(spec), await azure.ensure(spec)
        assert await azure.delete(spec)
    assert (made.created, again.created, again.changes) == (True, False, ())
    assert made.id == read["body"]["id"]
    assert getattr(made, "address", None) == read["body"]["properties"].get("ipAddress")
    assert [each.operation for each in arm.writes] == ["PUT", "DELETE"]
    assert arm.writes[0].arguments == {k: v for k, v in put["request"].items() if k != "name"}
    polls = [each.target for each in arm.requests if "/operations/" in each.target]
    assert polls == [monitor(delete) for each in rest if each["status"] == 200]


async def test_a_vnet_whose_subnet_is_in_use_is_not_deleted(recording, stand_in):
    absent, put, _, read, refusal = recording("azure-lifecycles/vnet-delete-refused")
    spec = VirtualNetwork(id=path(put), location="westus2", address_space=["10.0.0.0/8"])
    user = ArmId.parse(spec.id).resource_group.child(
        "Microsoft.Network/applicationGateways", "appgatewaytest"
    )
    script = absent, put, read, read, refusal, stand_in(user, "AuthorizationFailed")
    async with replaying(*script) as (arm, azure):
        assert (await azure.ensure(spec)).created
        with pytest.raises(OperationFailed, match="in use by .*/appgatewaytest/") as caught:
            await azure.delete(spec, cascade=True)
    assert caught.value.code == "InUseSubnetCannotBeDeleted"
    assert [each.operation for each in arm.writes] == ["PUT", "DELETE"]


def test_no_lifecycle_is_left_out(recorded_names):
    assert set(recorded_names("azure-lifecycles")) == {*LIVES, "vnet-delete-refused"}
