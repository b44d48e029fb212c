"""`list`, `wait`, `diff` and clean-up, which the core gives every cloud. Shown on Azure."""

import asyncio

import anyio
import pytest

from cloudsync import (
    DeadlineExceeded,
    InvalidSetting,
    InvalidSpec,
    NeedsReplacement,
    NotFound,
    OperationFailed,
)
from cloudsync.azure import (
    LocalNetworkGateway,
    ManagedDisk,
    PublicIP,
    ResourceGroup,
    Subnet,
    VirtualNetwork,
)
from cloudsync.testing import AzureSimulator, Fault
from cloudsync.vsphere import VmGroup
from tests.azure.support import subnets, together
from tests.support import after, apart, no_writes, now, of

IP = PublicIP(group="rg", name="ip")


async def names(listing):
    return sorted([each.name async for each in listing])


async def test_a_list_is_read_page_by_page_and_filtered():
    async with AzureSimulator(page_size=2) as arm, arm.client() as azure:
        await together(azure, [ResourceGroup(name=n, location=f"{n}us") for n in ("east", "west")])
        await together(
            azure,
            [
                kind(group=group, name=f"{group}-{n}", tags={"N": str(n)} if n else None, **more)
                for kind, more in [(PublicIP, {}), (LocalNetworkGateway, {"address": "10.0.0.1"})]
                for group in ("east", "west")
                for n in range(3)
            ],
        )
        for kind in (PublicIP, LocalNetworkGateway):
            for filters, wanted in [
                ({}, "east-0 east-1 east-2 west-0 west-1 west-2"),
                ({"group": "WEST"}, "west-0 west-1 west-2"),
                ({"name": "*ST-2"}, "east-2 west-2"),
                ({"location": "East US", "tags": {"n": None}}, "east-1 east-2"),
                ({"tags": {"n": "1"}}, "east-1 west-1"),
            ]:
                assert await names(azure.list(kind, **filters)) == wanted.split()

        arm.requests.clear()
        arm.inject(Fault.drop_after())
        async for _ in azure.list(PublicIP):
            break
        assert (len(arm.requests), azure.runtime.explain().activities) == (2, ())


async def test_children_are_listed_under_their_parent(azure, network):
    await together(azure, subnets(network, 3))
    assert await names(azure.list(Subnet, network=network, name="s[01]")) == ["s0", "s1"]
    with pytest.raises(NotFound, match="list each subnet: vnet rg/no does not exist"):
        await names(azure.list(Subnet, network=VirtualNetwork(group="rg", name="no")))


@pytest.mark.parametrize(
    ("kind", "filters", "message"),
    [
        (PublicIP, {"grop": "rg"}, r"^list\(PublicIP\): .* mean 'group'.* filters are .*tags"),
        (Subnet, {}, "network: Field required"),
        (IP, {}, "spec classes"),
        (VmGroup, {}, "spec classes"),
    ],
)
async def test_a_bad_list_fails_when_it_is_asked_for(azure, kind, filters, message):
    with pytest.raises(InvalidSpec, match=message):
        azure.list(kind, **filters)


async def test_a_wait_sees_a_resource_appear_change_and_go(azure, group):
    tagged = IP.model_copy(update={"tags": {"ready": "yes"}})
    *_, found = await asyncio.gather(
        after(100, azure.ensure(IP)),
        after(200, azure.ensure(tagged)),
        azure.wait(IP, lambda ip: "ready" in ip.tags),
    )
    assert (found.tags, now() < 220) == ({"ready": "yes"}, True)
    _, gone, never = await asyncio.gather(
        after(100, azure.delete(IP)),
        azure.wait(found, "gone"),
        azure.wait(IP, lambda ip: False),
        return_exceptions=True,
    )
    assert (gone, type(never)) == (None, NotFound)


async def test_a_wait_that_times_out_says_what_it_last_saw(azure, group):
    address = (await azure.ensure(IP)).address
    with pytest.raises(DeadlineExceeded, match=f"caller's condition .last seen: .*'{address}'"):
        await azure.wait(IP, lambda ip: False, timeout=60)


async def test_a_condition_s_own_error_reaches_only_its_caller(azure, group):
    await azure.ensure(IP)
    start = now()
    broken, sound = await asyncio.gather(
        azure.wait(IP, lambda ip: now() > start and ip.tags["missing"]),
        azure.wait(IP, lambda ip: now() > start + 30),
        return_exceptions=True,
    )
    assert (type(broken), sound.name) == (KeyError, "ip")
    with pytest.raises(InvalidSetting, match="plain function"):
        await azure.wait(IP, names)


async def test_a_diff_writes_nothing_takes_no_lock_and_shows_what_ensure_would_refuse(
    arm, azure, network
):
    busy = asyncio.create_task(azure.ensure(subnets(network, 1)[0]))
    await asyncio.sleep(0.1)
    moved = network.model_copy(update={"location": "westus", "tags": {"a": "b", "token": "s3cret"}})
    with no_writes(arm):
        same, new, changed = [await azure.diff(spec) for spec in (network, IP, moved)]
    assert not busy.done()
    assert (bool(same), new.creates, changed.needs_replacement) == (False, True, True)
    assert str(changed).splitlines() == [
        "change",
        "  location: 'centralus' -> 'westus' (needs a replacement)",
        "  tags.a: None -> 'b'",
        "  tags.token: None -> '***'",
    ]
    await busy


@pytest.mark.parametrize("how", ["failure", "timeout", "asyncio", "anyio", "close"])
async def test_cleanup_removes_what_the_call_created(arm, azure, group, how):
    before = arm.resources()
    async with arm.client() as client:
        call = client.ensure(IP, cleanup_on_failure=True, timeout=1 if how == "timeout" else 600)
        if how == "failure":
            arm.fail_next_operation("AllocationFailed", "No.")
            with pytest.raises(OperationFailed, match="AllocationFailed"):
                await call
        elif how == "anyio":
            with anyio.move_on_after(1):
                await call
        elif how == "close":
            task = asyncio.create_task(call)
            await asyncio.sleep(1)
        else:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(call, 1 if how == "asyncio" else None)
    if how == "close":
        await asyncio.gather(task, return_exceptions=True)
    assert ([each.operation for each in arm.writes[1:]], arm.resources()) == (
        ["PUT", "DELETE"],
        before,
    )


async def test_cleanup_spares_what_the_call_only_found(arm, azure, group):
    made = await azure.ensure(IP)
    arm.fail_next_operation("InternalServerError", "No.")
    with pytest.raises(OperationFailed):
        await azure.ensure(IP.model_copy(update={"dns_label": "abc"}), cleanup_on_failure=True)
    assert made.id in arm.resources()


async def test_cleanup_finds_a_create_that_reads_do_not_show_yet(arm, azure, group):
    before = arm.resources()
    arm.hide_next_create(40)
    with pytest.raises(DeadlineExceeded):
        await azure.ensure(IP, cleanup_on_failure=True, timeout=10)
    assert arm.resources() == before


async def test_cleanup_spares_what_a_stranger_made_while_our_create_was_lost(arm, azure, group):
    arm.inject(Fault.hang(), when=of("PUT"))
    ours = ManagedDisk(group="rg", name="disk", size_gb=8)
    call = asyncio.create_task(azure.ensure(ours, cleanup_on_failure=True))
    async with arm.client(runtime=apart()) as stranger:
        theirs = await after(1, stranger.ensure(ours.model_copy(update={"size_gb": 512})))
    with pytest.raises(NeedsReplacement) as caught:
        await call
    assert (theirs.id in arm.resources(), "another's" in caught.value.__notes__[0]) == (True, True)


async def test_cleanup_spares_what_another_call_was_told_is_there(arm, azure, group):
    failed, made = await asyncio.gather(
        azure.ensure(IP, cleanup_on_failure=True, timeout=1),
        azure.ensure(IP),
        return_exceptions=True,
    )
    assert (made.id in arm.resources(), "another call" in failed.__notes__[0]) == (True, True)
    await azure.delete(IP)
    calls = [azure.ensure(IP, cleanup_on_failure=True, timeout=1) for _ in range(2)]
    await asyncio.gather(*calls, return_exceptions=True)
    assert made.id not in arm.resources()


async def test_what_cleanup_cannot_remove_is_named(arm, azure, group):
    arm.fail_next_operation("AllocationFailed", "No.")
    arm.inject(Fault.drop_before(), when=of("DELETE"), times=None)
    with pytest.raises(OperationFailed, match="AllocationFailed") as caught:
        await azure.ensure(IP, cleanup_on_failure=True, cleanup_timeout=100)
    (note,) = caught.value.__notes__
    assert f"public IP rg/ip ({caught.value.resource_id}) may be left behind" in note
    assert 100 < now() < 120


async def test_a_cancellation_during_the_cleanup_also_names_what_is_left(arm, azure, group):
    arm.fail_next_operation("AllocationFailed", "No.")
    arm.inject(Fault.drop_before(), when=of("DELETE"), times=None)
    with pytest.raises(TimeoutError) as caught:
        async with asyncio.timeout(50):
            await azure.ensure(IP, cleanup_on_failure=True, cleanup_timeout=100)
    (note,) = caught.value.__cause__.__notes__
    assert "public IP rg/ip" in note
    assert "may be left behind" in note
