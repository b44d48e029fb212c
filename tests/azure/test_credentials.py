import asyncio
import base64
import inspect
import json
import time

import pytest
from azure.core import AzureClouds
from azure.core.credentials import AccessToken
from azure.core.exceptions import ClientAuthenticationError
from azure.identity import CredentialUnavailableError
from azure.identity import aio as identity
from azure.mgmt.core.tools import get_arm_endpoints
from yarl import URL

from cloudsync import AuthenticationFailed, InvalidSetting
from cloudsync.azure import Azure, PublicIP, ResourceGroup
from cloudsync.azure.client import _Options
from cloudsync.azure.wire.login import scope_for
from cloudsync.http.transport import Transport
from cloudsync.testing import Fault
from tests.support import now, of, sent, use_env

SUBSCRIPTION = "11111111-2222-3333-4444-555555555555"


class Counting:
    def __init__(self, inner):
        self.inner, self.scopes = inner, []

    async def get_token(self, scope):
        self.scopes.append(scope)
        return await self.inner.get_token(scope)


async def test_all_calls_share_one_token_and_one_renewal(arm, group):
    credential = Counting(arm.credential)
    async with arm.client(credential=credential) as azure:
        for renewals in (1, 2):
            assert all(await asyncio.gather(*(azure.get(group) for _ in range(50))))
            assert credential.scopes == ["https://management.azure.com/.default"] * renewals
            arm.expire_tokens()


class Hourly(Counting):
    """Tokens that last an hour, and a chain's way of reporting that the network is down."""

    down = range(0)

    async def get_token(self, scope):
        if int(now()) in self.down:
            raise ClientAuthenticationError("DefaultAzureCredential failed: connection reset")
        return AccessToken((await super().get_token(scope)).token, time.time() + 3600)


@pytest.mark.parametrize(("down", "done_by"), [(range(0), 3400), (range(3000, 3700), 3730)])
async def test_a_token_is_renewed_early_and_an_outage_is_ridden_out(arm, group, down, done_by):
    credential = Hourly(arm.credential)
    credential.down = down
    async with arm.client(credential=credential) as azure:
        for moment in (0, 3000, 3400):
            await asyncio.sleep(moment - now())
            assert await azure.get(group, timeout=1)
        assert len(credential.scopes) == (1 if down else 2)
        await asyncio.sleep(200 if down else 0)
        await azure.get(group)
    assert (len(credential.scopes), now() <= done_by) == (2, True)


@pytest.mark.parametrize(
    "fault", [Fault.reply(503, "<html>Busy</html>"), Fault.cut_off(), Fault.drop_before()]
)
async def test_a_passing_failure_of_the_token_endpoint_is_retried(arm, group, monkeypatch, fault):
    use_env(monkeypatch, arm.env())
    arm.inject(fault, when=of("POST"))
    async with Azure.from_env() as azure:
        assert await azure.get(group)


@pytest.mark.real_time
async def test_a_blocking_credential_works_and_a_dead_token_is_final(arm):
    class Blocking:
        def get_token(self, scope):
            return AccessToken("nonsense", 2**40)

    async with arm.client(credential=Blocking()) as azure:
        with pytest.raises(AuthenticationFailed, match="InvalidAuthenticationToken"):
            await azure.get(PublicIP(group="rg", name="ip"))
    assert len(arm.requests) == 3


async def test_the_token_goes_only_to_the_configured_endpoint(arm, azure, group):
    async with type(arm)() as elsewhere:
        link = f"{elsewhere.url}/subscriptions/s/providers/x/operations/1?api-version=1&s=a%2Bb"
        updating = json.dumps({"properties": {"provisioningState": "Updating"}})
        headers = {"Azure-AsyncOperation": link}
        await azure.ensure(PublicIP(group=group, name="ip"))
        arm.inject(Fault.reply(200, updating, headers=headers, acts=True), when=of("PUT"))
        assert (await azure.ensure(PublicIP(group=group, name="ip", tags={"a": "b"}))).changes
    assert elsewhere.requests == []
    assert "/subscriptions/s/providers/x/operations/1" in [r.target for r in arm.requests]


@pytest.mark.parametrize(
    ("authority", "endpoint"),
    [
        ("", "management.azure.com"),
        ("login.microsoftonline.us", "management.usgovcloudapi.net"),
        ("https://login.chinacloudapi.cn/", "management.chinacloudapi.cn"),
    ],
)
def test_the_authority_selects_the_endpoint(monkeypatch, authority, endpoint):
    use_env(monkeypatch, {"AZURE_SUBSCRIPTION_ID": SUBSCRIPTION, "AZURE_AUTHORITY_HOST": authority})
    assert Azure.from_env()._endpoint.url.host == endpoint  # Never opened, so nothing is sent.


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"AZURE_SUBSCRIPTION_ID": ""}, "set AZURE_SUBSCRIPTION_ID"),
        ({"AZURE_SUBSCRIPTION_ID": "Production"}, "must be a GUID"),
        ({"AZURE_CLIENT_SECRET": "s", "AZURE_CLIENT_ID": "c"}, "set AZURE_TENANT_ID"),
        ({"AZURE_RESOURCE_MANAGER_URL": "http://127.0.0.1"}, "must use https"),
    ],
)
def test_a_bad_environment(monkeypatch, variables, message):
    use_env(monkeypatch, {"AZURE_SUBSCRIPTION_ID": SUBSCRIPTION} | variables)
    with pytest.raises(InvalidSetting, match=message):
        Azure.from_env()


async def test_a_certificates_path_may_start_at_home(arm, monkeypatch, tmp_path):
    variables = {
        "HOME": tmp_path,
        "AZURE_CLIENT_SECRET": "",
        "AZURE_CLIENT_CERTIFICATE_PATH": "~/sp.pem",
    }
    use_env(monkeypatch, arm.env() | variables)
    with pytest.raises(InvalidSetting, match=f"No such file.*{tmp_path}/sp.pem"):
        await Azure.from_env().__aenter__()


CLAIMS = '{"access_token":{"acrs":{"essential":true,"values":["p1"]}}}'


def challenge(claims):
    header = f'Bearer realm="", error="insufficient_claims", claims="{claims}"'
    error = {"code": "RequestDisallowedByAzure", "message": "Authenticate through MFA."}
    return Fault.reply(401, json.dumps({"error": error}), headers={"WWW-Authenticate": header})


MFA = challenge(base64.b64encode(CLAIMS.encode()).decode())


async def test_a_claims_challenge_reaches_the_login(arm, monkeypatch):
    use_env(monkeypatch, arm.env())
    arm.inject(MFA, when=of("PUT"))
    async with Azure.from_env() as azure:
        assert (await azure.ensure(ResourceGroup(name="rg", location="westus"))).created
    assert [each.arguments.get("claims") for each in sent(arm, "POST")] == [None, CLAIMS]


async def test_a_challenge_that_the_cli_cannot_meet_names_the_login_and_spares_reads(arm, group):
    class LikeTheCli(Counting):
        async def get_token(self, scope, claims=None):
            if claims:  # It refuses these before it would start the CLI.
                raise CredentialUnavailableError(f"Run: az login --claims-challenge {claims}")
            return await super().get_token(scope)

    credential = LikeTheCli(arm.credential)
    arm.inject(MFA, when=of("PUT"), times=None)
    async with arm.client(credential=credential) as azure:
        with pytest.raises(AuthenticationFailed, match="MFA: Run: az login --claims-challenge"):
            await azure.ensure(PublicIP(group=group, name="ip"))
        assert await azure.get(group)
    assert (len(credential.scopes), now()) == (1, 0)


@pytest.mark.parametrize(("fault", "tries"), [(MFA, 3), (challenge("/w"), 1), (challenge(""), 1)])
async def test_a_challenge_that_stays_or_is_garbled_is_final(arm, azure, group, fault, tries):
    arm.requests.clear()
    arm.inject(fault, when=of("PUT"), times=None)
    with pytest.raises(AuthenticationFailed, match="Authenticate through MFA"):
        await azure.ensure(PublicIP(group=group, name="ip"))
    assert len(arm.writes) == tries


async def test_a_request_that_has_queued_leaves_with_the_newest_token(arm, azure):
    groups = [ResourceGroup(name=f"g{n}", location="westus") for n in range(215)]
    creating = asyncio.gather(*map(azure.ensure, groups))
    await asyncio.sleep(0.55)  # ARM's bucket holds 200 writes, so the rest are waiting.
    arm.expire_tokens()
    await azure.get(groups[0])
    await creating
    assert [each.operation for each in arm.requests if each.status == 401] == ["GET"]


async def test_a_chain_keeps_its_own_retries(arm, group, monkeypatch):
    """Its error would not say that the failure was one that passes."""

    def chain(**options):
        login = arm.tenant_id, arm.client_id, arm.client_secret
        return identity.ChainedTokenCredential(identity.ClientSecretCredential(*login, **options))

    monkeypatch.setattr(identity, "DefaultAzureCredential", chain)
    use_env(monkeypatch, arm.env() | {"AZURE_CLIENT_SECRET": ""})
    arm.inject(Fault.reply(429, "{}", headers={"Retry-After": "1"}), when=of("POST"))
    async with Azure.from_env() as azure:
        assert await azure.get(group)


@pytest.mark.parametrize("cloud", AzureClouds)
def test_each_cloud_s_scope_is_the_sdk_s(cloud):
    theirs = get_arm_endpoints(cloud)
    assert [scope_for(URL(theirs["resource_manager"]))] == theirs["credential_scopes"]


def test_from_env_is_typed_with_the_constructor_s_keywords():
    assert list(_Options.__annotations__) == list(inspect.signature(Azure).parameters)


async def test_a_sent_requests_repr_has_no_token(azure, group, monkeypatch):
    requests, send = [], Transport.send

    def record(transport, op, request, decode):
        requests.append((request, decode))
        return send(transport, op, request, decode)

    monkeypatch.setattr(Transport, "send", record)
    await azure.get(group)
    ((request, decode),) = requests
    assert request.headers["Authorization"].removeprefix("Bearer ") not in f"{request} {decode}"
