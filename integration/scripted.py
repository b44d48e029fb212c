"""A server that knows nothing, and only hands out replies that real servers once gave."""

from collections import defaultdict, deque

from cloudsync.testing.server import Call, Simulator


class Scripted(Simulator):
    """Each kind of request gets its replies in order. A read's last reply is repeated."""

    def __init__(self, *, tls):
        super().__init__(tls=tls, time_scale=1)
        self._replies = defaultdict(deque)
        self._last = {}

    def env(self):
        return {}

    def add(self, key, reply):
        self._replies[key].append(reply)

    def call(self, key, operation, target, writes, arguments):
        async def run():
            if self._replies[key] or writes:
                self._last[key] = self._replies[key].popleft()
            return self._last[key]

        return Call(operation, target, writes, run, arguments)

    async def __aexit__(self, *exc_info):
        await super().__aexit__(*exc_info)
        if exc_info[0] is None:
            assert [key for key, left in self._replies.items() if left] == []
