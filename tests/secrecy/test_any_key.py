"""Secrets under keys that suggest none, and in URLs."""

import pytest
from pydantic import SecretStr

from cloudsync import REMOVE, InvalidSpec, Stack, azure, opennebula, vsphere
from cloudsync.foundation.secrecy import is_harmless, names_a_secret, without_logins
from tests.secrecy.support import CANARY, leaks

SMALL = {"name": "vm", "vcpu": 1, "memory_mb": 64}
URL = f"postgres://app:{CANARY}@db/app"


async def test_a_urls_login_reaches_the_guest_and_no_result(oned, nebula):
    spec = opennebula.VirtualMachine(**SMALL, context={"DATABASE_URL": URL})
    (stack := Stack("s")).add(nebula, spec)
    plan, made = await stack.plan(), (await stack.apply())[spec]
    found = await nebula.get(opennebula.VirtualMachine(id=made.id))
    assert oned.vms()[0]["TEMPLATE"]["CONTEXT"]["DATABASE_URL"] == URL
    assert found.context["DATABASE_URL"] == "postgres://***@db/app"
    assert leaks([str(plan), repr(spec), made.model_dump_json(), found.model_dump_json()]) == []


async def test_so_does_one_in_an_ordinary_field(vcenter):
    async with vcenter.client() as client:
        spec = vsphere.VirtualMachine(name="vm", template="ubuntu", power="off", annotation=URL)
        shown = [repr(spec), str(await client.diff(spec))]
        shown.append((await client.ensure(spec)).model_dump_json())
        assert not await client.diff(spec)
        category = vsphere.TagCategory(name="c", description=URL)
        shown += [repr(await client.ensure(category)), str(await client.diff(category))]
        shown += [repr(each) async for each in client.list(vsphere.TagCategory)]
        assert URL in str(await client.read(spec, "config.annotation"))
    assert leaks(shown) == []


async def test_any_entry_can_be_marked_secret_and_is_still_compared(oned, nebula):
    for value in (f"{CANARY}-1", f"{CANARY}-2"):
        spec = opennebula.VirtualMachine(**SMALL, context={"ROLE": SecretStr(value)})
        assert type(spec).model_validate_json(spec.model_dump_json()) == spec
        (stack := Stack("s")).add(nebula, spec)
        plan, applied = await stack.plan(), (await stack.apply())[spec]
        assert oned.vms()[0]["TEMPLATE"]["CONTEXT"]["ROLE"] == value
        assert (bool(plan), bool(await stack.plan())) == (True, False)
        results = applied, await nebula.get(spec), await nebula.ensure(spec)
        assert leaks([str(plan), repr(spec), *(each.model_dump_json() for each in results)]) == []


async def test_a_removed_entry_is_not_shown_either(nebula):
    await nebula.ensure(opennebula.VirtualMachine(**SMALL, context={"X": CANARY, "DNS": "1.1.1.1"}))
    spec = opennebula.VirtualMachine(name="vm", context={"X": REMOVE, "DNS": REMOVE})
    assert str(await nebula.diff(spec)).splitlines()[1:] == [
        "  context.X: '***' -> None",
        "  context.DNS: '1.1.1.1' -> None",
    ]


@pytest.mark.parametrize("context", [{"DB_PASSWORD": "x"}, {"DBPASS": "x"}, {"DATABASE_URL": URL}])
async def test_a_results_mask_is_not_written_back_as_the_value(nebula, context):
    made = await nebula.ensure(opennebula.VirtualMachine(**SMALL, context=context))
    with pytest.raises(InvalidSpec, match="the mask of a secret"):
        opennebula.VirtualMachine(name="copy", context={key: made.context[key] for key in context})


def test_nor_is_it_taken_for_a_secret_field():
    with pytest.raises(InvalidSpec, match="the mask of a secret"):
        azure.VirtualNetworkGatewayConnection(group="g", name="c", shared_key="***")


def test_tags_show_unless_they_are_secret():
    tags = {"note": "Call me!", "token": "a", "link": URL, "marked": SecretStr("b")}
    assert repr(azure.ResourceGroup(name="g", tags=tags).tags) == repr(
        {"note": "Call me!", "token": "***", "link": "***", "marked": "***"}
    )


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("amqp://u:p@ss/w@host/v", "amqp://***@host/v"),
        ("smtp://me@example.com:p@host", "smtp://***@host"),
        ("https://host/a?X-Amz-Signature=f0", "https://host/a?X-Amz-Signature=***"),
        ("redis://:p@host", "redis://***@host"),
        ("git clone https://tok@host/a; ls", "git clone https://***@host/a; ls"),
        ("https://host/a?sv=1&sig=abc%3D&sp=r", "https://host/a?sv=1&sig=***&sp=r"),
        ("jdbc:mysql://host/a?password=p", "jdbc:mysql://host/a?password=***"),
        *((same, same) for same in ("ssh://git@host/a", "https://host:8443/a@b", "me@example.com")),
    ],
)
def test_what_counts_as_a_urls_login(text, shown):
    assert without_logins(text) == shown


@pytest.mark.parametrize(
    "key", ["SSH_KEY", "ENCRYPTION_KEY", "dbPass", "TS_AUTHKEY", "customData", "protectedSettings"]
)
def test_keys_that_surely_name_a_secret(key):
    assert names_a_secret(key)


@pytest.mark.parametrize(
    "key", ["SSH_PUBLIC_KEY", "partitionKey", "bypass", "KEYMAP", "description"]
)
def test_keys_that_do_not(key):
    assert not names_a_secret(key)


@pytest.mark.parametrize(
    ("path", "text", "harmless"),
    [
        ("context.SET_HOSTNAME", "web-1", True),
        ("context.SSH_PUBLIC_KEY", "ssh-ed25519 AAAAC3NzaC1l me@example.com", True),
        ("context.ANYTHING", "YES", True),
        ("properties.hardwareProfile.vmSize", "Standard_B2s", True),
        ("properties.subnet.id", "/subscriptions/0/resourceGroups/g", True),
        ("context.ANYTHING", "hunter2", False),
        ("context.ANYTHING", "4711", False),
        ("context.DB_ADDRESS", "app:hunter2@tcp(db)", False),
        ("context.SESSION_ID", "hunter2", False),
        ("properties.protectedSettings.name", "x", False),
    ],
)
def test_what_is_known_to_be_harmless(path, text, harmless):
    assert is_harmless(path, text) is harmless
