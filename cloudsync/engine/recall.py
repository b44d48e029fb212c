"""What one call makes of a resource's record: what has changed in the code, and what to write."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from cloudsync.engine.digests import Digests
from cloudsync.engine.plan import Options, Step, refused
from cloudsync.foundation.changes import Change
from cloudsync.foundation.errors import InvalidSpec, NotFound
from cloudsync.foundation.secrecy import shown
from cloudsync.specs.base import Spec
from cloudsync.specs.kinds import At, declared_fields
from cloudsync.specs.marks import names_a_stack, of_any_block
from cloudsync.specs.masking import masked, to_mask
from cloudsync.specs.record import Entry, Holdings, Record, parse_record, token_of, written_token
from cloudsync.specs.refusals import another_stacks, needs_replacement

if TYPE_CHECKING:
    from cloudsync.engine.resource import Resource

Owner = Literal["this stack", "another stack", "no stack"]

OUT_OF_DATE = Change("record", "out of date", "written")

_AS_CREATED = "(what it was created with)"
_NONE: frozenset[Any] = frozenset()


class Unkept(NamedTuple):
    """The differences that are the cloud's own doing, and so no reason to write."""

    tokens: Mapping[str, str] = {}
    """By path, what stands for each in a record. It is empty for one that needs no recording."""
    is_news: bool = False
    """Whether this call's own write has just shown that."""
    others: bool = False
    """Whether more differ, whose write will outdate what the record says of them."""

    @property
    def recorded(self) -> frozenset[str]:
        return frozenset(filter(None, self.tokens.values()))


class Recall:
    """What a kind's `plan` may ask of the record. This one is for verbs that ignore it."""

    text: str | None = None
    """The record that must be there before any other write, or empty. A create carries it."""
    final_text: str | None = None
    """The record once nothing is `dropped` or `changed`, for a write that sees to all of that."""
    claiming = False
    """Whether the stack's mark must be written with the record."""
    changed: frozenset[str] = _NONE
    """The paths of write-only values that differ from what was last written."""
    dropped_entries: frozenset[Entry] = _NONE
    uncompared: tuple[str, ...] = ()
    unkept = Unkept()
    declared: frozenset[str] | None = None
    """The tokens of the entries that will be the stack's once the call is over."""
    undeclared: Mapping[Entry, str] = {}

    def dropped(self, field: str) -> set[str]:
        """The keys that are there, and that the stack once declared and no longer does."""
        return {each.key for each in self.dropped_entries if each.field == field}

    async def steps(self, resource: "Resource[Any, Any]", state: Any) -> Iterable[Step | None]:
        return await resource.plan(state)


class Recollection(Recall):
    """It is worked out anew from each read."""

    _is_first = True
    _has_written = False
    """Whether this call has sent the write-only values for which another's record speaks."""

    def __init__(self, spec: Spec, digests: Digests, options: Options) -> None:
        self._spec = spec
        self._digests = digests
        self._options = options

    async def steps(self, resource: "Resource[Any, Any]", state: Any) -> list[Step]:
        options, exists = self._options, state is not None
        stored = resource.record_on(state) if exists else None
        old = parse_record(stored)
        owner = owner_of(resource, state) if exists and options.stack else None
        if owner == "another stack" and resource.could_create_vm() and not options.claim:
            raise another_stacks()
        known = (old.unkept if old else _NONE) | (options.lodged or _NONE)
        self.unkept = await resource.unkept(state, known) if exists else Unkept()
        once, unseen = self._create_only(resource, old), resource.write_only_values()
        has_values = unseen or any(value is not None for value in once.values())
        if not (options.stack or options.lodged_salt or stored or self.unkept.tokens or has_values):
            # There is no record, and nothing for one to hold.
            self.text = self.final_text = ""
            self.changed, self.uncompared, self._is_first = _NONE, (), False
            return list(filter(None, await resource.plan(state)))
        unkept, room = self.unkept.recorded, resource.room_for_record(state)
        marks = bool(options.stack) and not options.unmarked
        self.claiming = marks and options.claim and owner not in (None, "this stack")
        is_own = marks and (self.claiming or owner in (None, "this stack"))
        writes = is_own or not exists or bool(old and owner in (None, "this stack"))
        # Or a new password would never be written, since nothing says that it is new.
        # A stack keeps up a record that it found, which would otherwise vouch for an old one.
        may_record = not options.stack or bool(old and owner == "no stack")
        has_learnt = unkept and self.unkept.is_news
        writes |= bool(room and may_record and (has_learnt or unseen))

        first, last, refusals = await self._compare(
            resource, state, old, once, unseen, writes and room > 0
        )
        self.uncompared += tuple(self.unkept.tokens)
        if self.unkept.is_news:
            first = replace(first, unkept=unkept)
        if is_own:
            first = self._for_stack(first.of_stack(of_any_block(str(options.stack))))
        if options.stack:
            await self._sort_entries(resource, state, first.entries if is_own else options.lodged)
        if is_own and self.declared is not None:
            going = {each.token for each in self.dropped_entries}
            # They are forgotten together, and not with a write after each that goes.
            earlier = (first.entries or _NONE) if going else _NONE
            first = replace(first, entries=self.declared | going | earlier)
        entries = self.declared if is_own and self.declared is not None else first.entries
        if last is not first or entries is not first.entries:
            last = replace(first, values=last.values, salt=last.salt, entries=entries)
        if self.unkept.others:
            last = replace(last, unkept=first.unkept & unkept)

        new, final = old, old
        if writes and (is_own or old or last.values or last.unkept):
            new, final = first.within(room), last.within(room)
        if first.protected and old and not new:  # Protection does not give way.
            new = final = old
        # Unless it changes, the text stays as it is, with what a later release may have added.
        text, final_text = (str((stored if r == old else r) or "") for r in (new, final))
        self.text, self.final_text = text, final_text

        if is_lodged := bool(options.lodged_salt and not (writes and room and exists)):
            await self._compare_lodged(resource, exists)
        steps = list(refusals)
        # What a stack is yet to make must not hide from its plan that this will be replaced.
        with suppress(NotFound) if refusals else nullcontext():
            steps += filter(None, await resource.plan(state))
        steps = list(map(self._noting_its_end, steps)) if is_lodged else steps
        if is_own and options.protect and not (new and new.protected):
            steps.append(
                refused(InvalidSpec("protect= needs a record, and it has no room for one"))
            )
        if exists and (self.claiming or new != old):
            steps = self._with_record(resource, state, steps, self._news(old, new, owner))
        self._is_first = False
        return steps

    async def _compare(
        self,
        resource: "Resource[Any, Any]",
        state: Any,
        old: Record | None,
        once: Mapping[str, object],
        unseen: Mapping[str, object],
        writes: bool,
    ) -> tuple[Record, Record, list[Step]]:
        """The record before and after the write-only values are written, and any refusals."""
        self.changed, self.uncompared = _NONE, ()
        record = old or Record(from_create=state is None)
        given = {
            path: value
            for path, value in {**once, **unseen}.items()
            if value is not None and (state is None or not _is_ignored(path, self._options))
        }
        salt = record.salt or self._digests.salt
        digests = {p: await self._digests.of(v, salt) for p, v in given.items() if writes or old}

        def noting(record: Record, paths: Collection[str]) -> Record:
            if not paths:
                return record
            values = {**record.values, **{token_of(path): digests[path] for path in paths}}
            is_salted = any(True for _ in to_mask([given[path] for path in paths]))
            return replace(record, values=values, salt=salt if is_salted else record.salt)

        if state is None:
            return (record := noting(record, digests)), record, []
        differing = [p for p in given if not old or old.values.get(token_of(p)) != digests[p]]
        verdicts = {
            path: await self._is_as_created(resource, state, old, path, given[path])
            for path in differing
            if path in once
        }
        self.uncompared = tuple(path for path, same in verdicts.items() if same is None)
        wrong = [path for path, same in verdicts.items() if same is False]
        if writes and not old:  # From now on, an edit shows.
            record = noting(record, verdicts.keys() - wrong)
        if writes:
            self.changed = frozenset(path for path in differing if path in unseen)
        else:
            self.uncompared += tuple(path for path in differing if path in unseen)
        refusals = [await _needs_replacement(resource, state, path, given[path]) for path in wrong]
        return record, noting(record, self.changed), refusals

    async def _compare_lodged(self, resource: "Resource[Any, Any]", exists: bool) -> None:
        """A guest's write-only values. Its keeper learns of them only once they are written."""
        options = self._options
        tokens = {
            path: written_token(path, await self._digests.of(value, options.lodged_salt))
            for path, value in resource.write_only_values().items()
        }
        if self.declared is not None:
            self.declared = self.declared.union(tokens.values(), self.unkept.recorded)
        self.uncompared = tuple(path for path in self.uncompared if path not in tokens)
        new = (path for path, token in tokens.items() if token not in (options.lodged or ()))
        self.changed = frozenset(new if exists and not self._has_written else ())

    def _noting_its_end(self, step: Step) -> Step:
        async def send() -> None:
            await step.send()
            self._has_written = True

        is_it = step.creates or self.changed.intersection(step.fields)
        return replace(step, send=send) if is_it else step

    async def _is_as_created(
        self, resource: "Resource[Any, Any]", state: Any, old: Record | None, path: str, value: Any
    ) -> bool | None:
        """For a value that is not the one in the record. `None` if nobody can tell."""
        if (same := await resource.was_created_with(path, state)) is not None or not old:
            return same
        if token_of(path) in old.values:
            return False
        at = _create_only_fields(type(self._spec)).get(path)
        return bool(at and value == at.default) if old.from_create else None

    def _create_only(self, resource: "Resource[Any, Any]", old: Record | None) -> dict[str, Any]:
        values = {name: getattr(self._spec, name) for name in _create_only_fields(type(self._spec))}
        if old and self._options.stack:
            # A stack that takes out a whole list, such as its SSH keys, takes out each member.
            lists = (name for name, at in _create_only_fields(type(self._spec)).items() if at.lists)
            values |= {n: () for n in lists if values[n] is None and token_of(n) in old.values}
        return values | dict(resource.create_only_values())

    def _for_stack(self, record: Record) -> Record:
        options = self._options
        if options.protect is not None:
            record = replace(record, protected=options.protect)
        if options.note is not None:
            record = replace(record, note=options.note)
        return record if options.guests is None else record.with_guests(options.guests)

    async def _sort_entries(
        self, resource: "Resource[Any, Any]", state: Any, recorded: frozenset[str] | None
    ) -> None:
        self.declared, self.dropped_entries = None, _NONE
        if (holdings := await resource.holdings(state)) is None:
            return
        self.declared, self.dropped_entries, others = sort_entries(
            holdings, recorded, self._options
        )
        self.undeclared = {each: name for each, name in holdings.notable.items() if each in others}
        if recorded is None and not self._options.only_found:
            # What `extra` could say is all that no field says, which is not worth naming.
            self.uncompared += tuple(sorted({each.field for each in others} - {"extra"}))

    def _news(self, old: Record | None, new: Record | None, owner: Owner | None) -> list[Change]:
        """What the user should hear of a write to the record, whatever else changes."""
        news = [Change("owner", owner, "this stack")] if self.claiming else []
        was, now = bool(old and old.protected), bool(new and new.protected)
        if was != now:
            news.append(Change("protect", was, now))
        if not (old or news or self.unkept.is_news):
            news.append(Change("record", None, "written"))
        return news

    def _with_record(
        self, resource: "Resource[Any, Any]", state: Any, steps: list[Step], news: list[Change]
    ) -> list[Step]:
        if steps and steps[0].records:
            return [replace(steps[0], changes=[*news, *steps[0].changes]), *steps[1:]]
        if self._is_first and not (news or steps):
            news = [OUT_OF_DATE]
        write = resource.record_step(state, self.text or "", claiming=self.claiming)
        return [replace(write, changes=news), *steps]


def owner_of(resource: "Resource[Any, Any]", state: Any) -> Owner:
    if resource.bears_our_mark(state):
        return "this stack"
    return "another stack" if names_a_stack(resource.mark_on(state)) else "no stack"


def sort_entries(
    holdings: Holdings, recorded: Collection[str] | None, options: Options
) -> tuple[frozenset[str], frozenset[Entry], set[Entry]]:
    """The tokens of the entries that stay the stack's, those to remove, and those of others.

    In a resource that was only found, what was there before the stack never becomes its own.
    """
    declared, held = set(holdings.declared), set(holdings.held)
    known = {each for each in held if each.token in (recorded or ())}
    spared = {
        each
        for each in held
        if each in options.delegated or _is_ignored(holdings.within or each.field, options)
    }
    staying = (declared - (held - known) if options.only_found else declared) | (known & spared)
    tokens = frozenset(each.token for each in staying)
    return tokens, frozenset(known - staying), held - declared - spared - known


def _is_ignored(path: str, options: Options) -> bool:
    return path.partition(".")[0] in options.ignore


@cache
def _create_only_fields(spec: type[Spec]) -> dict[str, At]:
    return {name: at for name, at in declared_fields(spec).items() if at.create_only}


async def _needs_replacement(
    resource: "Resource[Any, Any]", state: Any, path: str, value: Any
) -> Step:
    before = await resource.shown_as_created(path, state)
    after = shown(path, value) if "." in path else masked(path, value)
    if before is None or masked(path, before) == after:
        before = _AS_CREATED
    change = Change(path, masked(path, before), after, needs="replacement")
    return refused(needs_replacement(change), change)
