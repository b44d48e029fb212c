from cloudsync.adapter.engine import StackSupport
from tests.fourth_cloud.toy.kinds.volume import Volume, is_marked


class ToyStacks(StackSupport):
    async def members(self, session, op, stack):
        volumes = await session.wire.volumes(op)
        return [(Volume(id=each["id"]), 0) for each in volumes if is_marked(each, stack)]
