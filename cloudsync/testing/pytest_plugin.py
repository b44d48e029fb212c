"""Fixtures for users' tests. Every pytest run loads this, so each imports only when it is used."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import pytest

from cloudsync import LockRegistry, Runtime, testing
from cloudsync.events import Event
from cloudsync.testing.environment import changes_for

if TYPE_CHECKING:
    from cloudsync.azure import Azure
    from cloudsync.opennebula import OpenNebula
    from cloudsync.vsphere import VSphere

_async_fixture: Callable[[Any], Any]
try:
    from pytest_asyncio import fixture as _async_fixture
except ImportError:
    _async_fixture = pytest.fixture  # Which is what anyio's plugin expects.

_MARK = "cloudsync_simulator"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{_MARK}(cloud, **options): options for a simulator, such as time_scale"
    )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    """In anyio's tests, hide pytest-asyncio's mark, or the plugins' order would pick the loop."""
    marked, arguments = fixturedef.func, fixturedef.argnames
    ours = inspect.isasyncgenfunction(marked) and marked.__module__ == __name__
    if not (ours and "anyio_backend" in request.fixturenames):
        return (yield)

    async def unmarked(**fixtures: object) -> AsyncIterator[object]:
        values: Any = marked(**fixtures)
        async with aclosing(values):
            async for value in values:
                yield value

    fixturedef.func = unmarked  # type: ignore[misc]
    try:
        return (yield)
    finally:
        # Older releases of anyio add an argument, and leave it there.
        fixturedef.func, fixturedef.argnames = marked, arguments  # type: ignore[misc]


@_async_fixture
async def cloudsync_virtual_time() -> AsyncIterator[None]:
    """During this test, the loop's clock skips ahead whenever every task is waiting."""
    import looptime

    loop = asyncio.get_running_loop()
    if not isinstance(loop, asyncio.SelectorEventLoop):
        pytest.fail("virtual time needs asyncio's own selector event loop", pytrace=False)
    # Off outside the block, because later tests may share this loop.
    real, patched = loop.time(), looptime.patch_event_loop(loop, _enabled=False)
    if patched.looptime_on:
        yield
    else:
        with patched.looptime_enabled():
            if patched.time() < real:  # It starts at zero, and open clients have read the clock.
                patched.setup_looptime(start=real)
            yield


@pytest.fixture
def cloudsync_faults() -> type[testing.Fault]:
    """`Fault`, whose class methods make what a simulator's `inject` takes."""
    return testing.Fault


@pytest.fixture
def cloudsync_events() -> list[Event]:
    """The events of `cloudsync_runtime` so far."""
    return []


@pytest.fixture
def cloudsync_runtime(cloudsync_events: list[Event]) -> Runtime:
    """The runtime of this test's client fixtures. It shares its locks with nobody."""
    return Runtime(locks=LockRegistry(), on_event=cloudsync_events.append)


@pytest.fixture
def _cloudsync_environment() -> Iterator[Callable[..., None]]:
    with pytest.MonkeyPatch.context() as patch:

        def point_at(simulated: Mapping[str, str], *prefixes: str) -> None:
            patch.setenv("CLOUDSYNC_LOCKS", "memory:")
            for name, value in changes_for(simulated, *prefixes).items():
                if value is None:
                    patch.delenv(name)
                else:
                    patch.setenv(name, value)

        yield point_at


def _options(request: pytest.FixtureRequest, cloud: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for mark in request.node.iter_markers(_MARK):  # The closest comes first, and wins.
        if mark.args not in (("azure",), ("vsphere",), ("opennebula",)):
            pytest.fail(f'{_MARK} takes "azure", "vsphere" or "opennebula"', pytrace=False)
        if mark.args == (cloud,):
            options = {**mark.kwargs, **options}
    return options


@_async_fixture
async def cloudsync_azure_simulator(
    request: pytest.FixtureRequest, _cloudsync_environment: Callable[..., None]
) -> AsyncIterator["testing.AzureSimulator"]:
    """A running `AzureSimulator`, at which `Azure.from_env()` points."""
    async with testing.AzureSimulator(**_options(request, "azure")) as simulator:
        _cloudsync_environment(simulator.env(), "AZURE_")
        yield simulator


@_async_fixture
async def cloudsync_vsphere_simulator(
    request: pytest.FixtureRequest, _cloudsync_environment: Callable[..., None]
) -> AsyncIterator["testing.VSphereSimulator"]:
    """A running `VSphereSimulator`, at which `VSphere.from_env()` points."""
    async with testing.VSphereSimulator(**_options(request, "vsphere")) as simulator:
        _cloudsync_environment(simulator.env(), "VSPHERE_", "GOVC_")
        yield simulator


@_async_fixture
async def cloudsync_opennebula_simulator(
    request: pytest.FixtureRequest, _cloudsync_environment: Callable[..., None]
) -> AsyncIterator["testing.OpenNebulaSimulator"]:
    """A running `OpenNebulaSimulator`, at which `OpenNebula.from_env()` points."""
    async with testing.OpenNebulaSimulator(**_options(request, "opennebula")) as simulator:
        _cloudsync_environment(simulator.env(), "ONE_")
        yield simulator


@_async_fixture
async def cloudsync_azure(
    cloudsync_azure_simulator: "testing.AzureSimulator", cloudsync_runtime: Runtime
) -> AsyncIterator["Azure"]:
    """An open client for `cloudsync_azure_simulator`."""
    async with cloudsync_azure_simulator.client(runtime=cloudsync_runtime) as client:
        yield client


@_async_fixture
async def cloudsync_vsphere(
    cloudsync_vsphere_simulator: "testing.VSphereSimulator", cloudsync_runtime: Runtime
) -> AsyncIterator["VSphere"]:
    """An open client for `cloudsync_vsphere_simulator`."""
    async with cloudsync_vsphere_simulator.client(runtime=cloudsync_runtime) as client:
        yield client


@_async_fixture
async def cloudsync_opennebula(
    cloudsync_opennebula_simulator: "testing.OpenNebulaSimulator", cloudsync_runtime: Runtime
) -> AsyncIterator["OpenNebula"]:
    """An open client for `cloudsync_opennebula_simulator`."""
    async with cloudsync_opennebula_simulator.client(runtime=cloudsync_runtime) as client:
        yield client
