"""Where the time of a job on Azure went, by the simulator's own record.

Each moment is one of three. Azure is *at work* while any operation runs. Otherwise it has *asked*
for the pause if a poll's `Retry-After` is still running, and the client has not yet come back for
that operation or its resource. All the rest is the client's own, its start and its exit included.
"""

import asyncio
import math
from dataclasses import dataclass
from datetime import datetime

from cloudsync.testing import AzureSimulator


def now():
    return asyncio.get_running_loop().time()


@dataclass(frozen=True)
class Spent:
    total: float
    at_work: float
    asked: float

    @property
    def ratio(self):
        """To the time at work, apart from the pauses that Azure asked for."""
        return (self.total - self.asked) / self.at_work


class TimedAzure(AzureSimulator):
    def __init__(self):
        super().__init__()
        self._hints = []

    def _answer(self, request):
        answer = super()._answer(request)
        if answer.status < 300 and (seconds := answer.headers.get("Retry-After")):
            polled = request.path.rpartition("/")[2]
            id = polled if request.method == "GET" else answer.headers["x-ms-request-id"]
            self._hints.append((id, now(), now() + int(seconds)))
        return answer

    def spent_since(self, began):
        ended, operations = now(), self._operations._by_id
        work = {id: self._span(operation) for id, operation in operations.items()}
        pauses = [
            (given, min(due, self._noticed(operations[id], work[id][1])))
            for id, given, due in self._hints
        ]
        at_work = _covered(work.values(), began, ended)
        asked = _covered([*work.values(), *pauses], began, ended) - at_work
        return Spent(ended - began, at_work, asked)

    def _span(self, operation):
        present = datetime.fromisoformat(self._cloud.clock.timestamp())
        return [
            now() - (present - datetime.fromisoformat(stamp)).total_seconds() if stamp else now()
            for stamp in (operation.started, operation.ended)
        ]

    def _noticed(self, operation, ended):
        """When the client first asked after it, once it had ended."""
        names = operation.id, operation.target.lower()
        later = (each for each in self.requests if each.at >= ended - 0.001)
        return next((each.at for each in later if each.target.lower().endswith(names)), math.inf)


def _covered(spans, since, until):
    """For how long between two moments at least one of the spans lasts."""
    seconds = 0
    for start, end in sorted(map(tuple, spans)):
        start, end = max(start, since), min(end, until)
        if end > start:
            seconds, since = seconds + end - start, end
    return seconds
