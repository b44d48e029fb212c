"""What this process uses, as Linux tells it."""

import gc
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path


def _status(field):
    return int(Path("/proc/self/status").read_text().partition(f"\n{field}:")[2].split()[0])


def megabytes():
    return _status("VmRSS") * 1024 / 1e6


def peak_megabytes():
    return _status("VmHWM") * 1024 / 1e6


def threads():
    return _status("Threads")


def sockets():
    count = 0
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            count += os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:")
    return count


@contextmanager
def collections():
    """Gives a list, which gains the CPU seconds of each run of the garbage collector."""
    seconds = []

    def note(phase, info):
        now = time.process_time()
        seconds.append(now if phase == "start" else now - seconds.pop())

    gc.callbacks.append(note)
    try:
        yield seconds
    finally:
        gc.callbacks.remove(note)


def afresh(function, *arguments):
    """Call it in a new interpreter, whose memory no earlier run has touched."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
