"""Check cloudsync's ten promises under seeded faults. docs/promises.md has the method."""

import argparse
import gc
import os
import sys
import time
from collections import Counter

from campaign import guards
from campaign.run import CLOUDS, cloud_of, run


def main():
    parser = argparse.ArgumentParser(prog="python -m campaign", description=__doc__)
    parser.add_argument("--seeds", type=int, default=300, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--cloud", choices=CLOUDS, help="skip the seeds of the other clouds")
    parser.add_argument("--replay", type=int, metavar="SEED", help="tell one seed's whole story")
    parser.add_argument("--digests", action="store_true", help="print a hash of each story")
    parser.add_argument(
        "--without",
        choices=[*guards.GUARDS, "each"],
        help="take a guard out of a copy of the source, and succeed only if that is caught",
    )
    options = parser.parse_args()
    if options.replay is not None:
        return replay(options.replay)
    if options.without:
        names = guards.GUARDS if options.without == "each" else [options.without]
        caught = [guards.absence_is_caught(name, options.first, options.seeds) for name in names]
        return not all(caught)
    seeds = range(options.first, options.first + options.seeds)
    return survey(
        [seed for seed in seeds if options.cloud in (None, cloud_of(seed))], options.digests
    )


def replay(seed):
    verdict = run(seed)
    print(*verdict.story, f"digest {verdict.digest}", sep="\n")
    for promise, text in verdict.breaches:
        print(f"promise {promise}: {text}")
    return bool(verdict.breaches)


def survey(seeds, digests):
    counts, kinds, failed, done = Counter(), set(), 0, 0
    gc.set_threshold(50_000)
    try:
        for seed in seeds:
            verdict = run(seed)
            counts += verdict.counts
            kinds |= verdict.kinds
            failed += bool(verdict.breaches)
            done += 1
            if digests:
                print(f"seed {seed}: digest {verdict.digest}")
            for promise, text in dict(reversed(verdict.breaches)).items():
                print(f"seed {seed} ({cloud_of(seed)}), promise {promise}: {text}", flush=True)
    except KeyboardInterrupt:
        print("Interrupted.")
    print("; ".join(f"{name}: {count:,}" for name, count in counts.most_common()))
    print(
        f"{done:,} seeds, {len(kinds)} kinds, {time.process_time():.0f} s of CPU: {failed} failed"
    )
    return bool(failed) or done < len(seeds)


if __name__ == "__main__":
    if sys.flags.hash_randomization:  # It would change the order of every set.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    sys.exit(int(main()))
