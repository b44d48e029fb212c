"""The client, answered only with replies that real Azure gave.

The recorded clients read less often than ours, so a script says which recorded reply answers each
request. A read that was never recorded gets a real 404 or 403, or the body of a real PUT reply.
"""

import json
import time
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
from azure.core.credentials import AccessToken
from yarl import URL

from cloudsync import REMOVE, NotFound, OperationFailed
from cloudsync.azure import (
    Azure,
    NetworkInterface,
    NetworkSecurityGroup,
    PublicIP,
    ResourceGroup,
    RouteTable,
    Subnet,
    VirtualNetwork,
    VirtualNetworkGateway,
)
from cloudsync.azure.classifier import classify
from cloudsync.azure.ids import ArmId
from cloudsync.core.failures import Verdict
from cloudsync.testing.faults import Reply
from integration.scripted import Scripted

KINDS = {
    kind._type.lower(): kind
    for kind in (
        *(ResourceGroup, VirtualNetwork, Subnet, NetworkSecurityGroup, RouteTable, PublicIP),
        *(NetworkInterface, VirtualNetworkGateway),
    )
}


class AnyToken:
    async def get_token(self, *scopes):
        return AccessToken("token", int(time.time()) + 10**6)


class RecordedArm(Scripted):
    def _decode(self, incoming):
        key = incoming.method, incoming.path.lower()
        body = json.loads(incoming.body or "null")
        return self.call(key, incoming.method, incoming.path, incoming.method != "GET", body)


def path(exchange):
    return URL(exchange["url"]).path


def read_of(id, exchange):
    return {**exchange, "method": "GET", "url": f"https://host{id}", "count": 1}


@pytest.fixture
def stand_in(recording):
    """A real 404 or 403, as the reply to a read of some other id."""
    errors = {
        e["body"].get("error", {}).get("code"): e for e in reversed(recording("azure/errors"))
    }
    return lambda id, code="ResourceNotFound": read_of(id, errors[code])


@asynccontextmanager
async def replaying(*script):
    async with RecordedArm(tls=True) as arm:
        for each in script:
            body = b"" if each["body"] is None else json.dumps(each["body"]).encode()
            for _ in range(each.get("count", 1) if "operation" in path(each) else 1):
                arm.add(
                    (each["method"], path(each).lower()),
                    Reply(each["status"], body, each["headers"]),
                )
        subscription = "00000000-0000-0000-0000-000000000000"
        options = {"credential": AnyToken(), "endpoint": arm.url, "ca_file": arm.ca_file}
        async with Azure(subscription_id=subscription, **options) as azure:
            yield arm, azure


def pauses(arm):
    times = [r.at for r in arm.requests if r.writes or "operation" in r.target]
    return [round(later - earlier, 3) for earlier, later in pairwise(times)]


async def test_every_recorded_read_of_a_kind_that_we_have(recording, recorded_names):
    seen = set()
    for name in recorded_names("azure"):
        for each in recording(f"azure/{name}"):
            body = each["body"]
            if each["method"] != "GET" or each["status"] != 200 or "id" not in (body or {}):
                continue
            if not (kind := KINDS.get(str(body.get("type", "")).lower())):
                continue
            async with replaying(each) as (_, azure):
                result = await azure.get(kind(id=path(each)))
            assert (result.id, result.name) == (body["id"], body["name"])
            assert dict(result.raw)["properties"]["provisioningState"] in str(body)
            seen.add(kind)
    assert seen >= set(KINDS.values()) - {ResourceGroup}


async def test_a_group_is_created_at_once_and_deleted_by_polling_its_location(recording, stand_in):
    r = recording("azure/resource-group")
    id = path(r[0])
    script = stand_in(id), r[0], r[1], r[1], r[2], r[3], r[4], stand_in(id)
    async with replaying(*script) as (arm, azure):
        group = await azure.ensure(ResourceGroup(name=id.split("/")[-1], location="West US 2"))
        assert (group.created, group.location) == (True, "westus2")
        assert await azure.delete(ResourceGroup(id=group.id), cascade=True)
    assert pauses(arm)[1:] == [15] * 5


async def test_a_vnet_is_created(recording):
    r = recording("azure/vnet-update-keeps-subnet")
    spec = VirtualNetwork(id=path(r[0]), location="westus2", address_space=["10.0.0.0/16"])
    async with replaying(*r[:5]) as (arm, azure):
        network = await azure.ensure(spec)
    assert (network.created, network.address_space) == (True, ("10.0.0.0/16",))
    assert arm.writes[0].arguments["properties"] == r[1]["request"]["properties"]
    assert pauses(arm) == [3, 10]


async def test_a_vnet_s_update_sends_its_subnet_back(recording):
    r = recording("azure/vnet-update-keeps-subnet")
    async with replaying(*r[8:11]) as (arm, azure):
        await azure.ensure(VirtualNetwork(id=path(r[8]), tags=r[9]["request"]["tags"]))
    assert arm.writes[0].arguments == r[8]["body"] | {"tags": r[9]["request"]["tags"]}


async def test_an_nsg_is_attached_and_detached(recording):
    r = recording("azure/subnet-nsg-attach-detach")
    id, nsg, prefix = path(r[6]), path(r[3]), r[9]["body"]["properties"]["addressPrefix"]
    async with replaying(r[2], *r[6:10]) as (_, azure):
        subnet = await azure.ensure(Subnet(id=id, prefix=prefix, security_group=nsg))
    assert subnet.security_group == nsg
    async with replaying(r[2], r[9], *r[13:16]) as (arm, azure):
        subnet = await azure.ensure(Subnet(id=id, security_group=REMOVE))
    assert subnet.security_group is None
    assert "networkSecurityGroup" not in arm.writes[0].arguments["properties"]


@pytest.mark.parametrize(
    ("name", "kind", "create", "delete"),
    [
        ("nsg-and-rules", NetworkSecurityGroup, [1, 2, 3], [16, 17]),
        ("route-table-and-routes", RouteTable, [1, 2, 3], [20, 21]),
        ("public-ip", PublicIP, [0, 1, 2], [9, 10]),
    ],
)
async def test_a_life(recording, stand_in, name, kind, create, delete):
    r = recording(f"azure/{name}")
    id, body = path(r[create[0]]), r[create[-1]]["body"]
    script = [r[n] for n in (*create, create[-1], *delete)]
    async with replaying(stand_in(id), *script, stand_in(id)) as (_, azure):
        result = await azure.ensure(kind(id=id, location=body["location"]))
        assert await azure.delete(kind(id=id))
    assert result.created
    assert getattr(result, "address", None) == body["properties"].get("ipAddress")


async def test_a_nic_is_written_and_deleted_with_no_operation_to_poll(recording, stand_in):
    r = recording("azure/nic")
    id, subnet = path(r[3]), r[2]["body"]["properties"]["subnets"][0]["id"]
    async with replaying(stand_in(id), r[3], r[4], r[4], r[9], stand_in(id)) as (_, azure):
        nic = await azure.ensure(NetworkInterface(id=id, location="eastus", subnet=subnet))
        assert await azure.delete(NetworkInterface(id=id))
    assert (nic.address, nic.subnet) == ("10.0.0.4", subnet)


async def test_a_gateway_is_created_and_then_gets_a_certificate(recording, stand_in):
    r = recording("azure/vpn-gateway")
    id = path(r[6])
    spec = VirtualNetworkGateway(
        id=id,
        location="westus",
        subnet=r[2]["body"]["properties"]["subnets"][0]["id"],
        public_ip=path(r[3]),
        sku="Basic",
        bgp=False,
        active_active=False,
        client_address_pool=["100.1.1.0/24"],
    )
    async with replaying(stand_in(id), *r[6:10], *r[9:14]) as (arm, azure):
        assert (await azure.ensure(spec)).created
        certified = spec.model_copy(update={"root_certificates": {"cert1": "REDACTED"}})
        assert [c.field for c in (await azure.ensure(certified)).changes] == [
            "root_certificates.cert1"
        ]
        assert (await azure.ensure(certified)).changes == ()
    for ours, theirs in zip(arm.writes, (r[6], r[10]), strict=True):
        for key in ("vpnClientConfiguration", "gatewayType", "vpnType"):
            sent = ours.arguments["properties"][key]
            if isinstance(sent, dict):
                sent.pop("vpnClientConnectionHealth", None)
            assert sent == theirs["request"]["properties"][key]


async def test_a_gateway_s_growing_poll_hints_are_obeyed(recording, stand_in):
    r = recording("azure/vpn-gateway-update-delete")
    id = path(r[12])
    async with replaying(r[12], *r[12:21], stand_in(id)) as (arm, azure):
        assert await azure.delete(VirtualNetworkGateway(id=id))
    assert pauses(arm) == [10, 10, 20, 20, 40, 40, 80, 160, 100, 100]


def subnet_spec(put):
    return Subnet(id=path(put), prefix=put["request"]["properties"]["addressPrefix"])


def unreadable_parent(stand_in, put):
    return stand_in(ArmId.parse(path(put)).top, "AuthorizationFailed")


async def test_a_409_leads_to_the_operation_that_it_names(recording, stand_in):
    r = recording("azure/busy-409-subnet")
    absent = stand_in(path(r[1]))
    script = unreadable_parent(stand_in, r[1]), absent, r[1], r[2], absent, r[3], r[6], r[7]
    async with replaying(*script) as (arm, azure):
        assert (await azure.ensure(subnet_spec(r[1]))).created
    assert [each.target for each in arm.requests if "operations" in each.target] == [
        path(r[2]),
        path(r[6]),
    ]


async def test_a_busy_429_is_a_floor_for_the_next_write(recording, stand_in):
    r = recording("azure/busy-429-subnet-vs-peering")
    absent = stand_in(path(r[0]))
    script = unreadable_parent(stand_in, r[0]), absent, r[0], absent, r[5], r[8], r[9]
    async with replaying(*script) as (arm, azure):
        assert (await azure.ensure(subnet_spec(r[0]))).created
    assert pauses(arm) == [12, 3]


async def test_a_nic_waits_for_the_subnet_that_a_429_names(recording, stand_in):
    r = recording("azure/busy-429-nic-reference")
    id, subnet = path(r[1]), path(r[0])
    script = stand_in(id), r[1], read_of(subnet, r[0]), r[3], stand_in(id), r[4], r[5]
    async with replaying(*script) as (_, azure):
        assert (
            await azure.ensure(NetworkInterface(id=id, location="westus3", subnet=subnet))
        ).created


async def test_a_superseded_write_is_applied_again(recording, stand_in):
    r = recording("azure/operation-superseded")
    absent = stand_in(path(r[2]))
    script = absent, r[2], r[4], r[10], absent, r[11], r[12], r[13]
    async with replaying(unreadable_parent(stand_in, r[2]), *script) as (arm, azure):
        assert (await azure.ensure(subnet_spec(r[2]))).created
    assert len(arm.writes) == 2


async def test_a_missing_reference_is_named(recording, stand_in):
    r = recording("azure/busy-429-subnet-vs-peering")
    spec = NetworkInterface(id=path(r[2]), location="westus2", subnet=path(r[0]))
    async with replaying(stand_in(path(r[2])), r[2]) as (_, azure):
        with pytest.raises(NotFound, match="samplesubnet referenced by"):
            await azure.ensure(spec)


@pytest.mark.parametrize(
    ("name", "fails"), [("operation-failed", True), ("operation-poll-503", False)]
)
async def test_a_failed_operation_differs_from_a_failed_poll(recording, stand_in, name, fails):
    """These were recorded for kinds that we lack, so they are grafted onto a public IP."""
    r, ip = recording(f"azure/{name}"), recording("azure/public-ip")
    id, polls = path(ip[0]), [each for each in r[1:4] if "operations" in path(each)]
    script = [stand_in(id), ip[0] | {"headers": r[0]["headers"]}, *polls] + [ip[2]] * (not fails)
    async with replaying(*script) as (_, azure):
        if fails:
            with pytest.raises(OperationFailed) as caught:
                await azure.ensure(PublicIP(id=id, location="eastus"))
            assert (caught.value.code, caught.value.resource_id) == ("InternalServerError", id)
        else:
            assert (await azure.ensure(PublicIP(id=id, location="eastus"))).created


VERDICTS = {
    Verdict.ABSENT: "ResourceNotFound NotFound ResourceGroupNotFound ParentResourceNotFound",
    Verdict.BUSY: "AnotherOperationInProgress RetryableError",
    Verdict.CONFLICT: "PreconditionFailed",
    Verdict.THROTTLED: "SubscriptionRequestsThrottled",
    Verdict.UNKNOWN: "GatewayTimeout ServerTimeout MultipleErrorsOccurred Canceled",
}
NAMES_A_BLOCKER = (
    "AnotherOperationInProgress RetryableError InvalidResourceReference OperationNotAllowed "
    "NicInUse InUseNetworkSecurityGroupCannotBeDeleted PublicIPAddressCannotBeDeleted "
    "InUseSubnetCannotBeDeleted"
)


def test_every_recorded_error_is_classified(recording, recorded_names):
    codes = set()
    for name in recorded_names("azure"):
        for each in recording(f"azure/{name}"):
            if not (error := (each["body"] or {}).get("error")):
                continue
            status, code = each["status"] if each["status"] >= 400 else None, error["code"]
            failure = classify(status, error, request_id=None, hinted=False)
            wanted = next(
                (v for v, names in VERDICTS.items() if code in names.split()), Verdict.FATAL
            )
            assert (failure.verdict, failure.error.code) == (wanted, code)
            assert bool(failure.blocker) == (code in NAMES_A_BLOCKER.split()), code
            if failure.blocker and "/operations/" not in failure.blocker:
                assert not ArmId.parse(failure.blocker).name.endswith(".")
            if wanted is Verdict.THROTTLED:
                assert failure.retry_after == 306
            codes.add(code)
    assert codes >= {*" ".join([*VERDICTS.values(), NAMES_A_BLOCKER]).split(), "ScopeLocked"}
