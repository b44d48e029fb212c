"""The goal of benchmarks/opentofu.py for VMs, and its measure, in virtual time."""

import asyncio
from types import SimpleNamespace

import pytest

from benchmarks.peers import vms
from benchmarks.peers.timeline import TimedAzure, now


@pytest.fixture
async def arm():
    async with TimedAzure() as arm:
        yield arm


@pytest.fixture
def stack(azure, monkeypatch):
    monkeypatch.setenv("GROUP", "rg")
    monkeypatch.setenv("SIZE", "8")
    return vms.stack(SimpleNamespace(azure=azure))


async def test_azure_is_idle_only_in_the_pauses_that_it_asks_for(arm, stack):
    began = now()
    await stack.apply()
    spent = arm.spent_since(began)
    assert spent.at_work == pytest.approx(3 + 3 + 37)
    assert spent.total <= 1.05 * spent.at_work

    began = now()
    await stack.destroy()
    spent = arm.spent_since(began)
    assert spent.at_work == pytest.approx(37 + 8 + 55)
    assert spent.ratio == pytest.approx(1, abs=0.01)


async def test_a_pause_excuses_nothing_once_the_client_has_seen_the_end(arm, stack):
    began = now()
    await stack.apply()
    await asyncio.sleep(5)  # The VMs' last Retry-After is still running.
    spent = arm.spent_since(began)
    assert spent.total - spent.at_work - spent.asked == pytest.approx(5, abs=0.01)
