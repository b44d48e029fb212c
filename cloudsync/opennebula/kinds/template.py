"""VM templates."""

from typing import Annotated

from cloudsync.adapter.engine import Operation, Options, Step
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds.describing import described
from cloudsync.opennebula.kinds.machine import CAPACITY, LIMITS, Machine
from cloudsync.opennebula.kinds.overlay import overlay
from cloudsync.opennebula.kinds.resource import OwnedResource
from cloudsync.opennebula.kinds.spec import BY_ID_OR_NAME, OwnedResult
from cloudsync.opennebula.kinds.writes import Write
from cloudsync.opennebula.object_types import TEMPLATE
from cloudsync.opennebula.session import OpenNebulaSession


class TemplateResult(OwnedResult):
    """A template as it was last seen. Its sections are in `raw`."""


class Template(Machine):
    """A template for VMs. A change does not reach the VMs that were made from it."""

    _noun = "template"
    _api = TEMPLATE
    _result = TemplateResult
    _in_results = tuple((CAPACITY | LIMITS).values())

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> "_Template":
        return _Template(self, session, op, options)

    @classmethod
    def _describe(cls, state: Document) -> TemplateResult:
        return described(TemplateResult, TEMPLATE, state)


TemplateReference = Annotated[Template | TemplateResult | int | str, BY_ID_OR_NAME]


class _Template(OwnedResource[Template, TemplateResult]):
    async def create(self, name: str) -> Step:
        await overlay(self, draft := self.draft(None), None)
        return await self.allocate(name, draft)

    async def writes_for(self, state: Document) -> list[Write | None]:
        await overlay(self, draft := self.draft(state), state)
        return [self.update(state, draft)]
