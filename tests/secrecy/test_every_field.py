"""Plants a secret wherever one can go, and searches everything that a person could be shown.

It creates, changes, plans and times out with those specs, makes them invalid, and has the server
quote each write in its refusal. It then searches logs, events, spans, metrics, the progress
display, timelines, explanations, plans, diffs, results, errors, tracebacks and reprs for the value:
as text, escaped, and in hex, UTF-16 and base64. integration/azure/test_secret_paths.py plants one
wherever a recorded request or reply had a secret.
"""

import base64
import json
import traceback
from dataclasses import replace

import pytest

from cloudsync import InvalidSpec, Stack
from cloudsync.foundation.secrecy import names_a_secret
from cloudsync.testing import Fault
from cloudsync.testing.vsphere import json_replies
from tests.secrecy.support import (
    CANARY,
    CLOUDS,
    examples,
    leaks,
    parts_of,
    refusal_quoting,
    secret,
    secret_fields,
    simulator_of,
    spec_classes,
)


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
                is_json = cloud == "azure" and name in ("body", "extra")
                mistakes += [{name: spoiled}] * (not is_json)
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
                await audience.watch(client.ensure(spec, replace=True))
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
                if incoming.path.startswith("/rest/"):
                    return json_replies.error(400, "invalid_argument", f"Cannot take {body}")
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
