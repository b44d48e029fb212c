"""Resource groups, which ARM keeps itself."""

import re
from dataclasses import replace

from cloudsync.testing.azure.cloud import Cloud
from cloudsync.testing.azure.locations import location_of
from cloudsync.testing.azure.model import Timing, group_key
from cloudsync.testing.azure.operations import Operation, Operations
from cloudsync.testing.azure.parsing import check_members
from cloudsync.testing.azure.wire import ArmError, Json, Request, reply, unsupported
from cloudsync.testing.faults import Reply

_DELETE = Timing(55, retry_after=15, poll_hints=(15,))


def refuse_if_being_deleted(group: Json) -> None:
    if group["properties"]["provisioningState"] == "Deleting":
        raise ArmError(
            409,
            "ResourceGroupBeingDeleted",
            f"The resource group '{group['name']}' is in deprovisioning state and cannot perform "
            "this operation.",
        )


class Groups:
    def __init__(self, cloud: Cloud, operations: Operations) -> None:
        self._cloud = cloud
        self._operations = operations
        self._deletions: dict[str, Operation] = {}

    def write(self, request: Request) -> Reply:
        match request.method:
            case "PUT":
                return self._put(request.path, request.body)
            case "PATCH":
                return self._put(request.path, self._cloud.group_of(request.path) | request.body)
            case "DELETE":
                return self._delete(request)
        raise unsupported(request)

    def _put(self, path: str, body: Json) -> Reply:
        name = path.rpartition("/")[2]
        if bad := re.sub(r"[-\w.()]", "", name):
            raise ArmError(
                400,
                "InvalidResourceGroup",
                f"The provided resource group name '{name}' has these invalid characters: '{bad}'. "
                "The name can only be a letter, digit, '-', '.', '(', ')' or '_'.",
            )
        check_members(body)
        location = location_of(body)
        if old := self._cloud.groups.get(path.lower()):
            refuse_if_being_deleted(old)
            name = old["name"]
            if location != old["location"]:
                raise ArmError(
                    409,
                    "InvalidResourceGroupLocation",
                    f"Invalid resource group location '{location}'. The Resource group already "
                    f"exists in location '{old['location']}'.",
                )
        group = self._cloud.groups[path.lower()] = {
            "id": f"/subscriptions/{self._cloud.subscription_id}/resourceGroups/{name}",
            "name": name,
            "type": "Microsoft.Resources/resourceGroups",
            "location": location,
            **{member: body[member] for member in ("managedBy", "tags") if member in body},
            "properties": {"provisioningState": "Succeeded"},
        }
        return reply(200 if old else 201, group)

    def _delete(self, request: Request) -> Reply:
        group, key = self._cloud.group_of(request.path), request.path.lower()
        if key not in self._deletions:
            contents = self._cloud.under(key)
            slowest = max((r.resource.kind.delete.seconds for r in contents), default=0)
            group["properties"]["provisioningState"] = "Deleting"
            self._deletions[key] = Operation(
                verb="Delete",
                noun="ResourceGroup",
                target=group["id"],
                state="Deleting",
                timing=replace(_DELETE, seconds=_DELETE.seconds + slowest),
                on_end=self._finish_deletion,
            )
            self._operations.start(self._deletions[key])
        return reply(
            202, None, self._operations.headers(self._deletions[key], request, location=True)
        )

    def _finish_deletion(self, operation: Operation) -> None:
        """All or nothing, and at the end. Azure deletes one by one, as far as it can."""
        cloud, key = self._cloud, operation.target.lower()
        del self._deletions[key]
        contents = list(cloud.under(key))
        pinned = [
            member.id
            for record in contents
            for member in record.resource.family()
            if any(group_key(user.id) != key for user in cloud.users_of(member.id))
        ]
        if pinned and not operation.error:
            operation.status = "Failed"
            operation.error = ArmError(
                409,
                "ResourceGroupDeletionBlocked",
                f"Deletion of resource group '{cloud.groups[key]['name']}' failed as resources "
                f"with identifiers '{','.join(pinned)}' could not be deleted.",
            )
        if operation.error:
            cloud.groups[key]["properties"]["provisioningState"] = "Succeeded"
            return
        for record in contents:
            for running in list(record.running):
                self._operations.cancel(running, operation)
            cloud.remove(record)
        del cloud.groups[key]
