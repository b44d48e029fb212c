"""What `import cloudsync` costs beside `import aiohttp`, and whether it loads a cloud's SDK.

    python -m benchmarks.imports [--runs 7]

Each import has a fresh interpreter, and the modules take turns. The cost is the best run's CPU
time, without the interpreter's start.
"""

import argparse
import json
import subprocess
import sys

MODULES = "aiohttp", "cloudsync", "cloudsync.azure", "cloudsync.vsphere", "cloudsync.opennebula"
SDKS = {"azure", "pyVim", "pyVmomi", "pyone"}
PROBE = """
import sys, time
started = time.process_time()
__import__(sys.argv[1])
seconds, loaded = time.process_time() - started, list(sys.modules)
import json
print(json.dumps([seconds, loaded]))
"""


def probe(module):
    seconds, loaded = json.loads(subprocess.check_output([sys.executable, "-c", PROBE, module]))
    return seconds, sorted(SDKS.intersection(loaded))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=7)
    rounds = [[probe(module) for module in MODULES] for _ in range(parser.parse_args().runs)]
    best = dict(zip(MODULES, map(min, zip(*rounds, strict=True)), strict=True))
    for module, (seconds, sdks) in best.items():
        print(
            f"import {module:21}{seconds * 1e3:5.0f} ms, {seconds / best['aiohttp'][0]:.2f} x, "
            f"SDKs loaded: {', '.join(sdks) or 'none'}"
        )


if __name__ == "__main__":
    main()
