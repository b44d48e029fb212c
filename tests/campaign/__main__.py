"""Check cloudsync's promises under seeded faults. The package's docstring has the method."""

import argparse
import os
import sys

from tests.campaign import guards
from tests.campaign.run import CLOUDS, run
from tests.campaign.survey import survey


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.campaign", description=__doc__)
    parser.add_argument("--seeds", type=int, default=300, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to run them in")
    parser.add_argument("--cloud", choices=CLOUDS, help="skip the seeds of the other clouds")
    parser.add_argument("--fleets", action="store_true", help="skip the seeds that have no fleet")
    parser.add_argument("--replay", type=int, metavar="SEED", help="tell one seed's whole story")
    parser.add_argument("--digests", action="store_true", help="print a hash of each story")
    parser.add_argument(
        "--without",
        choices=[*guards.GUARDS, "each"],
        help="take a guard out of a copy of the source, and succeed only if that is caught",
    )
    options = parser.parse_args()
    if min(options.seeds, options.jobs) < 1:
        parser.error("--seeds and --jobs must be at least 1")
    if options.replay is not None:
        return replay(options.replay)
    if options.without:
        names = guards.GUARDS if options.without == "each" else [options.without]
        caught = [guards.absence_is_caught(name, options.first, options.seeds) for name in names]
        return not all(caught)
    seeds = range(options.first, options.first + options.seeds)
    return not survey(
        seeds,
        cloud=options.cloud,
        jobs=options.jobs,
        digests=options.digests,
        only_fleets=options.fleets,
    )


def replay(seed):
    verdict = run(seed, tell=True)
    print(*verdict.story, sep="\n")
    for each in sorted(verdict.allowances, key=lambda each: each.value):
        print(f"allowed under promise {each.promise}: {each.text}")
    print(f"digest {verdict.digest}")
    for promise, text in verdict.breaches:
        print(f"promise {promise}: {text}")
    return bool(verdict.breaches)


if __name__ == "__main__":
    if sys.flags.hash_randomization:  # It would change the order of every set.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    sys.exit(int(main()))
