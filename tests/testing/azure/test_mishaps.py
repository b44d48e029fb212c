"""Failures, lag, tokens and scaled time."""

import asyncio

import pytest

from tests.testing.azure.arm import NET, SUBNET, child, interface, resource, with_network

TABLE = "routeTables/t"


async def test_a_planned_failure_waits_for_its_target_and_a_new_put_repairs_it(arm):
    arm.sim.fail_next_operation("InternalServerError", "Oops.", target=arm.id(SUBNET).upper())
    await arm.create(TABLE, resource())
    body = child(addressPrefix="10.0.0.0/24")
    assert (await arm.outcome(await arm.put(SUBNET, body)))["status"] == "Failed"
    refused = await arm.put("networkInterfaces/nic", interface(arm.ref(SUBNET)))
    assert "is in Failed state" in refused.detail["message"]
    assert (await arm.create(SUBNET, body)).properties["provisioningState"] == "Succeeded"


async def test_a_repair_that_ends_at_once_changes_the_etag_with_the_state(arm):
    await arm.create(SUBNET, child(addressPrefix="10.0.0.0/24"))
    nic, body = "networkInterfaces/nic", interface(arm.ref(SUBNET))
    arm.sim.fail_next_operation("InternalServerError", "Oops.")
    await arm.outcome(await arm.put(nic, body))
    failed = await arm.get(nic)
    assert failed.properties["provisioningState"] == "Failed"
    condition = {"If-Match": failed.body["etag"]}
    assert [(await arm.put(nic, body, condition)).status for _ in range(2)] == [200, 412]


async def test_a_failed_delete_leaves_the_resource_and_shows_at_the_location(arm):
    arm.sim.fail_next_operation("InternalServerError", "Oops.")
    location = (await arm.delete(NET)).headers["Location"]
    assert (await arm.get(location)).status == 202
    await asyncio.sleep(10)
    assert (await arm.get(location)).code == "InternalServerError"
    assert (await arm.get(NET)).properties["provisioningState"] == "Failed"


@pytest.mark.parametrize("is_group", [False, True])
async def test_a_new_resource_can_read_as_absent_for_a_while(arm, is_group):
    target = f"{arm.group}2" if is_group else arm.id(TABLE)
    arm.sim.hide_next_create(20)
    await arm.send("PATCH", NET, {"tags": {}})
    await arm.put(target, resource())
    await asyncio.sleep(19)
    assert (await arm.get(target)).status == 404
    listed = await arm.get(target.rpartition("/")[0])
    assert target not in [entry["id"] for entry in listed.body["value"]]
    await asyncio.sleep(2)
    assert (await arm.get(target)).status == 200


async def test_looking_changes_nothing(arm):
    logged = len(arm.sim.requests)
    arm.sim.resource(arm.id(NET))["properties"]["addressSpace"].clear()
    assert arm.sim.resource(arm.id("virtualNetworks/absent")) is None
    assert arm.sim.resources() == [arm.group, arm.id(NET), arm.id(SUBNET)]
    assert len(arm.sim.requests) == logged
    assert arm.sim.resource(arm.id(NET)) == (await arm.get(NET)).body
    assert (await arm.get(NET)).properties["addressSpace"] == {"addressPrefixes": ["10.0.0.0/16"]}


async def test_bad_tokens_get_a_401_and_a_new_one_works(arm):
    old = await arm.sim.credential.get_token()
    arm.sim.expire_tokens()
    for authorization, code in [
        (f"Bearer {old.token}", "ExpiredAuthenticationToken"),
        ("Bearer invented", "InvalidAuthenticationToken"),
        ("", "AuthenticationFailed"),
    ]:
        refused = await arm.send("GET", NET, headers={"Authorization": authorization})
        assert (refused.status, refused.code) == (401, code)
        assert refused.headers["WWW-Authenticate"].startswith("Bearer ")
    assert (await arm.get(NET)).status == 200


@pytest.mark.parametrize(("scale", "retry_after"), [(0.5, "5"), (0.01, None)])
async def test_time_scale_shortens_operations_and_retry_after(scale, retry_after):
    async with with_network(time_scale=scale) as arm:
        assert (await arm.delete(NET)).headers.get("Retry-After") == retry_after
        await asyncio.sleep(7 * scale)
        assert (await arm.get(NET)).properties["provisioningState"] == "Deleting"
        await asyncio.sleep(2 * scale)
        assert (await arm.get(NET)).status == 404


async def test_env_describes_the_simulator(arm):
    sim = arm.sim
    assert sim.env() == {
        "AZURE_SUBSCRIPTION_ID": sim.subscription_id,
        "AZURE_TENANT_ID": sim.tenant_id,
        "AZURE_CLIENT_ID": sim.client_id,
        "AZURE_CLIENT_SECRET": sim.client_secret,
        "AZURE_AUTHORITY_HOST": sim.url,
        "AZURE_RESOURCE_MANAGER_URL": sim.url,
        "AZURE_CA_FILE": str(sim.ca_file),
    }
