"""What the members share: a failure there halts the run as a member's does."""

import pytest

from cloudsync import Fleet, RolloutHalted, StackFailed
from cloudsync.opennebula import Image, VirtualMachine


def image(version):
    return Image(name=version, path=f"/var/tmp/{version}.qcow2", datastore="default")


def fleet(nebula, version):
    def member(slot):
        return VirtualMachine(name=slot.name, cpu=1, memory_mb=512, disks=[image(version)])

    return Fleet("api", nebula, size=2, member=member)


async def test_a_failed_download_halts_the_run(oned, nebula):
    old = await fleet(nebula, "v1").apply()
    oned.fail_next_action("image", message="404")
    with pytest.raises(RolloutHalted, match="api: image v2: .*404") as caught:
        await fleet(nebula, "v2").apply()
    halt = caught.value
    assert "stack" not in str(halt)
    assert (halt.member, halt.retryable) == (None, False)
    assert [vm.id for vm in halt.result.members] == [vm.id for vm in old.members]
    assert isinstance(halt.__cause__, StackFailed)
    assert [each.name for each in halt.__cause__.result.failed] == ["image v2"]


async def test_a_failed_prune_halts_the_run(oned, nebula):
    await fleet(nebula, "v1").apply()
    await fleet(nebula, "v2").apply()
    oned.fail_next_action("image", message="busy")
    with pytest.raises(RolloutHalted, match="image v1") as caught:
        await fleet(nebula, "v2").apply(prune=True)
    assert len(caught.value.result.members) == 2


async def test_a_failed_delete_halts_a_destroy(oned, nebula):
    await fleet(nebula, "v1").apply()
    oned.fail_next_action("image", message="busy")
    with pytest.raises(RolloutHalted, match="image v1") as caught:
        await fleet(nebula, "v1").destroy()
    assert (caught.value.result.members, len(caught.value.result.deleted)) == ((), 2)


async def test_a_failed_image_names_the_way_out(oned, nebula):
    oned.fail_next_action("image", message="404")
    with pytest.raises(RolloutHalted):
        await fleet(nebula, "v1").apply()
    with pytest.raises(RolloutHalted, match=r"404\. No ensure or apply mends that: delete the"):
        await fleet(nebula, "v1").apply()
    await nebula.delete(image("v1"))
    assert len((await fleet(nebula, "v1").apply()).created) == 2


async def test_a_plan_and_a_result_say_what_happens(oned, nebula):
    assert (await fleet(nebula, "v1").apply()).shared == ("image v1: created",)
    oned.fail_next_action("image")
    with pytest.raises(RolloutHalted):
        await fleet(nebula, "bad").apply()
    assert "\nx image bad: would fail" in str(await fleet(nebula, "bad").plan())
    await nebula.delete(image("bad"))

    await nebula.ensure(image("v2"))
    (smaller := fleet(nebula, "v2")).size = 1
    plan = str(await smaller.plan())
    assert "1 replace, 1 delete" in plan.splitlines()[0]
    assert "(needs" not in plan.partition(": delete")[2]

    result = await fleet(nebula, "v3").apply(prune=True)
    assert str(result).splitlines()[1:] == ["  image v3: created", "  image v1 (301): deleted"]
    assert (await fleet(nebula, "v3").destroy()).shared == ("image v3: deleted",)
