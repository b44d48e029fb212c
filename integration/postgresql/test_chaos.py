"""8 processes of 50 tasks each, while holders are killed and frozen and the server crashes."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

PROCESSES = 8


class Journal:
    """Replays what the workers did. A section is a process id and a number."""

    def __init__(self, path):
        self.path = path
        path.touch()
        self.position = 0
        self.inside = defaultdict(dict)  # By key: the sections in it, and whether exclusively.
        self.keys = {}
        self.overlaps, self.told, self.entries = set(), set(), Counter()

    def update(self):
        with self.path.open() as file:
            file.seek(self.position)
            text = file.read().rpartition("\n")[0]
        self.position += len(text) + bool(text)
        for line in text.splitlines():
            pid, what, number, *keys = line.split(" ")
            getattr(self, f"on_{what}")((int(pid), number), *keys)

    def on_enter(self, section, own, shared):
        self.entries[section[0]] += 1
        modes = dict.fromkeys(own.split(","), True) | dict.fromkeys(shared.split(","), False)
        self.keys[section] = modes.keys() - {""}
        for key in self.keys[section]:
            for other, exclusive in self.inside[key].items():
                if exclusive or modes[key]:
                    self.overlaps.add((other, section))
            self.inside[key][section] = modes[key]

    def on_leave(self, section):
        for key in self.keys.pop(section):
            del self.inside[key][section]

    def on_told(self, section):
        self.told.add(section)

    def sections_of(self, worker):
        self.update()
        return {section for section in self.keys if section[0] == worker.pid}


class Crowd:
    def __init__(self, url, journal):
        self.url, self.journal, self.workers, self.started = url, journal, [], 0

    def start(self):
        script = Path(__file__).with_name("worker.py")
        command = [sys.executable, script, self.url, self.journal.path, str(self.started)]
        self.workers.append(subprocess.Popen(command, stdin=subprocess.PIPE))
        self.started += 1

    def until(self, condition):
        give_up = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < give_up, "the crowd is stuck"
            assert all(worker.poll() is None for worker in self.workers)
            time.sleep(0.02)
            self.journal.update()

    def all_advance(self):
        self.journal.update()
        entries, before = self.journal.entries, self.journal.entries.copy()
        self.until(lambda: all(entries[w.pid] >= before[w.pid] + 10 for w in self.workers))

    def freeze_while_holding(self, worker):
        while True:
            self.until(lambda: self.journal.sections_of(worker))
            worker.send_signal(signal.SIGSTOP)
            os.waitpid(worker.pid, os.WUNTRACED)
            if sections := self.journal.sections_of(worker):
                return sections
            worker.send_signal(signal.SIGCONT)

    def kill_a_holder(self):
        sections = self.freeze_while_holding(self.workers[0])
        for section in sections:
            self.journal.on_leave(section)
        with self.workers.pop(0) as worker:
            worker.kill()

    def replace_a_holder(self):
        self.kill_a_holder()
        self.start()

    def freeze_a_holder_until_overtaken(self):
        sections = self.freeze_while_holding(worker := self.workers[0])
        self.until(lambda: any(first in sections for first, _ in self.journal.overlaps))
        worker.send_signal(signal.SIGCONT)
        self.until(lambda: sections <= self.journal.told)


def test_no_deadlock_and_no_overlap_without_the_loser_being_told(postgres, tmp_path):
    journal = Journal(tmp_path / "journal")
    crowd = Crowd(postgres.url("lease=3"), journal)

    def crash():
        with postgres.stopped():
            pass

    try:
        for _ in range(PROCESSES):
            crowd.start()
        crowd.all_advance()
        for mishap in (crowd.replace_a_holder, crowd.freeze_a_holder_until_overtaken, crash):
            mishap()
            crowd.all_advance()
        crowd.kill_a_holder()
        for worker in crowd.workers:
            worker.stdin.close()
        # Every task must get the keys that it last asked for.
        assert [worker.wait(120) for worker in crowd.workers] == [0] * (PROCESSES - 1)
    finally:
        for worker in crowd.workers:
            with worker:
                worker.kill()
    journal.update()
    print(journal.entries.total(), "holds;", len(journal.overlaps), "overlaps")
    assert journal.overlaps, "the frozen holder was overtaken"
    # Usually the first has lost. It is the second if that froze between its grant and its entry.
    assert [pair for pair in journal.overlaps if not journal.told.intersection(pair)] == []
    assert not journal.keys
