"""A VM's power actions, and the instance view that shows their effect."""

from cloudsync.testing.azure.cloud import Record
from cloudsync.testing.azure.kinds.compute_errors import not_allowed
from cloudsync.testing.azure.model import Timing
from cloudsync.testing.azure.wire import Json, dig

# Seconds as recorded, and the power state during and after.
_ACTIONS = {
    "start": (4, "starting", "running"),
    "poweroff": (12, "stopping", "stopped"),
    "restart": (1, "running", "running"),
    "redeploy": (50, "starting", "running"),
    "deallocate": (33, "deallocating", "deallocated"),
}
TIMINGS = {action: Timing(seconds, poll_hints=(0,)) for action, (seconds, *_) in _ACTIONS.items()}


def power_after(action: str) -> str:
    return _ACTIONS[action][2]


def _power(record: Record) -> str | None:
    """`None` until the VM has been given a host."""
    for operation in record.running:
        if operation.verb in _ACTIONS:
            return _ACTIONS[operation.verb][1]
    creating = record.state_of(record.resource) == "Creating"
    return record.power or ("starting" if creating else None)


def check_action(record: Record, action: str) -> None:
    power = _power(record)
    subject = f"Operation '{action}' is not allowed on VM '{record.resource.name}' since the VM is"
    if action not in ("start", "deallocate") and power in ("deallocated", "deallocating"):
        raise not_allowed(f"{subject} either deallocated or marked to be deallocated.")
    if action == "restart" and power != "running":  # A guess on the strict side.
        raise not_allowed(f"{subject} not running.")


def instance_view(record: Record) -> Json:
    properties, power = record.resource.properties, _power(record)
    state = record.state_of(record.resource).lower()
    statuses = [_status(f"ProvisioningState/{state}", f"Provisioning {state}")]
    if state == "failed" and record.error:
        code, message = record.error.json["code"], record.error.json["message"]
        statuses[0] |= {"code": f"ProvisioningState/failed/{code}", "message": message}
        statuses[0]["level"] = "Error"
    if power:
        statuses.append(_status(f"PowerState/{power}", f"VM {power}"))

    ready = _status("ProvisioningState/succeeded", "Provisioning succeeded")
    names = [
        n for d in ("osDisk", "dataDisks") for n in dig(properties, f"storageProfile.{d}.name")
    ]
    view: Json = {"disks": [{"name": name, "statuses": [ready]} for name in names]}
    if record.power in ("running", "stopped") and "osProfile" in properties:
        view["computerName"] = properties["osProfile"]["computerName"]
    return view | {"statuses": statuses}


def _status(code: str, words: str) -> Json:
    return {"code": code, "level": "Info", "displayStatus": words}
