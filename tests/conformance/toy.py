from tests.conformance.samples import Cloud, Sample
from tests.fourth_cloud.server import ToyServer
from tests.fourth_cloud.toy import Toy, Volume


class Server(ToyServer):
    def client(self):
        return Toy(url=self.url)


async def plant(server, result):
    server.volumes[result.id]["backup"] = "nightly"
    return lambda: server.volumes[result.id].get("backup") == "nightly"


CLOUD = Cloud(
    base=Volume,
    server=Server,
    samples=[
        Sample(spec=Volume(name="data", size_gb=1), others={"size_gb": 2, "labels": {"a": "b"}})
    ],
    stored=lambda server, spec: [v for v in server.volumes.values() if v["name"] == spec.name],
    plant=plant,
)
