"""A wait ends when its goal is out of reach."""

import asyncio

import pytest
from pyVmomi import vim

from cloudsync import Exactly, OperationFailed
from cloudsync.testing.vsphere import vm_config
from cloudsync.testing.vsphere.objects import replace
from tests.support import now
from tests.vsphere.support import at, machine, named, operations, web

QUESTION = vim.vm.QuestionInfo(
    id="_vmx1",
    text="This virtual machine might have been moved or copied.\n",
    choice=vim.option.ChoiceOption(
        choiceInfo=[
            vim.ElementDescription(key=str(key), label=f"button.{key}", summary=summary)
            for key, summary in enumerate(["Cancel", "I Moved It", "I Copied It"])
        ]
    ),
)
OBSTACLES = [
    ({"question": QUESTION}, "moved or copied"),
    *(
        ({"connectionState": state}, state)
        for state in ("disconnected", "orphaned", "inaccessible", "invalid")
    ),
]


async def test_a_power_on_that_asks_a_question_says_so_and_can_be_answered(vcenter, vsphere):
    inside = machine(vcenter, vcenter.add_vm("web"))
    at(1, lambda: inside.patch("runtime", question=QUESTION))
    for _ in range(2):  # The second time, the task in the way is not the call's own.
        began = now()
        with pytest.raises(OperationFailed, match="moved or copied.*'2' .I Copied It.*_vmx1"):
            await vsphere.ensure(named(power="on"))
        assert now() - began <= 20
    await vsphere.call(named(), "AnswerVM", questionId="_vmx1", answerChoice="2")
    assert (await vsphere.ensure(named(power="on"))).address
    assert operations(vcenter.writes) == ["PowerOnVM_Task", "AnswerVM"]


@pytest.mark.parametrize(("state", "message"), OBSTACLES, ids=[each for _, each in OBSTACLES])
@pytest.mark.parametrize("waiting_for", ["task", "address", "tools", "shutdown"])
async def test_each_wait_watches_for_each_obstacle(vcenter, vsphere, state, message, waiting_for):
    vcenter.script_guest(address_after=None, shutdown_after=None)
    vcenter.set_task_duration("ReconfigVM_Task", 3600)
    inside = machine(vcenter, vcenter.add_vm("web", power="on"))
    await asyncio.sleep(100)
    if waiting_for == "tools":
        inside.patch("guest", guestState="notRunning", toolsRunningStatus="guestToolsNotRunning")
    fields = {"task": {"annotation": "x"}, "address": {"power": "on"}}
    at(30, lambda: inside.patch("runtime", **state))
    with pytest.raises(OperationFailed, match=message):
        await vsphere.ensure(named(**fields.get(waiting_for, {"power": "off"})))
    assert now() <= 150
    assert "PowerOffVM_Task" not in operations(vcenter.writes)


async def test_a_question_does_not_stop_a_clone_of_that_vm(vcenter, vsphere):
    machine(vcenter, vcenter.add_vm("busy", power="on")).patch("runtime", question=QUESTION)
    assert (await vsphere.ensure(web(template="busy", power="off"))).created


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"nics": Exactly([])}, "no NIC"), ({"address_filter": {"nics": [0, 1]}}, "NIC in slot 1")],
)
async def test_no_address_is_awaited_on_a_nic_that_is_not_there(vcenter, vsphere, fields, message):
    vcenter.add_vm("web")
    with pytest.raises(OperationFailed, match=message):
        await vsphere.ensure(named(power="on", **fields))
    assert now() < 10


async def test_no_address_is_awaited_on_a_nic_that_is_unplugged(vcenter, vsphere):
    vcenter.script_guest(address_after=None)
    (card,) = vm_config.nics(machine(vcenter, vcenter.add_vm("web"))["config"])
    card.connectable = replace(card.connectable, startConnected=False)
    with pytest.raises(OperationFailed, match="no NIC that is connected"):
        await vsphere.ensure(named(power="on"))
