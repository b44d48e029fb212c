"""An `ensure` with its options: fields to ignore, and a replacement where nothing else will do."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cloudsync.engine import write_path
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options, ResourcePlan, Step, StepAside
from cloudsync.engine.resource import Resource, bind, plan_for
from cloudsync.engine.session import Session
from cloudsync.foundation.changes import Change, without_secrets
from cloudsync.foundation.errors import (
    AlreadyExists,
    CloudsyncError,
    InvalidSetting,
    InvalidSpec,
    NeedsReplacement,
    NotFound,
    OperationFailed,
)
from cloudsync.specs.base import Spec, kind_of, suggestion
from cloudsync.specs.refusals import not_ours, protected, would_lose_data
from cloudsync.specs.results import Result

REFUSALS = InvalidSpec, NotFound, AlreadyExists, OperationFailed
"""What a plan can raise that says something of the spec, and not of the connection."""


_NO_FIELDS = frozenset[str]()


class _Absent(Exception):
    """Ignored fields count for a create, which must therefore start over with the whole spec."""


def checked_ignore(spec: Spec, fields: Iterable[str]) -> frozenset[str]:
    if isinstance(fields, str) or not isinstance(fields, Iterable):
        raise InvalidSetting('ignore takes a list of fields, such as ["cloud_init"]')
    kind, names = kind_of(spec), list(fields)
    for name in names:
        if name in ("id", *kind.identity, *kind.scope):
            raise InvalidSpec(f"ignore: {name} says which resource it is")
        if not isinstance(name, str) or name not in type(spec).model_fields:
            hint = suggestion(str(name), type(spec).model_fields)
            raise InvalidSpec(f"ignore: a {kind.noun} has no field {name!r}{hint}")
    ignored = frozenset(names)
    compared_part(spec, ignored)  # Some fields are valid only together.
    return ignored or _NO_FIELDS


def compared_part(spec: Spec, ignore: frozenset[str]) -> Spec:
    """The spec for a resource that exists. Create-only fields stay, since nothing writes those."""
    fields = kind_of(spec).fields if ignore else {}
    left_out = [name for name in ignore if not (name in fields and fields[name].create_only)]
    return spec.model_copy(update=dict.fromkeys(left_out)) if left_out else spec


async def look(
    session: Session, op: Operation, spec: Spec, options: Options, *, observe: bool = False
) -> tuple[Resource[Any, Result], Any]:
    """The resource whose plan an `ensure` would follow now, and its state."""
    compared = compared_part(spec, options.ignore)
    resource = bind(compared, session, op, options)
    state = await (resource.observe() if observe else resource.read())
    if compared is not spec:
        whole = bind(spec, session, op, options)
        if state is None:
            return whole, await whole.read()
        _check_guard(whole, state, options)
    return resource, state


async def ensure(
    session: Session,
    op: Operation,
    spec: Spec,
    options: Options,
    vet: Callable[[Resource[Any, Result], Any, ResourcePlan], None] | None = None,
    before_replacing: Callable[[], Awaitable[None]] | None = None,
) -> Result:
    """`vet` sees each plan under the lock. Either function raises if the call must not go on."""
    try:
        return await _converge(session, op, spec, options, vet)
    except NeedsReplacement:
        if not options.replace:
            raise
    if before_replacing:
        await before_replacing()
    reasons = await retire(session, op, spec, options)
    return with_reasons(await _converge(session, op, spec, options, vet), reasons)


async def if_unchanged(
    session: Session,
    op: Operation,
    spec: Spec,
    options: Options,
    vet: Callable[[Resource[Any, Result], Any, ResourcePlan], None],
) -> Result | None:
    """What `ensure` would return if it found nothing to do, and else `None`. It takes no lock."""
    with suppress(StepAside, *REFUSALS):  # The write path meets these again, and deals with them.
        resource, state = await look(session, op, spec, options)
        if state is None or await resource.settled(state) is not state:
            return None
        if not (plan := await plan_for(resource, state, options)).steps:
            vet(resource, state, plan)
            return resource.result(await resource.ready(state))
    return None


def with_reasons(result: Result, reasons: Iterable[Change]) -> Result:
    """What forced a replacement says more than the create's change to the same field."""
    forcing = {change.field: change for change in reasons}
    others = (change for change in result.changes if change.field not in forcing)
    return result.model_copy(update={"changes": (*forcing.values(), *others)})


async def retire(
    session: Session, op: Operation, spec: Spec, options: Options, *, only: str | None = None
) -> tuple[Change, ...]:
    """Delete it so that `spec` can create it anew, and say why. Data disks are kept.

    All is checked under the lock: another caller may have replaced it meanwhile. If `only` names
    its incarnation, it goes though it does not differ, as when something that it uses is replaced.
    """
    reasons: tuple[Change, ...] = ()

    async def is_still_needed(state: Any) -> bool:
        nonlocal reasons
        resource, seen = await look(session, op, spec, options)
        if seen is None or only not in (None, str(resource.incarnation(seen))):
            return False
        with suppress(*REFUSALS if only else ()):
            changes = (await plan_for(resource, seen, options)).changes
            reasons = tuple(each for each in changes if each.needs == "replacement")
        if not (reasons or only):
            return False
        losses, refusal = await weigh_replacement(session, op, spec, options)
        if refusal or (losses and not options.allow_data_loss):
            raise refusal or would_lose_data(losses[0])
        reasons += losses
        return True

    old = bind(spec, session, op, replace(options, replacing=True, recalls=False))
    await write_path.delete(session, op, old, is_still_needed)
    return reasons


async def weigh_replacement(
    session: Session, op: Operation, spec: Spec, options: Options
) -> tuple[tuple[Change, ...], CloudsyncError | None]:
    """The data that a replacement would lose, and why it would fail. It writes nothing."""
    resource = bind(spec, session, op, replace(options, replacing=True, recalls=False))
    if (state := await resource.read()) is None:
        return (), None
    if await resource.is_protected(state):
        return (), protected()
    if getattr(spec, "id", None) is not None and not resource.creates_by_id:
        return (), InvalidSpec("a spec with id= cannot create the new one: give its name")
    try:
        steps: list[Step] = [step for step in await resource.check_replacement(state) if step]
    except REFUSALS as error:
        return (), _in_a_replacement(op.censored(error))
    losses = [change for step in steps for change in step.changes if change.needs == "data loss"]
    if resource.holds_data(state):
        losses.append(Change("data", resource.result(state).name, None, needs="data loss"))
    refusal = next((step.refusal for step in steps if step.refusal), None)
    return tuple(map(without_secrets, losses)), refusal and _in_a_replacement(op.censored(refusal))


def _in_a_replacement(error: CloudsyncError) -> CloudsyncError:
    error.message = f"it cannot be replaced: {error.message.removeprefix(_ABSENT)}"
    return error


_ABSENT = "it does not exist, and "


async def _converge(
    session: Session,
    op: Operation,
    spec: Spec,
    options: Options,
    vet: Callable[[Resource[Any, Result], Any, ResourcePlan], None] | None,
) -> Result:
    whole = resource = bind(spec, session, op, options)

    def check(state: Any, plan: ResourcePlan) -> None:
        if resource is not whole:
            _check_guard(whole, state, options)
        if vet:
            vet(resource, state, plan)

    def stop_if_absent(state: Any) -> None:
        if state is None:
            raise _Absent

    if (compared := compared_part(spec, options.ignore)) is not spec:
        resource = bind(compared, session, op, options)
        try:
            return await write_path.ensure(session, op, resource, options, check, stop_if_absent)
        except _Absent:
            resource = whole
    return await write_path.ensure(session, op, resource, options, check)


def _check_guard(whole: Resource[Any, Result], state: Any, options: Options) -> None:
    """Without the ignored fields, a spec may no longer look as if it could create a VM."""
    if whole.could_create_vm() and not (options.adopt or whole.mark_on(state)):
        raise not_ours("a VM")
