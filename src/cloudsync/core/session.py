"""An open client's state. Each cloud extends this with its wire protocol and watcher."""

from collections.abc import Iterable

from cloudsync.core.batching import Seats
from cloudsync.core.endpoint import Endpoint
from cloudsync.core.operation import Operation
from cloudsync.core.runtime import Runtime
from cloudsync.core.sharing import SharedAttempts
from cloudsync.core.tasks import Tasks
from cloudsync.core.transport import Transport


class Session:
    def __init__(
        self,
        runtime: Runtime,
        endpoint: Endpoint,
        *,
        api: str,
        connections: int,
        secrets: Iterable[str] = (),
    ) -> None:
        self.runtime = runtime
        self.policy = runtime.retry
        self.url = endpoint.url
        self.tasks = Tasks()
        self.shared = SharedAttempts(self.tasks, self.new_operation)
        self.transport = Transport(endpoint, self.policy, api=api, connections=connections)
        self.seats = Seats()
        self.secrets = list(secrets)

    def new_operation(self, name: str) -> Operation:
        op = Operation(name, self.policy, self.runtime._publish)
        op.secrets += self.secrets
        return op

    async def watch_blocker(self, op: Operation, blocker: str) -> None:
        """Return once what the classifier named as a blocker is out of the way."""

    async def log_out(self) -> None:
        """Give up what the server keeps for this client. All other tasks have ended by now."""
