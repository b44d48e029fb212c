"""Plants a secret at each place where a real request or reply had one."""

import json
import re

from cloudsync import CloudsyncError, InvalidSpec, Stack
from cloudsync.azure import GenericResource
from cloudsync.integrations.temporal.in_workflow import request_for
from cloudsync.testing import AzureSimulator, Fault
from tests.secrecy.support import CANARY, leaks, refusal_quoting

_PLACEHOLDER = re.compile(r"REDACTED\d+|\{PASSWORD\}")
# The recordings replace these too, though they are public or only identify something.
_NOT_SECRET = re.compile(r'"(keyData|clientId|e[tT]ag|internalId|thumbprint)": "[^"]*"')


def with_secrets(recordings, *sides):
    lines = (recordings / "azure-pairs/pairs.jsonl").read_text().splitlines()
    pairs = map(json.loads, lines)
    return [each for each in pairs if any(_PLACEHOLDER.search(json.dumps(each[s])) for s in sides)]


def planted(document, suffix=""):
    return json.loads(_PLACEHOLDER.sub(CANARY + suffix, json.dumps(document)))


def spec_of(pair, body):
    return GenericResource(id=pair["id"], api_version=pair["api_version"], body=body)


def answer(arm, status, document, *, writes):
    reply = Fault.reply(status, json.dumps(document), headers={"x-ms-request-id": "1"})
    arm.inject(
        reply, when=lambda r: "/subscriptions/" in r.target and r.writes == writes, times=None
    )


async def test_no_plan_result_or_error_shows_one(recordings):
    pairs, shown, refused = with_secrets(recordings, "request", "settled"), [], 0
    for pair in pairs:
        body = planted(pair["request"], "-new")
        spec, quote = spec_of(pair, body), refusal_quoting("azure", f"Cannot take {body}")
        stale = planted(pair["settled"], "-old") | {"id": pair["id"]}
        absent = {"error": {"code": "ResourceNotFound", "message": "No"}}
        for status, found in ((404, absent), (200, stale)):
            subscription = pair["id"].split("/")[2]
            async with AzureSimulator() as arm, arm.client(subscription_id=subscription) as azure:
                answer(arm, status, found, writes=False)
                answer(arm, quote.status, json.loads(quote.body), writes=True)
                (stack := Stack("s")).add(azure, spec, adopt=True)
                shown += [repr(spec), repr(spec.body), str(await stack.plan())]
                shown += [str(await azure.diff(spec, adopt=True)), repr(await azure.get(spec))]
                try:
                    shown.append(repr(await azure.ensure(spec, adopt=True, timeout=60)))
                except CloudsyncError as error:
                    shown.append(str(error))
                    refused += "Cannot take" in str(error)
    assert refused >= len(pairs) >= 40
    assert leaks(shown) == []


def test_none_goes_into_a_workflows_history(recordings):
    accepted = []
    for pair in with_secrets(recordings, "request"):
        body = planted(json.loads(_NOT_SECRET.sub(r'"\1": "public"', json.dumps(pair["request"]))))
        for path in paths_to_secrets(body):
            try:
                request_for(spec_of(pair, only(body, path)), None, {}, False)
                accepted.append(path)
            except InvalidSpec as error:
                accepted += [path] * ("stored in the workflow's history" not in str(error))
    assert accepted == []


def paths_to_secrets(value, path=()):
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths_to_secrets(each, (*path, key))
    elif isinstance(value, str) and CANARY in value:
        yield path


def only(value, path):
    """So that one secret's refusal does not cover for another."""
    if not path:
        return value
    inner = only(value[path[0]], path[1:])
    return {path[0]: inner} if isinstance(value, dict) else [inner]
