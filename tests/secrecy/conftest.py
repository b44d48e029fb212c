import io
import logging
from contextlib import asynccontextmanager

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from cloudsync import Runtime
from cloudsync.integrations.otel import OpenTelemetry
from cloudsync.integrations.progress import show_progress
from cloudsync.integrations.timeline import Timeline
from tests.secrecy.support import CANARY, Audience, leaks, simulator_of


@pytest.fixture
def audience_of(caplog, tmp_path):
    caplog.set_level(logging.DEBUG)

    @asynccontextmanager
    async def gather(cloud):
        spans, metrics, tracing = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
        tracing.add_span_processor(SimpleSpanProcessor(spans))
        otel = OpenTelemetry(tracer_provider=tracing, meter_provider=MeterProvider([metrics]))
        terminal = io.StringIO()
        async with simulator_of(cloud) as simulator:
            audience = Audience(simulator)
            runtime = Runtime(on_event=lambda event: (audience.see(event), otel(event)))
            audience.client = client = simulator.client(runtime=runtime)
            async with client, show_progress(file=terminal), Timeline() as timeline:
                yield audience
                audience.see(client, runtime)
        timeline.save(picture := tmp_path / "timeline.html")
        sources = {
            "logs": [f"{record.getMessage()} {vars(record)}" for record in caplog.records],
            "spans": [span.to_json() for span in spans.get_finished_spans()],
            "metrics": [metrics.get_metrics_data().to_json()],
            "progress": terminal.getvalue().splitlines(),
            "timeline": [picture.read_text()],
            "the rest": audience.texts,
        }
        planted = [CANARY, *([simulator._entra.token] if cloud == "azure" else [])]
        assert all(sources.values())
        assert {name: hits for name, t in sources.items() if (hits := leaks(t, planted))} == {}

    return gather
