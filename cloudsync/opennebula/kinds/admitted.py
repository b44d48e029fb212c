"""One rule of a security group by itself, so that a temporary stack can take it out again."""

from collections.abc import Sequence

from cloudsync.adapter.engine import Lock, Operation, Options, Resource, Step
from cloudsync.adapter.specs import Result
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds.security_group import SecurityGroup, rule_summary
from cloudsync.opennebula.kinds.spec import OpenNebulaSpec
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.templates import vectors


class _RuleResult(Result):
    id: str


class AdmittedRule(OpenNebulaSpec):
    _noun = "rule"
    _result = _RuleResult

    id: str
    """Its group's id, a slash and its summary."""
    name: None = None

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> "_Rule":
        return _Rule(self.id, session, op)


class _Rule(Resource[Document, Result]):
    """Its state is its group's, for as long as the group has it."""

    def __init__(self, id: str, session: OpenNebulaSession, op: Operation) -> None:
        group, _, self._summary = id.partition("/")
        self._id = id
        self._group = SecurityGroup(id=int(group))._bind(session, op, Options())

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        return await self._group.locks(deleting=False)

    async def read(self) -> Document | None:
        group = await self._group.read()
        summaries = map(rule_summary, group.vectors("TEMPLATE/RULE")) if group else ()
        return group if self._summary in summaries else None

    async def next_write(self, state: Document | None) -> None:
        return None

    async def next_removal(self, state: Document) -> Step | None:
        draft = self._group.draft(state)
        rules = vectors(draft.before, "RULE")
        draft.put("RULE", [rule for rule in rules if rule_summary(rule) != self._summary])
        return self._group.update(state, draft)

    def result(self, state: Document) -> Result:
        return _RuleResult(id=self._id, name=self._summary)
