"""The one path that every kind's PUT, PATCH, DELETE and actions take."""

from dataclasses import replace
from functools import partial

from cloudsync.testing.azure.address import Address
from cloudsync.testing.azure.cloud import Cloud, Record
from cloudsync.testing.azure.contention import Contention
from cloudsync.testing.azure.groups import refuse_if_being_deleted
from cloudsync.testing.azure.kinds.connections import CONNECTION, with_shared_key
from cloudsync.testing.azure.locations import location_of, refuse_move
from cloudsync.testing.azure.model import COMPUTE, Resource, Timing, root_key
from cloudsync.testing.azure.operations import Operation, Operations
from cloudsync.testing.azure.parsing import parse, refusing_malformed_json
from cloudsync.testing.azure.wire import Json, Request, patched, reply, unsupported
from cloudsync.testing.faults import Reply


class Writes:
    def __init__(self, cloud: Cloud, operations: Operations, contention: Contention) -> None:
        self._cloud = cloud
        self._operations = operations
        self._contention = contention

    def handle(self, request: Request, address: Address) -> Reply:
        group = self._cloud.group_of(address.scope)
        address = replace(address, scope=group["id"])
        record = self._cloud.records.get(root_key(address.id))
        if request.method != "DELETE":
            refuse_if_being_deleted(group)
        if record is None and address.child_kind:
            raise address.root_not_found()
        match request.method, address.action:
            case "PUT", None:
                return self._put(request, address, record, request.body)
            case "PATCH", None if address.kind.patched and not address.child_kind:
                return self._patch(request, address, record)
            case "PUT", "sharedkey" if address.kind is CONNECTION:
                return self._set_shared_key(request, address, record)
            case "DELETE", None:
                return self._delete(request, address, record)
            case "POST", str(action) if action in address.kind.actions:
                return self._act(request, address, record, action)
        raise unsupported(request)

    def _put(self, request: Request, address: Address, record: Record | None, body: Json) -> Reply:
        cloud, kind = self._cloud, address.kind
        location = _location(address, record, body)
        loser = self._contention.admit(request, address, record)
        if kind.fails_at_once and (failure := self._operations.take_failure(address.id, None)):
            raise failure
        base = record.resource if record else None
        if loser and loser.before:
            base = loser.before  # The worst that Azure may do: the superseded change is gone.
        old = base.children.get(address.id.lower()) if base and address.child_kind else base
        with refusing_malformed_json():
            root = new = parse(kind, address.id, body, old, location, cloud)
            kind.heed_query(new, request.query, cloud)
            if base and address.child_kind:
                root = base.with_child(new)
                root.kind.prepare(root, base, cloud)
        omitted = [c for c in base.children.values() if c.key not in root.children] if base else []
        for child in omitted:
            child.kind.check_removal(child, cloud)

        record = record or Record(root)
        if old is None:
            timing = kind.create
        elif record.state_of(old) == "Succeeded" and _same_but_for_tags(old, new):
            timing = kind.retag
        else:
            timing = kind.update
        # A guess for a repair: every recorded step from `Updating` to `Succeeded` changes the etag.
        if timing.seconds or new != old or address.child_kind or record.outcome == "Failed":
            cloud.change_etag(record)
        cloud.store(record, root)
        for child in omitted:
            child.kind.removed(child, cloud)
        state = "Updating" if old else kind.creating
        operation = self._start(record, new, "Put", state, timing, loser)
        operation.before = base if address.child_kind else None

        status = 202 if kind.put_answers_202 else 200 if old else kind.created_status
        headers = self._operations.headers(operation, request, location=status == 202)
        if kind.etag == "counter":
            headers["ETag"] = record.etag
        return reply(status, cloud.render(new), headers)

    def _patch(self, request: Request, address: Address, record: Record | None) -> Reply:
        """Network patches only tags. Either provider replaces them as a whole."""
        if record is None:
            raise address.not_found()
        body, changes = self._cloud.render(record.resource), request.body
        if address.kind.provider == COMPUTE:
            body = patched(body, request.content)
        if "tags" in changes:
            body["tags"] = changes["tags"]
        return self._put(request, address, record, body)

    def _delete(self, request: Request, address: Address, record: Record | None) -> Reply:
        resource = self._cloud.find(address.id)
        if record is None or resource is None:
            return reply(204)
        # A guess: a repeated DELETE joins the one that is under way.
        operation = next(
            (op for op in record.running if (op.verb, op.target) == ("Delete", resource.id)), None
        )
        if operation is None:
            resource.kind.check_delete(resource, self._cloud)
            for member in resource.family():
                member.kind.check_removal(member, self._cloud)
            loser = self._contention.admit(request, address, record)
            self._cloud.change_etag(record)
            timing = resource.kind.delete
            operation = self._start(record, resource, "Delete", "Deleting", timing, loser)
        headers = self._operations.headers(operation, request, location=True)
        return reply(202 if operation.running else 200, None, headers)

    def _act(self, request: Request, address: Address, record: Record | None, action: str) -> Reply:
        if record is None:
            raise address.not_found()
        loser = self._contention.admit(request, address, record)
        address.kind.check_action(record, action)
        timing = address.kind.actions[action]
        operation = self._start(record, record.resource, action, "Updating", timing, loser)
        operation.arguments = request.body if request.content else {}
        return reply(202, None, self._operations.headers(operation, request, location=True))

    def _set_shared_key(self, request: Request, address: Address, record: Record | None) -> Reply:
        if record is None:
            raise address.not_found()
        loser = self._contention.admit(request, address, record)
        with refusing_malformed_json():
            connection = with_shared_key(record.resource, request.body)
        self._cloud.change_etag(record)
        self._cloud.store(record, connection)
        operation = self._start(record, connection, "Put", "Updating", CONNECTION.update, loser)
        return reply(200, None, self._operations.headers(operation, request, location=False))

    def _start(
        self,
        record: Record,
        target: Resource,
        verb: str,
        state: str,
        timing: Timing,
        loser: Operation | None,
    ) -> Operation:
        kind = target.kind
        occupied = {
            self._cloud.record_of(target_id)
            for member in target.family()
            for link, target_id in member.references()
            if link.occupies
        }
        operation = Operation(
            verb=verb,
            noun=kind.noun,
            target=target.id,
            state=state,
            timing=timing,
            provider=kind.provider,
            folder=f"providers/{kind.provider}/locations/{record.location}/{kind.operations_path}",
            on_end=partial(self._finish, record, occupied),
        )
        record.running.append(operation)
        record.last_operation = operation.name
        for other in occupied:
            other.occupied_by.append(operation)
            self._cloud.change_etag(other)
        self._operations.start(operation)
        if loser:
            self._operations.cancel(loser, operation)
        return operation

    def _finish(self, record: Record, occupied: set[Record], operation: Operation) -> None:
        cloud, root = self._cloud, record.resource
        record.running.remove(operation)
        for other in occupied:
            other.occupied_by.remove(operation)
            cloud.change_etag(other)
        if operation.status == "Canceled" or cloud.records.get(root.key) is not record:
            return
        record.outcome, record.error = operation.status, operation.error
        if operation.timing.seconds and operation.timing.monitored:
            cloud.change_etag(record)
        if (operation.verb, operation.status) == ("Delete", "Succeeded"):
            for member in root.family():
                if operation.target in (root.id, member.id):
                    member.kind.removed(member, cloud)
            if operation.target == root.id:
                cloud.remove(record)
            else:
                cloud.store(record, root.without_child(operation.target.lower()))
        root.kind.finished(record, operation, cloud)


def _location(address: Address, record: Record | None, body: Json) -> str:
    if record and address.child_kind:
        return record.location
    location = location_of(body, address.kind.type)
    if record:
        refuse_move(record.resource.name, record.location, location)
    return location


def _same_but_for_tags(old: Resource, new: Resource) -> bool:
    def untagged(resource: Resource) -> Resource:
        return replace(resource, envelope={**resource.envelope, "tags": None})

    return untagged(old) == untagged(new)
