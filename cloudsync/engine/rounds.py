"""Reads that concurrent calls share, without ever getting one that began before they asked."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from cloudsync.engine.operation import Operation
from cloudsync.engine.retry import Retrier
from cloudsync.engine.session import Session
from cloudsync.engine.watching import WAITERS_PER_TURN
from cloudsync.foundation.progress import Blocker, LiveWait, now
from cloudsync.http.failures import Failure

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

Read = Callable[[Operation, list[K]], Awaitable[T]]
"""One attempt, for the keys that a round's calls have asked for."""


@dataclass(slots=True)
class Round:
    """The calls that one request serves."""

    keys: dict[Any, None] = field(default_factory=dict)
    answers: list[asyncio.Future[Any]] = field(default_factory=list)

    def add(self, key: object, answer: asyncio.Future[Any]) -> None:
        self.keys[key] = None
        self.answers.append(answer)


class Line:
    """The calls that wait to read one thing, in order of arrival."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._rounds: deque[Round] = deque()

    def add(self, op: Operation, key: object, answer: asyncio.Future[Any]) -> None:
        if not self._rounds or len(self._rounds[-1].keys) >= self._limit:
            self._rounds.append(Round())
        self._rounds[-1].add(key, answer)

    def take(self) -> Round | None:
        return self._rounds.popleft() if self._rounds else None

    async def before_round(self) -> None:
        """A place for a pause, in which the next round fills up."""

    async def after_round(self, round: Round, began: float) -> None:
        """A place for a pause, in which the calls that were just answered can ask again."""


@dataclass(slots=True)
class _Question:
    """What those in one line have in common. There can be thousands, so they share this copy."""

    what: str
    read: Read[Any, Any]
    line: Line

    def awaited(self) -> str:
        return self.what

    def blockers(self) -> Iterable[Blocker]:
        return ()


class _AskAlone(Exception):
    """The round was refused, perhaps for the sake of another call's key."""


class Rounds:
    """For each thing that is read, one request at a time, for those who have asked meanwhile.

    So an answer is never older than the asking, and shows all that the caller wrote before.
    """

    _wake_at_once: ClassVar[int] = WAITERS_PER_TURN

    def __init__(self, session: Session, *, limit: float) -> None:
        self._session = session
        self._limit = limit
        self._open: dict[str, _Question] = {}

    async def ask(
        self, op: Operation, what: str, key: K, read: Read[K, T], *, limit: float | None = None
    ) -> T:
        """What `read` returns for a round's keys, with `key` among them.

        `what` both describes the read and tells it from others. Only an attempt is shared: each
        call handles a failure under its own deadline.
        """
        retrier = None
        while True:
            if (question := self._open.get(what)) is None:
                line = self._new_line(limit or self._limit)
                question = self._open[what] = _Question(what, read, line)
                self._session.tasks.start(self._serve(question), name=f"cloudsync: {what}")
            what, read = question.what, question.read
            answer: asyncio.Future[T] = asyncio.Future()
            question.line.add(op, key, answer)
            try:
                try:
                    with LiveWait(op, "reply", question, now()):
                        return await answer
                except _AskAlone:
                    pass
                return await read(op, [key])
            except Failure as caught:
                failure = caught
            retrier = retrier or Retrier(op)
            await retrier.recover(failure)

    def _new_line(self, limit: float) -> Line:
        """A cloud's own line can change who goes next, and when."""
        return Line(limit)

    def _may_concern_one(self, error: Exception) -> bool:
        """Whether one key can be why a whole round failed. Each call then reads its own."""
        return False

    async def _serve(self, question: _Question) -> None:
        what, read, line = question.what, question.read, question.line
        try:
            while True:
                await line.before_round()
                if not (round := line.take()):
                    return
                began = now()
                try:
                    outcome = await read(self._session.new_operation(what), list(round.keys))
                except Exception as error:
                    alone = len(round.keys) > 1 and self._may_concern_one(error)
                    outcome = _AskAlone() if alone else error
                    # More tries could lock the account.
                    bad_login = isinstance(error, Failure) and error.is_bad_login
                    while bad_login and (rest := line.take()):
                        round.answers += rest.answers
                await self._answer(round, outcome)
                await line.after_round(round, began)
        finally:
            del self._open[what]

    async def _answer(self, round: Round, outcome: object) -> None:
        """A few calls at a time: each goes on to plan, and all at once would stall the loop."""
        for count, answer in enumerate(round.answers, start=1):
            if answer.done():
                continue
            if isinstance(outcome, Exception):
                answer.set_exception(outcome)
            else:
                answer.set_result(outcome)
            if count % self._wake_at_once == 0:
                await asyncio.sleep(0)
