"""Children written through their parent, and requests that rights or policy refuse."""

import pytest

from tests.testing.azure.arm import NET, SUBNET, child, network, resource, route, rule

NSG, TABLE = "networkSecurityGroups/g", "routeTables/t"
PARENTS = {"subnets": NET, "securityRules": NSG, "routes": TABLE}


def subnet(prefix="10.0.8.0/24", **properties):
    return child("bad", addressPrefix=prefix, **properties)


@pytest.mark.parametrize(
    ("collection", "body", "code", "is_named"),
    [
        ("subnets", subnet("10.0.1.128/25"), "NetcfgSubnetRangesOverlap", True),
        ("subnets", subnet("10.0.0.0/20"), "NetcfgSubnetRangesOverlap", True),
        ("subnets", subnet("10.9.0.0/24"), "NetcfgSubnetRangeOutsideVnet", True),
        ("subnets", subnet(routeTable={"id": "/nowhere"}), "InvalidResourceReference", True),
        ("subnets", subnet(addressPrefixes=["10.0.9.0/24"]), "InvalidRequestFormat", True),
        (
            "subnets",
            subnet(serviceEndpoints=[{"service": "Storage"}]),
            "SubnetHasServiceEndpointWithInvalidServiceName",
            True,
        ),
        (
            "subnets",
            subnet(delegations=[child("d", serviceName="web")]),
            "InvalidServiceNameOnDelegation",
            True,
        ),
        ("securityRules", rule("bad", 100), "SecurityRuleConflict", True),
        ("securityRules", rule("bad-", 200), "InvalidResourceName", True),
        ("securityRules", rule("bad", 5000), "SecurityRuleInvalidPriority", False),
        (
            "securityRules",
            rule("bad", 200, destinationPortRange="80,443"),
            "SecurityRuleInvalidPortRange",
            False,
        ),
        (
            "securityRules",
            rule("bad", 200, sourceAddressPrefix="10.1.1.1/8"),
            "SecurityRuleInvalidAddressPrefix",
            False,
        ),
        (
            "securityRules",
            rule("bad", 200, sourceAddressPrefix=None, sourceAddressPrefixes=["Internet"]),
            "SecurityRuleParameterContainsUnsupportedValue",
            True,
        ),
        (
            "securityRules",
            rule("bad", 200, sourcePortRanges=["80"]),
            "SecurityRuleParametersConflict",
            True,
        ),
        ("routes", route("bad"), "RouteConflict", True),
    ],
)
async def test_a_bad_child_gets_one_answer_by_either_way(arm, collection, body, code, is_named):
    await arm.create(NET, network(a="10.0.1.0/24"))
    await arm.create(NSG, resource(securityRules=[rule("good")]))
    await arm.create(TABLE, resource(routes=[route("good")]))
    parent = PARENTS[collection]
    before, whole = arm.sim.resource(arm.id(parent)), (await arm.get(parent)).body
    whole["properties"][collection].insert(0, body)

    for refused in (
        await arm.put(f"{parent}/{collection}/{body['name']}", body),
        await arm.put(parent, whole),
    ):
        assert (refused.status, refused.code) == (400, code)
        assert ("bad" in refused.message.replace(arm.sim.subscription_id, "")) == is_named
    assert arm.sim.resource(arm.id(parent)) == before


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize(
    ("by", "code"), [("role", "AuthorizationFailed"), ("policy", "RequestDisallowedByPolicy")]
)
async def test_a_denial_spares_children_and_other_methods(arm, by_id, by, code):
    target = arm.id(NET).upper() if by_id else "Microsoft.Network/virtualNetworks"
    allow = arm.sim.deny(["PUT", "PATCH"], target, by=by)
    refused = await arm.put(NET, network())
    assert (refused.status, refused.code) == (403, code)
    assert len((await arm.get(NET)).properties["subnets"]) == 1
    await arm.create(SUBNET, child(addressPrefix="10.0.5.0/24"))
    assert (await arm.put(f"{NET}2", network())).status == (201 if by_id else 403)
    allow()
    assert (await arm.put(NET, network())).status == 200


async def test_a_policy_can_look_at_the_body(arm):
    arm.sim.deny("PUT", "Microsoft.Network/routeTables", by="policy", when=lambda b: "tags" in b)
    assert (await arm.put(TABLE, resource() | {"tags": {}})).status == 403
    assert (await arm.put(TABLE, resource())).status == 201


async def test_writing_a_parent_takes_the_right_to_join_what_any_child_refers_to(arm):
    await arm.create(NSG, resource())
    await arm.create(SUBNET, child(addressPrefix="10.0.0.0/24", networkSecurityGroup=arm.ref(NSG)))
    arm.sim.deny("JOIN", arm.id(NSG))
    assert (await arm.put(NET, (await arm.get(NET)).body)).code == "LinkedAuthorizationFailed"
    await arm.create(f"{NET}/subnets/b", child(addressPrefix="10.0.1.0/24"))
    await arm.create(NSG, (await arm.get(NSG)).body)


async def test_a_misspelt_denial_is_an_error(arm):
    with pytest.raises(ValueError, match="methods must be among"):
        arm.sim.deny("write", arm.id(NET))
    with pytest.raises(ValueError, match="by must be one of"):
        arm.sim.deny("PUT", arm.id(NET), by="lock")
