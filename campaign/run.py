"""From a seed to a verdict."""

import asyncio
import hashlib
import importlib
import random
from collections import Counter
from dataclasses import dataclass
from unittest import mock

from campaign.judges import JUDGES
from campaign.network import Loop, Stuck
from campaign.weather import LATEST_LANDING
from campaign.world import World
from cloudsync.core.pacing import jitter

CLOUDS = ("azure", "vsphere", "opennebula")


@dataclass(frozen=True)
class Verdict:
    breaches: list[tuple[int, str]]
    """Each with the number of its promise."""
    story: list[str]
    """Every call, request, upset and change of state, in order."""
    counts: Counter
    kinds: set[type]

    @property
    def digest(self):
        return hashlib.sha256("\n".join(self.story).encode()).hexdigest()[:16]


def cloud_of(seed):
    return CLOUDS[seed % len(CLOUDS)]


def run(seed):
    rng = random.Random(seed)
    jitter.seed(seed)
    slowest = rng.choice([0.002, 0.05, 0.4])
    loop = Loop(latency=lambda: rng.uniform(slowest / 10, slowest))
    cloud = importlib.import_module(f"campaign.{cloud_of(seed)}").Cloud(rng)
    world = World(loop, rng, cloud)
    loop.set_exception_handler(lambda _, context: world.disturbances.append(_told(context)))
    stuck = []
    # aiohttp ages its idle connections by the wall clock.
    with mock.patch("aiohttp.connector.monotonic", loop.time):
        try:
            loop.run_until_complete(_play(world))
        except Stuck:
            stuck = [(1, "every task waits, and nothing will wake one")]
        finally:
            loop.close()
    breaches = [(n, text) for n, judge in enumerate(JUDGES, 1) for text in judge(world)]
    counts = Counter(calls=len(world.calls), requests=len(world.requests)) + world.counts
    return Verdict(stuck + breaches, _story(world), counts, world.kinds)


async def _play(world):
    cloud, applications_random = world.cloud, random.getstate()
    async with cloud:
        scenes = world.rng.choices(cloud.scenes, k=2 if world.rng.random() < 0.2 else 1)
        await world.play(dict.fromkeys(scenes))
        world.leftovers += [f"a connection of {p.name}" for p in world.loop.connections.values()]
        for process in world.processes:
            world.leftovers += map(str, process.client.runtime.explain().activities)
        await asyncio.sleep(LATEST_LANDING + 5)
    await asyncio.sleep(1)
    world.leftovers += [f"the task {t}" for t in asyncio.all_tasks() - {asyncio.current_task()}]
    world.leftovers += [] if world.locks._table.idle else ["a lock"]
    if random.getstate() != applications_random:
        world.disturbances.append("the global random generator was used")


def _told(context):
    return f"the loop was told: {context['message']}: {context.get('exception')!r}"


def _story(world):
    entries = [(at, str(entry)) for at, entry in world.diary]
    for name, before, after in world.history.changes():
        old, new = before.facts or {}, after.facts or {}
        changed = {
            path: new.get(path) for path in sorted(old | new) if old.get(path) != new.get(path)
        }
        news = "is gone" if not new else f"has {changed}" if old else "exists"
        entries.append((after.at, f"    {name} {news}, through {after.cause}"))
    return [f"{at:9.3f} {text}" for at, text in sorted(entries, key=lambda entry: entry[0])]
