import threading
from unittest.mock import Mock

from cloudsync.integrations.backlog import Backlog


def test_a_backlog_that_gets_no_thread_raises_nothing_and_catches_up(monkeypatch):
    backlog, done = Backlog("it"), []
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError("no new thread")))
        backlog.add(lambda: done.append(1))
        backlog.wait()
    backlog.add(lambda: done.append(2))
    backlog.wait(60)
    assert done == [1, 2]


def test_a_backlog_is_bounded_and_says_what_it_drops(monkeypatch, caplog):
    monkeypatch.setattr("cloudsync.integrations.backlog._MOST_QUEUED", 3)
    backlog, done, stuck, go = Backlog("it"), [], threading.Event(), threading.Event()
    backlog.add(lambda: (stuck.set(), go.wait()))
    stuck.wait()
    for number in range(13):
        backlog.add(lambda number=number: done.append(number))
    go.set()
    backlog.wait(60)
    assert done == [0, 1, 2]
    assert caplog.messages[-1] == "it cannot keep up: 10 dropped so far"
