"""A simulator under observation: who sent each request, and what the state was after each."""

import contextvars
from dataclasses import replace

from tests.campaign.record import STRANGER, Request

_cause = contextvars.ContextVar("cause", default=None)
_connection = contextvars.ContextVar("connection")


class Observed:
    """Mixed into a simulator. The timers that a request sets inherit it as their cause."""

    PLANNED = "a planned failure"
    """The message of an operation that the campaign made fail."""
    scenes = ()
    """One that is named twice is twice as likely."""
    fleet_scene = None
    upsets = ()
    """The names of its methods that disturb the whole cloud."""
    faults = ()
    """The names under which it counts what those lead to."""
    listable = ()
    """The kinds that can be listed without naming a parent."""
    connection_limit = 0
    read_lag = 0
    """By how many seconds reads may trail the truth."""

    def observe(self, world):
        self.world = world
        self.rng = world.rng

    def state(self):
        """The facts of every resource, by name."""
        raise NotImplementedError

    def machines(self):
        """Every VM, as a `Machine`."""
        raise NotImplementedError

    def meddle(self):
        """One write by the stranger, who takes no lock and goes through no cloudsync code."""
        raise NotImplementedError

    def has_version_check(self, facts, path):
        raise NotImplementedError

    def overwrites_needlessly(self, request):
        """Whether it could undo a stranger's write, though the API has a way that could not."""
        return False

    def refusal(self, status):
        """The body with which the API itself would refuse."""
        return b""

    def is_conditional(self, request):
        """Whether the request that has just arrived names the version that it is meant for."""
        return False

    def is_hidden(self, name, start, end):
        """Whether reads denied, at some time then, that it existed."""
        return False

    def shows_in_parent(self, name):
        """Whether one that is hidden can be found another way."""
        return False

    def makes_twin(self, request):
        """Whether it is a create that the design lets us send again while it may still land."""
        return False

    def name_created_by(self, request):
        """For a create whose target does not tell it from that of another resource."""
        return ""

    def removes_twin(self, request):
        return False

    def forgot(self, request, until):
        """Whether it lost all record of the work that the request began, which still went on."""
        return False

    def is_boot(self, request, paths):
        """Whether these facts changed in a boot that the request set off."""
        return False

    def discards_an_upload(self, request):
        """Whether it only removes what an unfinished upload has left."""
        return False

    def refuses_login(self, request):
        return False

    def may_be_unknown(self, call, requests):
        """Whether the call sent a write that must not be repeated, and lost its reply."""
        return bool(call.once) and any(r.fault and call.once(r.logged) for r in requests)

    def count(self, fault, owner, method, when=lambda result: True):
        """Count a fault where the simulator carries it out."""
        original = getattr(owner, method)

        def counting(*arguments):
            result = original(*arguments)
            self.world.faults[fault] += bool(when(result))
            return result

        setattr(owner, method, counting)

    def as_stranger(self, action, *arguments):
        def act():
            _cause.set(STRANGER)
            action(*arguments)
            self.look()

        contextvars.copy_context().run(act)

    @property
    def cause(self):
        return _cause.get()

    def look(self):
        self.world.history.note(self.world.now, self.state(), self.cause)
        for stage in self.world.stages[-1:]:
            stage.note(self.world.now, self.cause, self.machines())

    def _issue_certificate(self):
        return None

    async def _handle(self, request):
        _connection.set(request.transport)
        return await super()._handle(request)

    def _take_fault(self, logged):
        connection = _connection.get()
        request = Request(logged, connection.process, *connection.peer.last_sent)
        connection.answering = request
        self.world.note(request)
        _cause.set(request)
        return self.world.weather.strike(request)

    def _start(self, call, logged):
        async def run():
            request = _cause.get()
            request.acted = self.world.now
            reply = await call.run()
            request.refusal = reply.error
            self.world.faults["expired login"] += self.refuses_login(request)
            if call.writes:
                self.look()
            return reply

        return super()._start(replace(call, run=run), logged)

    def _schedule(self, seconds, action):
        def act():
            action()
            self.look()

        super()._schedule(seconds, act)
