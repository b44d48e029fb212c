"""One run: a cloud, several clients, and the verbs with which scenes set them to work."""

import asyncio
import itertools
from collections import Counter, defaultdict
from dataclasses import replace

import anyio

from cloudsync import CloudsyncError, LockRegistry, Runtime, Stack
from tests.campaign.network import sender
from tests.campaign.record import Call, History, Process
from tests.campaign.weather import Weather

SECRET = "Pl4nted-s3cret-Xq7"
PATIENCE = 4 * 3600
"""The deadline of a call that is meant to finish."""
CLEANUP_PATIENCE = 1800

_ATTEMPTS = 16


class GaveUp(Exception):
    """A call never succeeded, so the rest of its scene cannot be played."""


def changed(spec, **fields):
    return spec.model_copy(update=fields)


class World:
    def __init__(self, loop, rng, cloud):
        self.rng = rng
        self.cloud = cloud
        self.loop = loop
        self.history = History()
        self.calls = []
        self.stages = []
        self.requests = []
        self.diary = []
        self.shown = []
        """Every event and explanation."""
        self.unexplained = []
        self.unfinished = []
        self.leftovers = []
        self.disturbances = []
        self.kinds = set()
        self.work = Counter()
        self.faults = Counter()
        self.locks = LockRegistry()
        self.processes = []
        self.weather = Weather(self)
        self._serial = itertools.count(1)
        self._names = defaultdict(set)
        self._restarts = []
        self._closes = []
        self._over = False
        cloud.observe(self)

    @property
    def now(self):
        return self.loop.time()

    def note(self, entry):
        self.diary.append((self.now, entry))
        if hasattr(entry, "logged"):
            self.requests.append(entry)
            process = entry.process
            held = sum(owner is process for owner in self.loop.connections.values())
            process.most_connections = max(process.most_connections, held)

    def begin(self, stage):
        self.stages.append(stage)
        self.cloud.look()

    def upsets_between(self, start, end, *names):
        return sum(entry in names and start <= at <= end for at, entry in self.diary)

    def name(self, prefix):
        return f"{prefix}{next(self._serial)}"

    def some(self, *choices, least=1):
        return self.rng.sample(choices, self.rng.randint(least, len(choices)))

    def moment(self):
        """As often a blink as a good while."""
        return self.rng.uniform(0, self.rng.choice([0.05, 1, 4, 20]))

    def soon(self, action, *arguments):
        delay = self.rng.uniform(0, self.rng.choice([0.05, 0.5, 4]))
        self.loop.call_later(delay, lambda: self._over or action(*arguments))

    async def play(self, scenes):
        self.cloud.look()
        for shares_locks in [True] * self.rng.randint(2, 3) + [False]:
            await self._start(shares_locks)
        try:
            await self.together(*(scene(self) for scene in scenes))
        except GaveUp:
            pass
        finally:
            self._over = True
            await asyncio.gather(*self._restarts, *self._closes)
            for process in self.processes:
                if not process.dead:
                    await self._close(process)

    async def together(self, *work):
        async def after_a_moment(each):
            await asyncio.sleep(self.moment() * (self.rng.random() < 0.4))
            return await each

        results = await asyncio.gather(*map(after_a_moment, work), return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return results

    async def ensure(self, spec, facts=None, *, name=None, options=None, **expected):
        def act(client, timeout):
            return client.ensure(spec, timeout=timeout, **options or {})

        self.kinds.add(type(spec))
        self._names[type(spec)].add(name or spec.name)
        wants = {name or spec.name: facts or {}}
        result = await self.do("ensure", act, wants, **expected)
        if self.rng.random() < 0.25 and not expected.get("refusal"):
            await self.do("ensure", act, wants, repeats_success=True, **expected)
        if type(spec) in self.cloud.listable and self.rng.random() < 0.06:
            await self.list(type(spec))
        return result

    async def ensure_or_clean_up(self, spec, facts=None):
        """Once to make it, and once more when it is no longer that call's to remove."""
        options = {"cleanup_on_failure": True, "cleanup_timeout": CLEANUP_PATIENCE}
        for _ in range(2):
            await self.ensure(spec, facts, options=options, cleans_up=True)

    async def list(self, kind):
        async def act(client, timeout):
            return [each async for each in client.list(kind, timeout=timeout)]

        await self.do("list", act, {}, among=frozenset(self._names[kind]))

    async def stack(self, *specs, **expected):
        """Apply it, apply it again, and destroy it."""
        name, wants = self.name("stack"), {spec.name: {} for spec in specs}

        def on_stack(verb):
            def act(client, timeout):
                stack = Stack(name)
                stack.add(client, *specs)
                return getattr(stack, verb)(timeout=timeout)

            return act

        await self.do("apply", on_stack("apply"), wants, **expected)
        await self.do("apply", on_stack("apply"), wants, repeats_success=True, **expected)
        await self.do("destroy", on_stack("destroy"), dict.fromkeys(wants))

    async def delete(self, spec, *, name=None, along=(), options=None, **expected):
        def act(client, timeout):
            return client.delete(spec, timeout=timeout, **options or {})

        await self.do("delete", act, dict.fromkeys([name or spec.name, *along]), **expected)

    async def tug_of_war(self, spec, facts=None):
        """Some make it and some delete it."""

        async def turns():
            await self.ensure(spec, facts)
            await self.delete(spec)

        await self.together(turns(), turns())

    async def verb(self, verb, spec, facts, *arguments, name=None, options=None, **expected):
        def act(client, timeout):
            return getattr(client, verb)(spec, *arguments, timeout=timeout, **options or {})

        return await self.do(verb, act, {name or spec.name: facts}, **expected)

    async def do(self, verb, act, wants, *, anyone=False, **expected):
        """Make a call, and if it does not end as it should, make it again as its user would.

        With `anyone`, it may go to the client that shares no locks with the others.
        """
        plan = Call(verb=verb, wants=wants, process=None, **expected)
        tries = 0
        while tries < _ATTEMPTS:
            await asyncio.gather(*self._restarts)
            able = [each for each in self._alive() if anyone or each.shares_locks]
            call = replace(plan, process=self.rng.choice(able))
            await self._attempt(call, act)
            if call.outcome in ("succeeded", "refused") or call.once:
                return call.result
            tries += not self.weather.in_outage  # A new client is meant to give up on that soon.
            # The last tries leave another job time to repair what this one needs.
            await asyncio.sleep(self.moment() + 30 * (tries >= _ATTEMPTS - 2))
        self.unfinished.append(call)
        raise GaveUp

    def crash(self, process):
        """Nothing more leaves it, and its locks are free at once, as a lock store would have it."""
        if not process.dead:
            process.died = self.now
            self.faults["crash"] += 1
            self.loop.cut(process)
            self._restarts.append(asyncio.create_task(self._start(process.shares_locks)))
            self._closes.append(asyncio.create_task(self._close(process)))

    def _alive(self):
        return [process for process in self.processes if not process.dead]

    async def _start(self, shares_locks):
        process = Process(f"client {len(self.processes) + 1}", shares_locks)
        locks = self.locks if shares_locks else LockRegistry()
        runtime = Runtime(locks=locks, on_event=self.shown.append)
        process.client = await self.cloud.client(runtime=runtime, verify_tls=False).__aenter__()
        self.processes.append(process)

    async def _close(self, process):
        sender.set(Call(verb="close", process=process))
        await process.client.__aexit__(None, None, None)

    async def _attempt(self, call, act):
        rng, mishap = self.rng, self.weather.mishap(call)
        call.started = self.now
        # A list's deadline is for each page.
        is_short = mishap == "deadline" and call.verb != "list"
        call.timeout = 0.01 + self.moment() if is_short else PATIENCE
        keys = rng.sample("abc", 2) if rng.random() < 0.1 and not mishap else ()

        async def run():
            sender.set(call)
            if mishap == "cancelled by anyio":
                with anyio.CancelScope() as scope:
                    timers.append(self.loop.call_later(self.moment(), cancel, scope))
                    return await begin()
                raise asyncio.CancelledError
            if not keys or call.verb == "wait":
                return await begin()
            async with call.process.client.runtime.locks.hold(keys[0], shared=keys[1:]):
                return await begin()

        async def begin():
            call.started = self.now
            self.calls.append(call)
            self.note(f"{call} begins")
            timers.append(self.loop.call_later(self.moment(), self._ask_why, call))
            try:
                return await act(call.process.client, call.timeout)
            except BaseException as error:
                call.notes = " ".join(getattr(error, "__notes__", ()))
                raise

        def cancel(target):
            if not task.done():
                target.cancel()
                call.cancelled = self.now

        task, timers = asyncio.create_task(run()), []
        if mishap == "cancelled":
            timers.append(self.loop.call_later(self.moment(), cancel, task))
        await asyncio.wait([task])
        for timer in timers:
            timer.cancel()
        self._conclude(call, task, mishap)

    def _conclude(self, call, task, mishap):
        call.ended = self.now
        if task.cancelled() or task.exception():
            activities = call.process.client.runtime.explain().activities
            call.shown_as_abandoned = any(each.abandoned for each in activities)
            self.work["calls with a clean-up that did not succeed"] += call.cleans_up
        if task.cancelled():
            call.outcome = "cancelled"
            self.faults[mishap] += 1
        elif (error := task.exception()) is None:
            call.outcome, call.result, call.job.done = "succeeded", task.result(), self.now
            self.work["lists"] += call.verb == "list"
            self.work["stacks destroyed"] += call.verb == "destroy" and not call.stage
        else:
            call.error = error
            refused = call.refusal and isinstance(error, call.refusal)
            call.outcome = "refused" if refused else "failed"
            if call.process.dead and isinstance(error, CloudsyncError):
                call.outcome = "crashed"
            self.faults["deadline"] += isinstance(error, TimeoutError)
        ending = [call.outcome, call.error and repr(call.error), call.notes]
        self.note(f"{call} {': '.join(filter(None, ending))}")

    def _ask_why(self, call):
        if not call.process.dead:
            explanation = call.process.client.runtime.explain()
            self.shown.append(explanation)
            waiting = [each for each in explanation.activities if each.waits]
            # A call is known by its age. A stack, a list and a clean-up begin calls of their own.
            younger = [self.now - call.started - each.seconds for each in waiting]
            has_parts = call.cleans_up or call.verb in ("apply", "destroy", "list", "evacuate")
            most = PATIENCE if has_parts else 1e-6
            if not any(-1e-6 < by < most for by in younger):
                self.unexplained.append((call, explanation))
