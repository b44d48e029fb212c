"""The error tree. Every class here derives directly from `CloudsyncError`."""

from collections.abc import Callable

from cloudsync.core.explanation import Explanation
from cloudsync.core.results import Change
from cloudsync.core.text import printable


class CloudsyncError(Exception):
    """The base of every error that cloudsync raises."""

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        status: int | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        """The cause, without the context that `str()` adds."""
        self.code = code
        """The vendor's error code or fault name."""
        self.status = status
        """The HTTP status of the reply that carried the error."""
        self.request_id = request_id
        """The id that the vendor's logs and support know the request by."""
        self.operation: str | None = None
        """The call that failed, such as `ensure subnet demo/net/frontend`."""
        self.resource_id: str | None = None
        """The id of the resource, if it was known by then."""

    def __str__(self) -> str:
        facts = [
            self.code,
            self.status and f"HTTP {self.status}",
            self.request_id and f"request id {self.request_id}",
        ]
        known = ", ".join(fact for fact in facts if fact)
        prefix = f"{self.operation}: " if self.operation else ""
        return printable(prefix + self.message + (f" [{known}]" if known else ""))

    def _rewrite(self, rewrite: Callable[[str], str]) -> None:
        """Change each text that a server may have had a hand in."""
        self.message = rewrite(self.message)
        self.args = (self.message,)
        self.code = self.code and rewrite(self.code)
        self.request_id = self.request_id and rewrite(self.request_id)


class InvalidSpec(CloudsyncError):
    """A spec is malformed, lacks what a create needs, or names several resources at once."""


class InvalidSetting(CloudsyncError):
    """An argument, environment variable or file that configures cloudsync is missing or wrong."""


class ConnectionFailed(CloudsyncError):
    """The endpoint never answered, is not trusted, or is not the API that it should be."""


class AuthenticationFailed(CloudsyncError):
    """The cloud, or a proxy before it, does not accept the credentials."""


class NotFound(CloudsyncError):
    """Something that a spec refers to does not exist."""

    _name: str | None = None
    """What the reference called it."""


class AlreadyExists(CloudsyncError):
    """The name is taken by a resource that cloudsync did not create."""


class NeedsReplacement(CloudsyncError):
    """A field differs that cannot be changed on the existing resource."""

    change: Change | None = None
    """The field, with its present and its wanted value."""


class NeedsRestart(CloudsyncError):
    """A change would restart a VM, and the call lacks `allow_restart=True`."""

    change: Change | None = None
    """The first such field, with its present and its wanted value."""


class WouldLoseData(CloudsyncError):
    """A change would discard a disk, and the call lacks `allow_data_loss=True`."""

    change: Change | None = None
    """The first such field, with its present and its wanted value."""


class DeadlineExceeded(CloudsyncError, TimeoutError):
    """The timeout ran out, or the cloud asked for a pause that would outlast it."""

    explanation = Explanation()
    """What the call was waiting for at that moment."""


class OperationFailed(CloudsyncError):
    """The cloud refused the change, or accepted it and then failed."""

    _in_use: str | None = None
    """For a delete that was refused because something else needs the resource: why, in short."""

    def _rewrite(self, rewrite: Callable[[str], str]) -> None:
        super()._rewrite(rewrite)
        if self._in_use:
            self._in_use = rewrite(self._in_use)


class OutcomeUnknown(CloudsyncError):
    """A write may or may not have happened, and sending it again is not safe."""


class LockOrderError(CloudsyncError):
    """A nested `hold` could deadlock, so it was refused."""


class LockLost(CloudsyncError):
    """The lock store no longer excludes others for this holder, who must not write."""
