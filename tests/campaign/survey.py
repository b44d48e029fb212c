"""Running many seeds, and adding up what happened in them."""

import gc
import signal
import sys
import time
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial

from tests.campaign.allowances import Allowance
from tests.campaign.run import CLOUDS, Verdict, cloud_of, faults_of, has_fleet, run

_PROGRESS_EVERY = 30


def survey(span, *, cloud, jobs, digests, only_fleets):
    """Returns whether all was well."""
    seeds = [seed for seed in span if cloud in (None, cloud_of(seed))]
    seeds = list(filter(has_fleet, seeds)) if only_fleets else seeds
    totals, reported = _Totals(), time.monotonic()
    try:
        with _workers(jobs) as each:
            verdicts = each(partial(_run, tell=digests), seeds)
            for seed, (verdict, seconds) in zip(seeds, verdicts, strict=True):
                totals.add(seed, verdict, seconds)
                if digests:
                    print(f"seed {seed}: digest {verdict.digest}")
                for promise, text in dict(reversed(verdict.breaches)).items():
                    print(f"seed {seed} ({cloud_of(seed)}), promise {promise}: {text}", flush=True)
                if time.monotonic() > reported + _PROGRESS_EVERY:
                    reported = time.monotonic()
                    news = f"{totals.seeds:,} of {len(seeds):,} seeds: {len(totals.failed)} failed"
                    print(news, file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        print(f"Interrupted. To go on: --first {[*seeds, span.stop][totals.seeds]}")
    print(*totals.figures(), sep="\n")
    overused = [each for each in Allowance if len(totals.users[each]) > each.most_in(len(span))]
    for each in overused:
        print(f"Over its ceiling of {each.most_in(len(span))} seeds: {each.text}")
    return not (totals.failed or overused) and totals.seeds == len(seeds)


@contextmanager
def _workers(jobs):
    if jobs == 1:
        yield map
        return
    ignore_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    pool = ProcessPoolExecutor(jobs, initializer=ignore_ctrl_c)
    try:
        yield partial(pool.map, chunksize=len(CLOUDS))
    finally:
        pool.shutdown(cancel_futures=True)


def _run(seed, tell):
    gc.set_threshold(50_000)
    began = time.process_time()
    try:
        verdict = run(seed, tell=tell)
    except Exception:
        verdict = Verdict([(0, f"the seed could not be judged: {traceback.format_exc()}")])
    return verdict, time.process_time() - began


class _Totals:
    def __init__(self):
        self.seeds = 0
        self.failed = []
        self.users = defaultdict(list)
        """The seeds that used each allowance."""
        self._seconds = 0
        self._work = Counter()
        self._faults = defaultdict(Counter)
        self._kinds = set()

    def add(self, seed, verdict, seconds):
        self.seeds += 1
        self.failed += [seed] * bool(verdict.breaches)
        self._seconds += seconds
        self._work += verdict.work
        self._faults[cloud_of(seed)] += verdict.faults
        self._kinds |= set(map(_exported, verdict.kinds))
        for each in verdict.allowances:
            self.users[each].append(seed)

    def figures(self):
        """In Markdown, for docs/benchmarks.md."""
        clouds = {cloud: faults_of(cloud) for cloud in CLOUDS if cloud in self._faults}
        yield from _heading("Faults that struck", *clouds)
        for fault in dict.fromkeys(fault for faults in clouds.values() for fault in faults):
            counts = (f"{self._faults[c][fault]:,}" * (fault in clouds[c]) for c in clouds)
            yield _row(fault, *counts)
        yield from _heading("Allowance", "Seeds", "Such as")
        for each in Allowance:
            users = self.users[each]
            yield _row(each.text, f"{len(users):,}", ", ".join(map(str, users[:3])))
        yield "\n" + "; ".join(f"{name}: {count:,}" for name, count in self._work.most_common())
        yield (
            f"{self.seeds:,} seeds, {len(self._kinds)} kinds, {self._seconds:.0f} s of CPU: "
            f"{len(self.failed)} failed {' '.join(map(str, self.failed[:50]))}"
        )


def _heading(*titles):
    return "", _row(*titles), "|---" * len(titles) + "|"


def _row(*cells):
    return f"| {' | '.join(cells)} |"


def _exported(kind):
    """Some scenes subclass a kind, to upload from memory."""
    return next(each for each in kind.__mro__ if each.__module__.startswith("cloudsync."))
