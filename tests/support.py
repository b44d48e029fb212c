import asyncio


def now():
    return asyncio.get_running_loop().time()


async def after(seconds, awaitable):
    await asyncio.sleep(seconds)
    return await awaitable


def use_env(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
