from cloudsync.adapter.engine import Poller, Session, cloud_lock
from tests.fourth_cloud.toy.wire import Wire


class ToySession(Session):
    def __init__(self, runtime, endpoint):
        super().__init__(runtime, endpoint, api="the toy cloud", connections=4)
        self.wire = Wire(self)
        self.watcher = Poller(self, self._fetch, lane=lambda id: "volumes")

    def lock_on(self, name):
        return cloud_lock(f"toy:{self.url.host}:{self.url.port}/{name}", f"volume {name}")

    async def _fetch(self, op, ids):
        return dict.fromkeys(ids) | {each["id"]: each for each in await self.wire.volumes(op)}
