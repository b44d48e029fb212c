"""What keeps a VM from getting anywhere until someone steps in. Every wait on one looks for it."""

from collections.abc import Mapping
from typing import Any

from cloudsync.adapter.errors import OperationFailed
from cloudsync.adapter.specs import Change
from cloudsync.vsphere.wire.names import unescape

_CONNECTION, _QUESTION = PATHS = "runtime.connectionState", "runtime.question"
_CAUSES = {
    "disconnected": "vCenter cannot reach its host",
    "orphaned": "its host no longer has it",
    "inaccessible": "its host cannot read its files",
    "invalid": "its host cannot make sense of its configuration",
}


def obstacle(vm: Mapping[str, Any]) -> OperationFailed | None:
    """`vm` has its name and `PATHS`."""
    return out_of_touch(vm) or _unanswered(vm)


def as_change(vm: Mapping[str, Any]) -> Change | None:
    """For a plan."""
    if (state := vm.get(_CONNECTION)) in _CAUSES:
        return Change("connection", str(state), "connected")
    question = vm.get(_QUESTION)
    return None if question is None else Change("question", " ".join(question.text.split()), None)


def out_of_touch(vm: Mapping[str, Any]) -> OperationFailed | None:
    if (state := vm.get(_CONNECTION)) not in _CAUSES:
        return None
    return OperationFailed(f"{_label(vm)} is {state}: {_CAUSES[state]}")


def obstacle_to_task(task: Mapping[str, Any], vm: Mapping[str, Any]) -> OperationFailed | None:
    kind = str(task.get("info.descriptionId")).rpartition(".")[2]
    if kind.startswith(("destroy", "reload")):  # These are the cures for a VM that is out of touch.
        return _unanswered(vm)
    # A clone only reads its source, which need not be running.
    return out_of_touch(vm) if kind.startswith("clone") else obstacle(vm)


def _unanswered(vm: Mapping[str, Any]) -> OperationFailed | None:
    if (question := vm.get(_QUESTION)) is None:
        return None
    choices = (
        f"{each.key!r} ({each.summary or each.label})" for each in question.choice.choiceInfo
    )
    return OperationFailed(
        f'{_label(vm)} stands still, and asks: "{" ".join(question.text.split())}" '
        f"The choices are {', '.join(choices)}. Answer in vCenter, or with "
        f'call(vm, "AnswerVM", questionId={question.id!r}, answerChoice=...)'
    )


def _label(vm: Mapping[str, Any]) -> str:
    return f"VM {unescape(vm.get('name') or '')}"
