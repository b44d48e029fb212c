"""A server can quote a secret that it has from before, and one call's trouble reaches others."""

import asyncio
import base64
import json
from dataclasses import replace

import pytest

from cloudsync import Stack, azure, opennebula, vsphere
from cloudsync.specs.masking import secrets_in
from cloudsync.testing import Fault
from tests.secrecy.support import CANARY, CLOUDS, examples, leaks, refusal_quoting

GROUP = azure.ResourceGroup(name="rg", location="westus2")
SMALL = {"name": "vm", "vcpu": 1, "memory_mb": 64}


def refuse(audience, cloud, text, when=lambda request: request.writes, times=None):
    quote = refusal_quoting(cloud, f"Cannot, with {text}")
    audience.simulator.inject(Fault.reply(quote.status, quote.body), when=when, times=times)


def quoted_in(audience):
    return ["Cannot, with" in str(error) for error in audience.errors]


async def first_vm(cloud, audience):
    for spec in examples(cloud, audience.simulator):
        await audience.client.ensure(spec)
        if type(spec).__name__ == "VirtualMachine":
            break
    return spec


@pytest.mark.parametrize("cloud", CLOUDS)
async def test_a_call_that_sends_none_still_hides_those_of_its_spec(cloud, audience_of):
    async with audience_of(cloud) as audience:
        client, vm = audience.client, await first_vm(cloud, audience)
        refuse(audience, cloud, next(secrets_in(vm)))
        for verb in (client.stop, client.restart, client.delete):
            await audience.watch(verb(vm, timeout="1h"))
        assert quoted_in(audience) == [True] * 3


async def test_so_does_one_that_only_refers_to_the_spec(audience_of):
    async with audience_of("vsphere") as audience:
        client, vm = audience.client, await first_vm("vsphere", audience)
        refuse(audience, "vsphere", next(secrets_in(vm)), when=None)
        await audience.watch(client.revert(vsphere.Snapshot(vm=vm, name="s")))
        await audience.watch(client.call(vm, "Rename_Task", newName="b"))
        await audience.watch(client.read(vm, "name"))
        await audience.watch(anext(client.list(vsphere.Snapshot, vm=vm)))
        assert quoted_in(audience) == [True] * 4


async def test_one_that_names_a_resource_by_id_hides_what_it_read_there(audience_of):
    async with audience_of("opennebula") as audience:
        client = audience.client
        vm = await client.ensure(opennebula.VirtualMachine(**SMALL, context={"TOKEN": CANARY}))
        refuse(audience, "opennebula", CANARY)
        await audience.watch(client.ensure(opennebula.VirtualMachine(id=vm.id, labels=["a"])))
        assert quoted_in(audience) == [True]


async def test_and_what_a_put_sends_back(audience_of):
    async with audience_of("azure") as audience:
        await audience.client.ensure(GROUP)
        await audience.client.ensure(generic(audience, {"radiusSecret": CANARY}))
        refuse(audience, "azure", CANARY)
        await audience.watch(audience.client.ensure(generic(audience, {"size": 1})))
        assert quoted_in(audience) == [True]


async def test_a_raw_call_hides_an_entry_under_any_key(audience_of):
    async with audience_of("opennebula") as audience:
        refuse(audience, "opennebula", CANARY)
        await audience.watch(audience.client.call("one.vm.allocate", f'CONTEXT=[X="{CANARY}"]'))
        assert quoted_in(audience) == [True]


async def test_and_a_stacks_member_that_refers_to_it_by_name(audience_of):
    async with audience_of("opennebula") as audience:
        template = opennebula.Template(**SMALL, context={"DB_PASSWORD": CANARY})
        stack = Stack("s")
        stack.add(audience.client, template, opennebula.VirtualMachine(name="v", template="vm"))
        refuse(audience, "opennebula", CANARY, lambda request: "instantiate" in request.operation)
        await audience.watch(stack.apply())
        assert quoted_in(audience) == [True]


async def test_a_clean_up_that_is_refused_shows_none(audience_of):
    async with audience_of("opennebula") as audience:
        vm = opennebula.VirtualMachine(**SMALL, context={"DB_PASSWORD": CANARY})
        refuse(audience, "opennebula", CANARY, lambda request: "vm.action" in request.operation)
        await audience.watch(audience.client.ensure(vm, cleanup_on_failure=True))
        [note] = audience.errors[0].__notes__
        assert "may be left behind: clean up VM vm: Cannot, with ***" in note


@pytest.mark.parametrize(
    "script",
    [
        f"git clone https://ci:tok@git.example/app; echo {CANARY}",
        f'echo "hello"\necho {CANARY}',
        f"echo {CANARY}; " + "echo x; " * 2500,
        opennebula.Expand(f"join {CANARY} $NAME"),
    ],
    ids=["with a URL's login", "with lines and quotes", "cut off", "to expand"],
)
async def test_a_script_is_hidden_from_its_retries_and_from_those_behind_it(script, audience_of):
    async with audience_of("opennebula") as audience:
        client, text = audience.client, getattr(script, "text", script)
        vm = opennebula.VirtualMachine(**SMALL, context={"START_SCRIPT": script})
        network = opennebula.VirtualNetwork(name="n", bridge="b")
        (stack := Stack("s")).add(client, network, vm.model_copy(update={"nics": [network]}))
        await audience.watch(stack.plan())
        refuse(audience, "opennebula", f"the wrong state for {text}")
        first = asyncio.create_task(audience.watch(client.ensure(vm)))
        await asyncio.sleep(1)
        await audience.watch(client.delete(opennebula.VirtualMachine(name="vm"), timeout=3))
        await first
        assert quoted_in(audience) == [True, True]


async def test_what_a_wait_last_saw_shows_none(audience_of):
    async with audience_of("opennebula") as audience:
        decode = audience.simulator._decode

        def quoting(incoming):
            call = decode(incoming)

            async def run():
                reply, quote = await call.run(), f"With {CANARY}, too little".encode()
                return replace(reply, body=reply.body.replace(b"Not enough", quote))

            return replace(call, run=run)

        audience.simulator._decode = quoting
        vm = opennebula.VirtualMachine(**SMALL | {"memory_mb": 10**7}, context={"TOKEN": CANARY})
        await audience.watch(audience.client.ensure(vm, timeout=200))
        assert "With ***, too little" in str(audience.errors[0].explanation)


def generic(audience, properties):
    scope = f"/subscriptions/{audience.simulator.subscription_id}/resourceGroups/rg"
    return azure.GenericResource(
        id=f"{scope}/providers/Microsoft.Sql/servers/db",
        api_version="2023-08-01",
        body={"location": "westus2", "properties": properties},
    )


@pytest.mark.parametrize(
    "properties",
    [
        {"parameters": {"adminPassword": {"value": CANARY}}},
        {"secrets": [{"name": "Cannot", "value": CANARY}]},
        {"passwords": [CANARY]},
        {"script": f"echo {CANARY}; " + "echo x; " * 2500},
    ],
)
async def test_all_below_a_key_that_names_a_secret_is_one(properties, audience_of):
    async with audience_of("azure") as audience:
        client, spec = audience.client, generic(audience, properties)
        await client.ensure(GROUP)
        refuse(audience, "azure", properties.get("script", CANARY))
        await audience.watch(client.ensure(spec))
        await audience.watch(client.call("PUT", spec.id, api_version="2023-08-01", body=properties))
        assert quoted_in(audience) == [True, True]


async def test_what_only_says_where_a_secret_is_stays_in_an_error(audience_of):
    async with audience_of("azure") as audience:
        where = {"name": "db", "keyVaultUrl": "https://vault.example/db", "identity": "system"}
        await audience.client.ensure(GROUP)
        refuse(audience, "azure", text := " ".join(where.values()))
        await audience.watch(audience.client.ensure(generic(audience, {"secrets": [where]})))
        assert audience.errors[0].message == f"Cannot, with {text}"


async def test_a_throttle_does_not_tell_other_calls(audience_of):
    async with audience_of("azure") as audience:
        client, quote = audience.client, refusal_quoting("azure", f"Cannot, with {CANARY}")
        await client.ensure(GROUP)
        throttle = Fault.reply(429, quote.body, headers={"Retry-After": "60"})
        audience.simulator.inject(throttle, when=lambda request: request.writes)
        first = asyncio.create_task(client.ensure(generic(audience, {"adminPassword": CANARY})))
        await asyncio.sleep(5)
        await audience.watch(client.get(GROUP, timeout=10))
        await audience.watch(client.get(GROUP))
        await first
        assert quoted_in(audience) == [True]


async def test_a_refusal_does_not_show_its_requests_tokens(audience_of):
    async with audience_of("azure") as audience:
        path, token = generic(audience, {}).id, audience.simulator._entra.token
        refuse(audience, "azure", f"{token}, {CANARY} or {CANARY[::-1]}")
        options = {"headers": {"x-ms-authorization-auxiliary": f"Bearer {CANARY}"}}
        options |= {"query": {"token": CANARY[::-1]}, "api_version": "2023-08-01"}
        await audience.watch(audience.client.call("PUT", path, body={}, **options))
        assert audience.errors[0].message == "Cannot, with ***, *** or ***"


async def test_nor_vcenters_sessions(audience_of):
    async with audience_of("vsphere") as audience:
        client, simulator = audience.client, audience.simulator
        await client.ensure(vsphere.TagCategory(name="c"))
        await client.ensure(vsphere.Folder(name="f"))
        cookie, token = client._session.wire._login.cookie, client._session.rest._token
        basic = base64.b64encode(f"{simulator.username}:{simulator.password}".encode()).decode()
        refuse(audience, "vsphere", cookie, times=1)
        await audience.watch(client.ensure(vsphere.Folder(name="g")))
        messages = [{"default_message": f"Cannot, with {token} or {basic}"}]
        refusal = Fault.reply(400, json.dumps({"type": "x", "value": {"messages": messages}}))
        simulator.inject(refusal, when=lambda request: request.writes)
        await audience.watch(client.ensure(vsphere.TagCategory(name="d")))
        assert quoted_in(audience) == [True, True]
        assert leaks(audience.texts, [cookie.partition("=")[2].strip('"'), token]) == []
