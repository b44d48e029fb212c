import asyncio

from tests.support import now


async def use(locks, *keys, at=0, lasting=0, **options):
    """Ask at time `at`, hold for `lasting`, and return when the keys were granted."""
    await asyncio.sleep(at)
    async with locks.hold(*keys, **options):
        granted = now()
        await asyncio.sleep(lasting)
    return granted


async def churn(locks, *keys, until, at=0, lasting, **options):
    """Take the keys again the moment that they are given back."""
    await asyncio.sleep(at)
    while now() < until:
        await use(locks, *keys, lasting=lasting, **options)
