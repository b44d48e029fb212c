"""A network between a registry and our server, which can fail without a word."""

import asyncio
from contextlib import asynccontextmanager, suppress


class Relay:
    def __init__(self, port):
        self.port = port
        self.flowing = asyncio.Event()
        self.flowing.set()
        self.tasks = set()

    async def serve(self, reader, writer):
        self.tasks.add(asyncio.current_task())
        try:
            with suppress(OSError, asyncio.CancelledError):
                from_server, to_server = await asyncio.open_connection("127.0.0.1", self.port)
                await asyncio.gather(self.copy(reader, to_server), self.copy(from_server, writer))
        finally:
            writer.close()

    async def copy(self, reader, writer):
        try:
            while True:
                data = await reader.read(65536)
                await self.flowing.wait()
                if not data:
                    return
                writer.write(data)
        finally:
            writer.close()


@asynccontextmanager
async def relayed(postgres, query=""):
    """Gives the URL, and an event that is set while the network carries anything."""
    relay = Relay(postgres.port)
    server = await asyncio.start_server(relay.serve, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    try:
        yield postgres.url(query).replace(f":{postgres.port}/", f":{port}/"), relay.flowing
    finally:
        server.close()
        for task in relay.tasks:
            task.cancel()
        await asyncio.gather(*relay.tasks, return_exceptions=True)
