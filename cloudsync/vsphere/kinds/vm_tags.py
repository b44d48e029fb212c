"""The tags on one VM."""

from functools import partial

from cloudsync.adapter.engine import LATE_LANDING, Operation, Step
from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import Change, unwrap
from cloudsync.vsphere.kinds.tagging.tag import find_tag
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.tagging import ASSOCIATION, CATEGORY, TAG, Record, object_id


class VmTags:
    def __init__(self, session: VSphereSession, op: Operation, wanted: object) -> None:
        self._session = session
        self._op = op
        self._references, self._exactly = unwrap(wanted)
        self._wanted: dict[str, Record] | None = None
        self._exclusive: set[str] = set()
        """The wanted tags' categories that allow a VM only one."""

    async def resolve(self) -> dict[str, Record]:
        if self._wanted is None:
            references = self._references if isinstance(self._references, tuple) else ()
            tags = [await find_tag(self._session, self._op, each) for each in references]
            wanted = {tag["id"]: tag for tag in tags}
            ids = [tag["category_id"] for tag in wanted.values()]
            for category in await self._session.tagging.each(self._op, CATEGORY, sorted(set(ids))):
                if category["cardinality"] == "SINGLE":
                    self._exclusive.add(category["id"])
                    if ids.count(category["id"]) > 1:
                        raise InvalidSpec(f"a VM can have only one tag of {category['name']!r}")
            self._wanted = wanted
        return self._wanted

    async def steps(self, vm: Ref) -> list[Step]:
        """A tag takes the place of any other of its category, if that allows only one."""
        wanted = await self.resolve()
        attached = await self._session.tagging.attached(self._op, vm)
        missing = [tag for id, tag in wanted.items() if id not in attached]
        others = [id for id in attached if id not in wanted] if missing or self._exactly else []
        unwanted = [
            tag
            for tag in await self._session.tagging.each(self._op, TAG, others)
            if self._exactly or tag["category_id"] in self._exclusive
        ]
        return [
            *(self._step("detach", vm, tag) for tag in unwanted),
            *(self._step("attach", vm, tag) for tag in missing),
        ]

    def _step(self, action: str, vm: Ref, tag: Record) -> Step:
        path = f"{ASSOCIATION}/id:{tag['id']}?~action={action}"
        body = {"object_id": object_id(vm)}
        send = partial(self._session.rest.send, self._op, "POST", path, body)
        if action == "attach":
            send = partial(self._session.join, self._op, f"tag/{tag['name']}", send)
        before, after = (None, tag["id"]) if action == "attach" else (tag["id"], None)
        change = Change(f"tags.{tag['name']}", before, after)
        return Step(f"{action} tag {tag['id']}", send, [change], look_for=LATE_LANDING)
