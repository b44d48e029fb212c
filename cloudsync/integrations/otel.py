"""OpenTelemetry spans and metrics, from a runtime's events."""

import asyncio
import time
from contextlib import suppress

from cloudsync.foundation.events import (
    Event,
    Finished,
    FinishedLate,
    Retrying,
    Started,
    WaitBegan,
    WaitEnded,
    Writing,
)
from cloudsync.foundation.publishing import publish
from cloudsync.foundation.settings import needs_extra

with needs_extra("otel", "opentelemetry"):
    from opentelemetry import metrics, trace

__all__ = ["OpenTelemetry"]

# The default buckets are made for milliseconds, and a gateway takes most of an hour.
_BUCKETS = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200)


class OpenTelemetry:
    """A listener for `Runtime(on_event=...)`. The providers are the global ones by default.

    The attributes below all begin with `cloudsync.`. `outcome` is `succeeded`, `failed`,
    `cancelled` or `skipped`, and only a failure sets a span's status to error. Resources' names
    appear in spans, and never in metrics.

    | Span | Parent | Attributes |
    |---|---|---|
    | `cloudsync ensure` and so on | The caller's span | `operation`, `outcome` |
    | `cloudsync wait: lock` and so on | The call | `wait.kind`, `wait.for` |
    | `cloudsync late write` | The caller's span | `operation`, `step` |

    A call's span has the events `write` and `retry`. A late write ends after its caller has left.

    | Metric | Kind | Attributes |
    |---|---|---|
    | `cloudsync.call.duration` | Histogram, seconds | `verb`, `outcome` |
    | `cloudsync.call.active` | Up-down counter | `verb` |
    | `cloudsync.wait.duration` | Histogram, seconds | `wait.kind` |
    | `cloudsync.wait.active` | Up-down counter | `wait.kind` |
    | `cloudsync.writes` | Counter, once for each call that a write carries | `verb` |
    | `cloudsync.retries` | Counter | `verb`, `code` |
    """

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        self._tracer = trace.get_tracer("cloudsync", tracer_provider=tracer_provider)
        meter = metrics.get_meter("cloudsync", meter_provider=meter_provider)
        self._call_seconds, self._wait_seconds = (
            meter.create_histogram(name, "s", about, explicit_bucket_boundaries_advisory=_BUCKETS)
            for name, about in (
                ("cloudsync.call.duration", "How long calls took"),
                ("cloudsync.wait.duration", "How long waits lasted"),
            )
        )
        self._active = meter.create_up_down_counter(
            "cloudsync.call.active", "{call}", "Calls in progress"
        )
        self._waiting = meter.create_up_down_counter(
            "cloudsync.wait.active", "{wait}", "Waits in progress"
        )
        self._writes = meter.create_counter("cloudsync.writes", "{write}", "Writes, for each call")
        self._retries = meter.create_counter(
            "cloudsync.retries", "{retry}", "Failed requests that were tried again"
        )
        self._calls: dict[int, trace.Span] = {}
        self._waits: dict[tuple[int, str, str], list[trace.Span]] = {}
        self._epoch = time.time() - time.monotonic()

    def __call__(self, event: Event) -> None:
        if not (self._calls or self._waits):
            # Only between spans, so that a step of the wall clock cannot distort one.
            with suppress(RuntimeError):  # A listener that blocks is moved off the loop.
                self._epoch = time.time() - asyncio.get_running_loop().time()
        self._measure(event)
        self._trace(event, round((self._epoch + event.at) * 1e9))

    def _measure(self, event: Event) -> None:
        """Resources' names stay out of metrics, where each would start a series of its own."""
        verb = {"cloudsync.verb": _verb(event)}
        match event:
            case Started():
                self._active.add(1, verb)
            case Finished():
                self._active.add(-1, verb)
                outcome = {"cloudsync.outcome": event.outcome}
                self._call_seconds.record(event.seconds, verb | outcome)
            case WaitBegan():
                self._waiting.add(1, {"cloudsync.wait.kind": event.kind})
            case WaitEnded():
                self._waiting.add(-1, {"cloudsync.wait.kind": event.kind})
                self._wait_seconds.record(event.seconds, {"cloudsync.wait.kind": event.kind})
            case Writing():
                self._writes.add(1, verb)
            case Retrying():
                self._retries.add(1, verb | _known({"cloudsync.code": event.code}))

    def _trace(self, event: Event, at: int) -> None:
        id, named = event.operation_id, {"cloudsync.operation": event.operation}
        call = self._calls.get(id)  # Shared work, such as a poll, belongs to no call.
        match event:
            case Started():
                name = f"cloudsync {_verb(event)}"
                self._calls[id] = self._tracer.start_span(name, attributes=named, start_time=at)
            case WaitBegan() if call:
                span = self._tracer.start_span(
                    f"cloudsync wait: {event.kind}",
                    trace.set_span_in_context(call),
                    attributes={
                        "cloudsync.wait.kind": event.kind,
                        "cloudsync.wait.for": event.what,
                    },
                    start_time=at,
                )
                self._waits.setdefault((id, event.kind, event.what), []).append(span)
            case WaitEnded() if spans := self._waits.get(key := (id, event.kind, event.what)):
                span = spans.pop()
                if not spans:
                    del self._waits[key]
                span.end(at)
            case Writing() if call:
                call.add_event(
                    "write", {"cloudsync.step": event.step, "cloudsync.fields": event.fields}, at
                )
            case Retrying() if call:
                facts: dict[str, str | float | None] = {
                    "cloudsync.reason": event.reason,
                    "cloudsync.attempt": event.attempt,
                    "cloudsync.pause": event.pause,
                    "cloudsync.code": event.code,
                    "cloudsync.request_id": event.request_id,
                }
                call.add_event("retry", _known(facts), at)
            case Finished() if call:
                call.set_attribute("cloudsync.outcome", event.outcome)
                _end(self._calls.pop(id), event.error if event.outcome == "failed" else None, at)
            case FinishedLate():
                span = self._tracer.start_span(
                    "cloudsync late write",
                    attributes=named | {"cloudsync.step": event.step},
                    start_time=at,
                )
                _end(span, event.error, at)


def _end(span: trace.Span, error: str | None, at: int) -> None:
    if error:
        span.set_status(trace.StatusCode.ERROR, error)
    span.end(at)


def _verb(event: Event) -> str:
    return event.operation.partition(" ")[0]


def _known(facts: dict[str, str | float | None]) -> dict[str, str | float]:
    return {name: value for name, value in facts.items() if value is not None}


publish(__name__, map(globals().get, __all__))
