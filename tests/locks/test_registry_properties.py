"""Random crowds: exclusion holds, everyone finishes, and nothing leaks."""

import asyncio
import random
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

import anyio
import looptime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloudsync import DeadlineExceeded, LockRegistry
from tests.support import now

KEYS = "abcdef"
# Few distinct times, so that grants, timeouts and cancellations often fall on one instant.
TIMES = [0, 0, 1, 2, 3, 5, 40]


def run(main):
    # With no sockets to give time to, the clock can skip ahead without idle cycles first.
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
        runner.run(main)


@dataclass
class Hold:
    modes: dict
    at: int
    lasting: int
    timeout: int | None
    cancel_after: int | None
    inside: list


def random_hold(rng, keys=KEYS):
    chosen = rng.sample(keys[:4] if rng.random() < 0.6 else keys, rng.randint(1, min(3, len(keys))))
    later = keys[keys.index(max(chosen)) + 1 :]
    return Hold(
        modes={key: rng.random() < 0.6 for key in chosen},
        at=rng.choice(TIMES),
        lasting=rng.choice(TIMES),
        timeout=rng.choice(TIMES) if rng.random() < 0.15 else None,
        cancel_after=rng.choice(TIMES) if rng.random() < 0.15 else None,
        inside=[random_hold(rng, later) for _ in range(rng.choice([0, 1, 2]) if later else 0)],
    )


class Crowd:
    def __init__(self, cancellation):
        self.cancellation = cancellation
        self.holders = {True: Counter(), False: Counter()}
        self.sleeping = 0

    async def visit(self, locks, hold):
        await self.sleep(hold.at)
        if self.cancellation == "anyio":
            with anyio.move_on_after(hold.cancel_after), suppress(DeadlineExceeded):
                await self.enter(locks, hold)
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(hold.cancel_after):
                    await self.enter(locks, hold)

    async def enter(self, locks, hold):
        keys = [key for key, exclusive in hold.modes.items() if exclusive]
        async with locks.hold(*keys, shared=hold.modes.keys() - keys, timeout=hold.timeout):
            for key, exclusive in hold.modes.items():
                assert not self.holders[True][key], f"{key} is held exclusively"
                assert not (exclusive and self.holders[False][key]), f"{key} is shared"
            self.count(hold, +1)
            try:
                await self.together([self.visit(locks, inner) for inner in hold.inside])
                await self.sleep(hold.lasting)
            finally:
                self.count(hold, -1)

    def count(self, hold, step):
        for key, exclusive in hold.modes.items():
            self.holders[exclusive][key] += step

    async def sleep(self, seconds):
        self.sleeping += 1
        try:
            await asyncio.sleep(seconds)
        finally:
            self.sleeping -= 1

    async def together(self, visits):
        async def follow(visit):
            await visit

        if self.cancellation == "anyio":
            async with anyio.create_task_group() as group:
                for visit in visits:
                    group.start_soon(follow, visit)
        else:
            async with asyncio.TaskGroup() as group:
                for visit in visits:
                    group.create_task(visit)

    async def never_all_waiting(self):
        """Everything happens on whole seconds. In between, someone must be at work."""
        await asyncio.sleep(0.5)
        while True:
            assert self.sleeping, f"at {now()} everyone waits for a lock"
            await asyncio.sleep(1)


async def run_crowd(seed, cancellation, registries):
    rng = random.Random(seed)
    crowd = Crowd(cancellation)
    holds = [(rng.choice(registries), random_hold(rng)) for _ in range(rng.randint(2, 14))]
    async with asyncio.timeout(100_000), asyncio.TaskGroup() as group:
        watchdog = group.create_task(crowd.never_all_waiting()) if len(registries) == 1 else None
        await crowd.together([crowd.visit(locks, hold) for locks, hold in holds])
        if watchdog:
            watchdog.cancel()
    for locks in registries:
        assert locks._table.idle
        assert not locks._callers
    assert len(asyncio.all_tasks()) == 1


@pytest.mark.parametrize("cancellation", ["asyncio", "anyio"])
@settings(max_examples=250)
@given(seed=st.integers(0, 2**32))
def test_one_registry(cancellation, seed):
    run(run_crowd(seed, cancellation, [LockRegistry()]))


@pytest.mark.parametrize("cancellation", ["asyncio", "anyio"])
@settings(max_examples=20)
@given(seed=st.integers(0, 2**32))
def test_three_registries_that_share_lock_files(tmp_path_factory, cancellation, seed):
    url = tmp_path_factory.mktemp("locks").as_uri()

    async def main():
        async with AsyncExitStack() as stack:
            registries = [await stack.enter_async_context(LockRegistry(url)) for _ in range(3)]
            await run_crowd(seed, cancellation, registries)
            async with registries[0].hold(*KEYS, timeout=0):
                assert not any(locks._store._lines for locks in registries)

    run(main())
