import asyncio


async def until_explained(runtime, text):
    # vcsim delivers in its own time, and only `explain()` says what the client has seen of it.
    async with asyncio.timeout(60):
        while text not in str(runtime.explain()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
