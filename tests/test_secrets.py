"""Plants a secret wherever one can go, and searches everything that a person could be shown."""

import asyncio
import base64
import importlib
import io
import json
import logging
import re
import traceback
import xmlrpc.client
from collections.abc import Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import get_args, get_origin

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pyVmomi import vmodl

from cloudsync import CloudsyncError, InvalidSpec, Runtime, Stack, azure, opennebula, vsphere
from cloudsync.core.fields import Secret
from cloudsync.core.specs import Part
from cloudsync.core.text import names_a_secret
from cloudsync.integrations.otel import OpenTelemetry
from cloudsync.integrations.progress import show_progress
from cloudsync.integrations.timeline import Timeline
from cloudsync.testing import AzureSimulator, Fault, OpenNebulaSimulator, VSphereSimulator
from cloudsync.testing.faults import Reply
from cloudsync.testing.vsphere import soap
from tests.azure.support import UBUNTU
from tests.cases import gateway_job as job

CLOUDS = ["azure", "vsphere", "opennebula"]
CANARY = "Zq7canaryXk42"
"""In every secret. JSON, XML, URLs and reprs leave it as it is, and escape what surrounds it."""
_SECRET_MARKER = get_args(Secret)[1]


def secret(label):
    return f"""a"<{CANARY}&'{label}\\ /z"""


def disguises(text):
    raw = text.encode()
    yield from (text, raw.hex(), raw.hex().upper(), repr(text.encode("utf-16-le"))[2:-1])
    for offset in range(3):  # Within a longer text, base64 can begin at any byte.
        yield base64.b64encode(b"x" * offset + raw).decode()[4:-4]


def leaks(texts, planted=(CANARY,)):
    pattern = re.compile("|".join(re.escape(each) for one in planted for each in disguises(one)))
    hits = filter(None, map(pattern.search, texts))
    return sorted({hit.string[max(0, hit.start() - 150) : hit.end() + 30] for hit in hits})


def ingredients(annotation):
    yield annotation
    for each in get_args(annotation):
        yield from ingredients(each)


def planting(field, label):
    """What to put into a field, or `None` if it has no place for a secret."""
    parts = [*field.metadata, *ingredients(field.annotation)]
    origins = set(map(get_origin, parts))
    if Mapping in origins:
        return {"API_TOKEN": secret(label)}
    if any(part is _SECRET_MARKER for part in parts):
        is_list = any(getattr(origin, "__name__", "") == "Sequence" for origin in origins)
        return [secret(label)] if is_list else secret(label)
    return None


def spec_classes(cloud):
    module = importlib.import_module(f"cloudsync.{cloud}")
    exported = (getattr(module, name) for name in module.__all__)
    found = [each for each in exported if isinstance(each, type) and issubclass(each, Part)]
    for each in found:
        each.model_rebuild()
    return found


# Mappings whose keys are the cloud's own, or whose values are public by nature.
NOT_FREE_FORM = {"os", "graphics", "root_certificates", "revoked_certificates"}


def secret_fields(kind, round="old"):
    fields = {name: f for name, f in kind.model_fields.items() if name not in NOT_FREE_FORM}
    found = {name: planting(field, f"{name}-{round}") for name, field in fields.items()}
    if kind is azure.GenericResource:
        hidden = {"adminPassword": secret(round), "plain": secret(f"plain-{round}")}
        found["body"] = {"location": "westus2", "properties": hidden}
    return {name: value for name, value in found.items() if value}


def examples(cloud, simulator, round="old"):
    """Specs in the order of their creation, with a secret in each field that takes one."""

    def planted(kind, **fields):
        return kind(**fields, **secret_fields(kind, round))

    if cloud == "vsphere":
        windows = planted(vsphere.WindowsCustomization, domain="example.com", domain_user="joiner")
        clone = {"template": "ubuntu", "wait_for": "power"}
        return [
            planted(vsphere.VirtualMachine, name="a", customization=windows, **clone),
            planted(
                vsphere.VirtualMachine, name="b", cloud_init=planted(vsphere.CloudInit), **clone
            ),
        ]
    if cloud == "opennebula":
        return [
            planted(opennebula.VirtualMachine, name="vm", vcpu=1, memory_mb=64),
            planted(opennebula.Template, name="template", vcpu=1, memory_mb=64),
            planted(opennebula.Image, name="image", clone_from="ubuntu"),
            planted(opennebula.VirtualNetwork, name="net", bridge="br0"),
            planted(opennebula.SecurityGroup, name="firewall"),
            planted(opennebula.VmGroup, name="group", roles=[opennebula.Role(name="web")]),
        ]
    group = planted(azure.ResourceGroup, name="rg", location="westus2")

    def grouped(kind, name, **fields):
        return planted(kind, group="rg", name=name, **fields)

    network = grouped(azure.VirtualNetwork, "net", address_space=["10.0.0.0/16"])
    front = azure.Subnet(network=network, name="front", prefix="10.0.0.0/24")
    back = azure.Subnet(network=network, name="GatewaySubnet", prefix="10.0.1.0/24")
    ip = grouped(azure.PublicIP, "ip", zones=[1, 2, 3])
    nic = grouped(azure.NetworkInterface, "nic", subnet=front)
    site = grouped(azure.LocalNetworkGateway, "site", address="203.0.113.7")
    vpn = grouped(
        azure.VirtualNetworkGateway, "vpn", subnet=back, public_ip=ip, sku=job.gateway.sku
    )
    scope = f"/subscriptions/{simulator.subscription_id}/resourceGroups/rg"
    return [
        *(group, network, front, back, ip, nic, site, vpn),
        grouped(azure.VirtualNetworkGatewayConnection, "tunnel", gateway=vpn, local_gateway=site),
        grouped(azure.VirtualMachine, "vm", image=UBUNTU, size="Standard_D2s_v5", nics=[nic]),
        grouped(azure.ManagedDisk, "disk", size_gb=8),
        grouped(azure.NatGateway, "nat"),
        grouped(azure.NetworkSecurityGroup, "nsg"),
        grouped(azure.RouteTable, "table"),
        planted(
            azure.GenericResource,
            id=f"{scope}/providers/Microsoft.Sql/servers/db",
            api_version="2023-08-01",
            write_only=["properties.plain", "properties.adminPassword"],
        ),
    ]


def parts_of(part):
    yield part
    for _, value in part:
        if isinstance(value, Part):
            yield from parts_of(value)


def simulator_of(cloud):
    if cloud == "azure":
        return AzureSimulator(time_scale=0.02)
    simulator = VSphereSimulator() if cloud == "vsphere" else OpenNebulaSimulator()
    simulator.password = secret("login")
    if cloud == "vsphere":
        simulator._sessions = type(simulator._sessions)(
            simulator._world, simulator.username, simulator.password, 1800, 100
        )
        simulator._rest._sessions = simulator._sessions
    return simulator


def refusal_quoting(cloud, text):
    if cloud == "azure":
        return Reply(400, json.dumps({"error": {"code": "Invalid", "message": text}}).encode())
    if cloud == "vsphere":
        return soap.encode_fault(vmodl.fault.InvalidArgument(msg=text))
    return Reply(200, xmlrpc.client.dumps(([False, text, 2048],), methodresponse=True).encode())


class Audience:
    def __init__(self, simulator):
        self.simulator = simulator
        self.texts = []
        self.errors = []

    def see(self, *things):
        self.texts += [show(thing) for thing in things for show in (str, repr)]

    async def watch(self, call):
        """Shows what a call returns or raises, and what is said of it while it runs."""
        task = asyncio.ensure_future(call)
        await asyncio.wait([task], timeout=0.01)
        self.see(self.client.runtime.explain())
        try:
            outcome = await task
        except CloudsyncError as error:
            self.errors.append(error)
            self.see(error, vars(error), "".join(traceback.format_exception(error)))
        else:
            self.see(outcome, getattr(outcome, "changes", None))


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


@pytest.mark.parametrize("cloud", CLOUDS)
def test_the_examples_reach_every_field_that_takes_a_secret(cloud):
    parts = [part for spec in examples(cloud, simulator_of(cloud)) for part in parts_of(spec)]
    reached = {
        (type(p), name) for p in parts for name, v in p if CANARY in str(p.model_dump()[name])
    }
    wanted = {(kind, name) for kind in spec_classes(cloud) for name in secret_fields(kind)}
    assert wanted
    assert wanted - reached == set()


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_field_that_is_named_like_a_secret_is_one(cloud):
    for kind in spec_classes(cloud):
        assert set(filter(names_a_secret, kind.model_fields)) <= set(secret_fields(kind))


@pytest.mark.parametrize(
    "disguise",
    [
        json.dumps,
        lambda text: text.encode().hex(),
        lambda text: repr(text.encode("utf-16")),
        *(lambda text, n=n: base64.b64encode(b"x" * n + text.encode()).decode() for n in range(3)),
    ],
)
def test_the_search_sees_through_encodings(disguise):
    assert leaks([disguise(secret("any"))])


@pytest.mark.parametrize("cloud", CLOUDS)
def test_an_invalid_spec_shows_none(cloud):
    texts = []
    for spec in examples(cloud, simulator_of(cloud)):
        for part in parts_of(spec):
            for name, value in secret_fields(type(part)).items():
                spoiled = json.loads(json.dumps(value).replace(CANARY, CANARY + r"\u0000"))
                mistakes = [{name: [[value]]}, {f"{name}s": value}]
                mistakes += [{name: spoiled}] * (type(part) is not azure.GenericResource)
                for mistake in mistakes:
                    with pytest.raises(InvalidSpec) as caught:
                        part.model_copy(update=mistake)
                    texts += [repr(caught.value), *traceback.format_exception(caught.value)]
    assert leaks(texts) == []


@pytest.mark.parametrize("cloud", CLOUDS)
async def test_a_whole_life_shows_none(cloud, audience_of):
    async with audience_of(cloud) as audience:
        client, simulator = audience.client, audience.simulator
        for round in ("old", "new"):
            specs = examples(cloud, simulator, round)
            (stack := Stack("secrets")).add(client, *specs)
            audience.see(stack, *specs)
            await audience.watch(stack.plan())
            for spec in specs:
                simulator.inject(Fault.drop_before(), when=lambda request: request.writes)
                await audience.watch(client.diff(spec))
                await audience.watch(client.ensure(spec))
            await audience.watch(stack.apply())
        assert audience.errors == []
        for spec in specs:
            await audience.watch(client.get(spec))
            await audience.watch(client.wait(spec, lambda found: False, timeout=1))
        assert len(audience.errors) == len(specs)


@pytest.mark.parametrize("cloud", CLOUDS)
async def test_a_server_that_quotes_each_write_back_shows_none(cloud, audience_of):
    async with audience_of(cloud) as audience:
        client, simulator = audience.client, audience.simulator
        decode, quoted = simulator._decode, []

        def quoting(incoming):
            """Refuses each write that holds a secret, the first time."""
            call, body = decode(incoming), incoming.body.decode()

            async def refuse():
                return refusal_quoting(cloud, f"Cannot take {body}")

            if not (call.writes and leaks([body])) or body in quoted:
                return call
            quoted.append(body)
            return replace(call, run=refuse)

        simulator._decode = quoting
        for round in ("old", "new"):
            for spec in examples(cloud, simulator, round):
                for _ in range(10):
                    refusals = len(audience.errors)
                    await audience.watch(client.ensure(spec))
                    if len(audience.errors) == refusals:
                        break
        assert len(audience.errors) == len(quoted) > 1
        assert all("Cannot take" in str(error) for error in audience.errors)


@pytest.mark.parametrize("cloud", CLOUDS)
async def test_a_call_that_sends_none_still_hides_those_of_its_spec(cloud, audience_of):
    """The server has them from before, and can quote them when it refuses something else."""
    async with audience_of(cloud) as audience:
        client, simulator = audience.client, audience.simulator
        for vm in examples(cloud, simulator):
            await client.ensure(vm)
            if type(vm).__name__ == "VirtualMachine":
                break
        quote = refusal_quoting(cloud, f"Cannot, with {vm._secrets()[0]}")
        refusal = Fault.reply(quote.status, quote.body)
        simulator.inject(refusal, when=lambda request: request.writes, times=None)
        for verb in (client.stop, client.restart, client.delete):
            await audience.watch(verb(vm, timeout="1h"))
        assert ["Cannot, with" in str(error) for error in audience.errors] == [True] * 3


async def test_a_clean_up_that_is_refused_shows_none(audience_of):
    async with audience_of("opennebula") as audience:
        vm, simulator = examples("opennebula", None)[0], audience.simulator
        quote = refusal_quoting("opennebula", f"Cannot, with {vm._secrets()[0]}")
        refusal = Fault.reply(quote.status, quote.body)
        simulator.inject(refusal, when=lambda request: "vm.action" in request.operation, times=None)
        await audience.watch(audience.client.ensure(vm, cleanup_on_failure=True))
        [note] = audience.errors[0].__notes__
        assert "may be left behind" in note
        assert "Cannot, with" in note
