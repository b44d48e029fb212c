"""What happens to a write that meets another writer."""

from typing import Literal, Protocol, get_args

from cloudsync.testing.azure.cloud import Cloud, Record
from cloudsync.testing.azure.model import COMPUTE, NETWORK, Kind
from cloudsync.testing.azure.operations import Operation, Operations
from cloudsync.testing.azure.parsing import not_provisioned
from cloudsync.testing.azure.wire import ArmError, Request, retryable

Overlap = Literal["409", "429", "accept", "supersede"]


class _Subject(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def kind(self) -> Kind: ...
    @property
    def action(self) -> str | None: ...


class Contention:
    def __init__(self, cloud: Cloud, operations: Operations, overlap: Overlap) -> None:
        if overlap not in get_args(Overlap):
            raise ValueError(f"overlap must be one of {get_args(Overlap)}, got {overlap!r}")
        self._cloud = cloud
        self._operations = operations
        self._overlap = overlap

    def admit(self, request: Request, address: _Subject, record: Record | None) -> Operation | None:
        """Refuse the write, or return the operation that it will supersede, if any."""
        if record:
            self._refuse_if_busy(request, address, record)
        if address.kind.etag:
            self._check_preconditions(request, address)
        if record and request.method in ("POST", "DELETE"):
            for operation in record.running:
                if operation.verb in address.kind.actions:
                    return operation  # Compute drops a power action for a later one.
        supersedes = self._overlap == "supersede" and address.kind.provider == NETWORK
        return record.running[-1] if record and record.running and supersedes else None

    def _refuse_if_busy(self, request: Request, address: _Subject, record: Record) -> None:
        for blocker in record.occupied_by:
            raise not_provisioned(
                blocker.target, blocker.state, blocker.name, address.id, address.kind
            )
        for blocker in record.running:
            # Whatever `overlap` says, nothing gets past the deletion of itself or its parent.
            doomed = blocker.verb == "Delete" and blocker.target.lower() in (
                address.id.lower(),
                record.resource.key,
            )
            if address.kind.provider == COMPUTE:
                # Overlapping writes are not recorded for Compute. The guess is that it takes them.
                if doomed:
                    noun = address.kind.noun
                    raise ArmError(
                        409,
                        "OperationNotAllowed",
                        f"Operation '{address.action or f'Update {noun}'}' is not allowed on "
                        f"{noun} '{record.resource.name}' since the {noun} is marked for deletion. "
                        "You can only retry the Delete operation (or wait for an ongoing one to "
                        "complete).",
                    )
            elif doomed or self._overlap == "409":
                raise ArmError(
                    409,
                    "AnotherOperationInProgress",
                    "Another operation on this or dependent resource is in progress. To retrieve "
                    "status of the operation use uri: "
                    f"{self._operations.status_url(blocker, request)}.",
                    [],
                )
            elif self._overlap == "429":
                clock, seconds = self._cloud.clock, self._cloud.random.randint(11, 14)
                raise retryable(
                    "RetryableErrorDueToAnotherOperation",
                    f"Operation {blocker.name} ({blocker.id}) is updating resource "
                    f"{record.resource.id}. The call can be retried in "
                    f"{clock.whole_seconds(seconds)} seconds.",
                    clock.retry_after(seconds),
                )

    def _check_preconditions(self, request: Request, address: _Subject) -> None:
        """As the resource provider contract has it. Only a stale If-Match is recorded."""
        etag = self._cloud.record_of(address.id).etag if self._cloud.find(address.id) else None
        wanted, unwanted = request.headers.get("If-Match"), request.headers.get("If-None-Match")
        if (etag and unwanted in ("*", etag)) or (wanted and not etag):
            message = f"Resource {address.id} {'already exists' if etag else 'does not exist'}."
            raise ArmError(412, "PreconditionFailed", message)
        if not etag or not wanted or wanted == "*" or _opaque(wanted) == _opaque(etag):
            return
        given = f'{"W/" if etag.startswith("W/") else ""}"{_opaque(wanted)}"'
        message = f"Etag provided in if-match header {given} does not match etag {etag} of resource"
        if address.kind.provider == COMPUTE:
            raise ArmError(412, "PreconditionFailed", f"{message}.")
        detail = {
            "code": "PreconditionFailedEtagMismatch",
            "message": f"{message} {address.id} in NRP data store.",
        }
        raise ArmError(412, "PreconditionFailed", "Precondition failed.", [detail])


def _opaque(etag: str) -> str:
    return etag.removeprefix("W/").strip('"')
