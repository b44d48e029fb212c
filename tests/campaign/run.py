"""From a seed to a verdict."""

import asyncio
import hashlib
import importlib
import logging
import random
import uuid
from collections import Counter
from dataclasses import dataclass, field
from unittest import mock

from cloudsync.foundation.pacing import jitter
from tests.campaign.allowances import Allowance
from tests.campaign.judges import JUDGES
from tests.campaign.network import Loop, Stuck
from tests.campaign.weather import FAULTS, LATEST_CONDITIONAL_LANDING
from tests.campaign.world import World

CLOUDS = ("azure", "vsphere", "opennebula")


@dataclass(frozen=True)
class Verdict:
    breaches: list[tuple[int, str]]
    """Each with the number of its promise."""
    allowances: set[Allowance] = field(default_factory=set)
    story: list[str] = field(default_factory=list)
    """Every call, request, upset and change of state, in order."""
    work: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    """Those that struck. One that was only prepared, and met no request, is not counted."""
    kinds: set[type] = field(default_factory=set)

    @property
    def digest(self):
        return hashlib.sha256("\n".join(self.story).encode()).hexdigest()[:16]


def cloud_of(seed):
    return CLOUDS[seed % len(CLOUDS)]


def has_fleet(seed):
    """A tenth of each cloud's seeds, since that scene is several times as long as another."""
    return seed // len(CLOUDS) % 10 == 9


def faults_of(cloud):
    return *FAULTS, *_simulator(cloud).faults


def run(seed, *, tell):
    rng = random.Random(seed)
    jitter.seed(seed)
    slowest = rng.choice([0.002, 0.05, 0.4])
    loop = Loop(latency=lambda: rng.uniform(slowest / 10, slowest))
    cloud = _simulator(cloud_of(seed))(rng)
    world = World(loop, rng, cloud)
    loop.set_exception_handler(lambda _, context: world.disturbances.append(_told(context)))
    stuck, names = [], random.Random(seed)
    with (
        # aiohttp ages its idle connections by the wall clock.
        mock.patch("aiohttp.connector.monotonic", loop.time),
        mock.patch(
            "uuid.uuid4", side_effect=lambda: uuid.UUID(int=names.getrandbits(128), version=4)
        ),
        mock.patch("secrets.token_urlsafe", side_effect=lambda _: names.randbytes(8).hex()),
        mock.patch.object(logging.lastResort, "emit", lambda r: world.shown.append(r.getMessage())),
    ):
        try:
            loop.run_until_complete(_play(world, has_fleet(seed)))
        except Stuck as error:
            stuck = [(1, str(error))]
        finally:
            loop.close()
    found = [(n, each) for n, judge in enumerate(JUDGES, 1) for each in judge(world)]
    work = Counter(calls=len(world.calls), requests=len(world.requests)) + world.work
    return Verdict(
        breaches=stuck + [(n, each) for n, each in found if isinstance(each, str)],
        allowances={each for _, each in found if isinstance(each, Allowance)},
        story=_story(world) if tell else [],
        work=work,
        faults=world.faults,
        kinds=world.kinds,
    )


def _simulator(cloud):
    return importlib.import_module(f"tests.campaign.{cloud}").Cloud


async def _play(world, with_fleet):
    cloud, applications_random = world.cloud, random.getstate()
    async with cloud:
        scenes = world.rng.choices(cloud.scenes, k=2 if world.rng.random() < 0.2 else 1)
        if with_fleet:
            scenes[0] = type(cloud).fleet_scene
        await world.play(dict.fromkeys(scenes))
        world.leftovers += [f"a connection of {p.name}" for p in world.loop.connections.values()]
        for process in world.processes:
            world.leftovers += map(str, process.client.runtime.explain().activities)
        await asyncio.sleep(LATEST_CONDITIONAL_LANDING + 5)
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
