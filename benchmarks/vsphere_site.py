"""What one VM costs on a site that is full of other people's tags and VMs.

    python -m benchmarks.vsphere_site [--tags 1000] [--vms 10000] [--page-size 100]

Each job is done twice by one client. The first time includes its logins. Before the second, a
stranger adds a tag or a VM, so that what the client knows is out of date. A relay on loopback
counts the bytes in both directions, with TLS.

Our simulator's tasks and guests take no time here. Where they do, following each one costs about
four requests more, on a site of any size. `--page-size` is the most objects that the simulator puts
in one reply; the client asks for 300 to 1,000.
"""

import argparse
import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from cloudsync import Stack
from cloudsync.testing import VSphereSimulator
from cloudsync.vsphere import Tag, TagCategory, VirtualMachine

TAGS_IN_A_CATEGORY = 50
PROD = Tag(category="env", name="prod")


class Relay:
    def __init__(self, port):
        self.bytes = 0
        self._port = port

    async def serve(self, reader, writer):
        replies, requests = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(self._copy(reader, requests), self._copy(replies, writer))

    async def _copy(self, source, sink):
        with suppress(ConnectionError, asyncio.CancelledError):
            while piece := await source.read(2**16):
                self.bytes += len(piece)
                sink.write(piece)
        sink.close()


@asynccontextmanager
async def site(**options):
    """Gives the simulator, a stranger's client, and what measures a job."""
    async with VSphereSimulator(time_scale=0, **options) as vcenter, vcenter.client() as stranger:
        relay = Relay(urlsplit(vcenter.url).port)
        async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as server:
            url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}/sdk"

            async def measure(what, job, meanwhile):
                line = f"{what:54}"
                async with vcenter.client(url=url) as client:
                    for turn in range(2):
                        vcenter.requests.clear()
                        relay.bytes = 0
                        await job(client, turn)
                        line += f"{len(vcenter.requests):10,}{relay.bytes / 1000:8,.0f}"
                        await meanwhile()
                print(line, flush=True)

            yield vcenter, stranger, measure


def stack_of(client, name, *specs):
    stack = Stack(name)
    stack.add(client, *specs)
    return stack


def require_clean(plan):
    if plan:
        raise SystemExit(f"the plan should be clean:\n{plan}")


async def beside_tags(count, api_version, page_size):
    async with site(api_version=api_version, page_size=page_size) as (_, stranger, measure):
        numbers = iter(range(count * 2 + 100))

        async def add_tag():
            number = next(numbers)
            category = TagCategory(name=f"other-{number // TAGS_IN_A_CATEGORY}")
            if number % TAGS_IN_A_CATEGORY == 0:
                await stranger.ensure(category)
            await stranger.ensure(Tag(category=category, name=f"tag-{number}"))

        def web(tag):
            return VirtualMachine(name="web", template="ubuntu", tags=[tag])

        await stranger.ensure(TagCategory(name="env"))
        await stranger.ensure(PROD)
        await stack_of(stranger, "web", web(PROD)).apply()
        for _ in range(count):
            await add_tag()

        async def diff_by_name(client, turn):
            require_clean(await client.diff(web("prod")))

        async def diff_by_spec(client, turn):
            require_clean(await client.diff(web(PROD)))

        async def diff_new(client, turn):
            if (await client.diff(web("prod").model_copy(update={"name": "new"}))).refusal:
                raise SystemExit("the create should be possible")

        async def plan(client, turn):
            require_clean(await stack_of(client, "web", web("prod")).plan())

        print(f"Beside {count:,} tags, API {api_version}")
        await measure("  diff of a VM, its tag by bare name", diff_by_name, add_tag)
        await measure("  diff of a VM, its tag by category and name", diff_by_spec, add_tag)
        await measure("  diff of a VM yet to be made, by bare name", diff_new, add_tag)
        await measure("  plan of its stack, with the search for dropped ones", plan, add_tag)


async def beside_vms(count, page_size):
    async with site(page_size=page_size) as (vcenter, _, measure):
        numbers = iter(range(count + 100))

        async def add_vm():
            vcenter.add_vm(f"other-{next(numbers)}")

        for _ in range(count):
            await add_vm()

        def create(prefix, template):
            return lambda client, turn: client.ensure(
                VirtualMachine(name=f"{prefix}-{turn}", template=template)
            )

        def stack(client, turn):
            spec = VirtualMachine(name=f"web-{turn}", template="ubuntu")
            return stack_of(client, f"web-{turn}", spec)

        async def plan(client, turn):
            require_clean(await stack(client, turn).plan())

        print(f"Beside {count:,} VMs")
        await measure("  create, its template by bare name", create("a", "ubuntu"), add_vm)
        await measure("  create, its template by path", create("b", "/dc/vm/ubuntu"), add_vm)
        await measure("  apply of a new stack of one VM", lambda *at: stack(*at).apply(), add_vm)
        await measure("  plan of that stack", plan, add_vm)


async def main(arguments):
    print(f"{'':54}{'A fresh client':>18}{'Names known':>18}")
    print(f"{'':54}" + f"{'requests':>10}{'kB':>8}" * 2)
    for api_version in ("8.0.3.0", "9.0.0.0"):
        await beside_tags(arguments.tags, api_version, arguments.page_size)
    await beside_vms(arguments.vms, arguments.page_size)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tags", type=int, default=1000)
    parser.add_argument("--vms", type=int, default=10_000)
    parser.add_argument("--page-size", type=int, default=100)
    asyncio.run(main(parser.parse_args()))
