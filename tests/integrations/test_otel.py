import asyncio
import time

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from cloudsync import DeadlineExceeded, Runtime, StackFailed
from cloudsync.azure import PublicIP
from cloudsync.integrations.otel import OpenTelemetry
from cloudsync.testing import Fault
from tests.integrations.support import stack_with_a_failure
from tests.support import of


class Collector:
    def __init__(self):
        self._spans, self._metrics = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self._spans))
        meters = MeterProvider([self._metrics], shutdown_on_exit=False)
        self.listener = OpenTelemetry(tracer_provider=self.tracers, meter_provider=meters)

    def spans(self):
        return {span.name: span for span in self._spans.get_finished_spans()}

    def outcomes(self):
        return [
            (span.attributes["cloudsync.outcome"], span.status.status_code)
            for span in self._spans.get_finished_spans()
            if span.name == "cloudsync ensure"
        ]

    def metrics(self):
        (scope,) = self._metrics.get_metrics_data().resource_metrics[0].scope_metrics
        return {
            (metric.name, *point.attributes.values()): round(
                point.sum if hasattr(point, "sum") else point.value
            )
            for metric in scope.metrics
            for point in metric.data.data_points
        }


@pytest.fixture
def collector():
    return Collector()


@pytest.fixture
async def traced(arm, group, collector):
    async with arm.client(runtime=Runtime(on_event=collector.listener)) as client:
        yield client


async def test_a_call_is_a_span_under_its_callers_and_is_measured(arm, traced, collector):
    arm.inject(Fault.reply(429, headers={"Retry-After": "20"}), when=of("PUT"))
    before = time.time()
    with collector.tracers.get_tracer("app").start_as_current_span("request"):
        await traced.ensure(PublicIP(group="rg", name="ip", tags={"owner": "a value"}))

    spans = collector.spans()
    call, pause = spans["cloudsync ensure"], spans["cloudsync wait: throttle"]
    assert call.parent == spans["request"].context
    assert pause.parent == spans["cloudsync wait: working"].parent == call.context
    assert dict(call.attributes) == {
        "cloudsync.operation": "ensure public IP rg/ip",
        "cloudsync.outcome": "succeeded",
    }
    assert [event.name for event in call.events] == ["write", "retry", "write"]
    assert before - 0.001 <= call.start_time / 1e9 <= time.time()
    assert (pause.end_time - pause.start_time) / 1e9 == pytest.approx(20, abs=0.001)
    assert "a value" not in "".join(span.to_json() for span in spans.values())
    assert collector.metrics() == {
        ("cloudsync.call.active", "ensure"): 0,
        ("cloudsync.call.duration", "ensure", "succeeded"): 23,
        ("cloudsync.wait.active", "throttle"): 0,
        ("cloudsync.wait.active", "working"): 0,
        ("cloudsync.wait.duration", "throttle"): 20,
        ("cloudsync.wait.duration", "working"): 3,
        ("cloudsync.writes", "ensure"): 2,
        ("cloudsync.retries", "ensure"): 1,
    }


async def test_a_write_that_outlives_its_call_leaves_no_span_open(traced, collector):
    with pytest.raises(DeadlineExceeded):
        await traced.ensure(PublicIP(group="rg", name="ip"), timeout=1)
    await asyncio.sleep(60)
    spans = collector.spans()
    assert spans["cloudsync ensure"].status.status_code is StatusCode.ERROR
    assert spans["cloudsync ensure"].status.description.startswith("timed out after 1 s; waiting")
    assert spans["cloudsync late write"].attributes["cloudsync.step"] == "create"
    assert spans["cloudsync wait: working"].end_time > spans["cloudsync ensure"].end_time
    assert collector.listener._calls == collector.listener._waits == {}


async def test_what_a_stack_skips_is_no_error(arm):
    collector = Collector()
    async with arm.client(runtime=Runtime(on_event=collector.listener)) as azure:
        with pytest.raises(StackFailed):
            await stack_with_a_failure(azure).apply()
    assert collector.outcomes() == [("failed", StatusCode.ERROR), ("skipped", StatusCode.UNSET)]
