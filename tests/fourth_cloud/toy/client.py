from cloudsync.adapter.engine import Client
from cloudsync.adapter.wire import Endpoint, parse_url
from tests.fourth_cloud.toy.kinds.volume import Volume
from tests.fourth_cloud.toy.session import ToySession
from tests.fourth_cloud.toy.stacks import ToyStacks


class Toy(Client[ToySession]):
    _specs = Volume

    def __init__(self, *, url, runtime=None):
        super().__init__(runtime)
        url = parse_url(url, "url", scheme="http")
        self._endpoint = Endpoint.build(url, ca_file=None, verify_tls=True, proxy="")

    def _open(self, runtime):
        return ToySession(runtime, self._endpoint)

    def _stack_support(self):
        return ToyStacks(("toy", self._endpoint.url))
