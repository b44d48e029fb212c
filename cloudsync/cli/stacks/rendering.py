"""Plans and results as lines for people. Nothing here reads a cloud or writes to a terminal."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cloudsync import Change, DestroyPlan, FleetResult, Plan, PlanItem, StackResult
from cloudsync.cli.stacks.blame import places_of
from cloudsync.cli.stacks.stopping import Remains

Piece = tuple[str, str]
"""A text and its style."""


class Line(NamedTuple):
    pieces: Sequence[Piece] = ()
    indent: int = 0
    hang: int = 2
    """How much further in it goes on if it has to be wrapped."""


class _Look(NamedTuple):
    sign: str
    style: str
    word: str
    counted: str


_ACTIONS = {
    "create": _Look("+", "green", "create", "to create"),
    "change": _Look("~", "yellow", "change", "to change"),
    "replace": _Look("!", "magenta", "delete and create anew", "to replace"),
    "unknown": _Look("?", "cyan", "may change", "not yet known"),
    "delete": _Look("-", "red", "delete", "to delete"),
    "dropped": _Look("-", "red", "dropped from the code; --prune deletes it", "dropped"),
    "fail": _Look("x", "bold red", "would fail", "would fail"),
    "keep": _Look(" ", "", "keep", "to keep"),
    "undeclared": _Look(" ", "dim", "not in the code, and left alone", "undeclared"),
    "none": _Look(" ", "", "no changes", "unchanged"),
    "absent": _Look(" ", "", "", "already gone"),
}
_STATUSES = {
    "created": ("+", "green"),
    "changed": ("~", "yellow"),
    "replaced": ("!", "magenta"),
    "deleted": ("-", "red"),
    "kept": (" ", ""),
    "skipped": (" ", "dim"),
    "unknown": ("?", "bold yellow"),
    "failed": ("x", "bold red"),
}
_COSTS = {
    "restart": "restarts it",
    "replacement": "forces the replacement",
    "data loss": "loses data",
}
_OWNERS = {"another stack": "another stack owns it", "no stack": "the stack does not own it"}
_KEYWORD = re.compile(r"\b(prune|replace|cascade|allow_restart|allow_data_loss)=True\b")
_LISTED = 10


def plain(text: str, style: str = "", indent: int = 0) -> Line:
    return Line([(text, style)], indent, hang=2 if indent else 0)


def with_options(message: str) -> str:
    """The library's hints name keywords, and whoever reads this has options."""
    message = message.replace("list this spec in replace=", "name it in --replace-only")
    return _KEYWORD.sub(lambda found: f"--{found[1].replace('_', '-')}", message)


def plan_lines(plan: Plan, *, prune: bool) -> Iterator[Line]:
    actions = [
        "delete" if (prune or each.member) and each.action == "dropped" else each.action
        for each in plan.items
    ]
    body = [
        line
        for item, action in zip(plan.items, actions, strict=True)
        for line in _item_lines(item, action)
    ]
    body += _gaps(plan.unsearched)
    yield from _spaced(body)
    if plan:
        yield _tally(_title(plan), actions)
    else:
        count = actions.count("none")
        text = f"no changes. {count} resource{' matches' if count == 1 else 's match'} the code."
        yield Line([(f"{_title(plan)}: ", "bold"), (text, "green")])


def destroy_plan_lines(plan: DestroyPlan) -> Iterator[Line]:
    body = []
    for item in sorted(plan.items, key=lambda item: list(_ACTIONS).index(item.action)):
        if item.action != "absent":
            body.append(_headline(item.name, item.action))
            body += [plain(with_options(item.reason), indent=4)] if item.reason else []
            body += (plain(f"takes along {name}", "red", 4) for name in item.takes_along)
    yield from _spaced([*body, *_gaps(plan.unsearched)])
    yield _tally(_title(plan), (item.action for item in plan.items))


def needs_texts(needs: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for option, names in needs.items():
        rest = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
        yield f"{option} for {', '.join(names[:_LISTED])}{rest}"


def result_lines(result: StackResult) -> Iterator[Line]:
    body = []
    notable = (each for each in result.outcomes if each.status in _STATUSES)
    # Failures last, where they cannot have scrolled away.
    for each in sorted(notable, key=lambda each: list(_STATUSES).index(each.status)):
        sign, style = _STATUSES[each.status]
        body.append(Line([(f"{sign} {each.name}", style), (f": {each.status}", "")]))
        if each.status == "unknown":
            body.append(plain("a write was sent, and may still be under way", indent=4))
        body += [plain(with_options(each.reason), indent=4)] if each.reason else []
        body += _places(each.error)
    yield from _spaced([*body, *_gaps(result.unsearched)])
    counts = Counter[str](each.status for each in result.outcomes)
    styles = {status: style for status, (_, style) in _STATUSES.items()}
    order = [*_STATUSES, "unchanged", "absent"]
    parts = [(f"{counts[each]} {each}", styles.get(each, "")) for each in order if counts[each]]
    yield _summary(f"Stack {result.name}", parts)


def fleet_lines(result: FleetResult[Any]) -> Iterator[Line]:
    done = {"created": result.created, "changed": result.changed, "deleted": result.deleted}
    body, count = [], len(result.members)
    parts = [(f"{count} member{'s' * (count != 1)}", "")]
    for status, names in done.items():
        if names:
            sign, style = _STATUSES[status]
            body.append(Line([(f"{sign} {status}", style), (f": {', '.join(names)}", "")]))
            parts.append((f"{len(names)} {status}", style))
    body += (plain(f"  {with_options(each)}") for each in (*result.shared, *result.kept))
    if result.full:
        body.append(plain(f"There was no room in {', '.join(map(str, result.full))}.", "yellow"))
    if result.uneven:
        spread = ", ".join(f"{n} in {zone}" for zone, n in result.spread.items())
        body.append(plain(f"The spread is uneven: {spread}.", "yellow"))
    yield from _spaced(body)
    yield _summary(f"Fleet {result.name}", parts)


def stop_lines(signal: str, remains: Remains) -> Iterator[Line]:
    yield plain(f"Stopped by {'Ctrl-C' if signal == 'SIGINT' else signal}.", "bold")
    sections = [
        ("Done:", "green", remains.done),
        ("Failed:", "bold red", remains.failed),
        ("Begun, and not finished:", "yellow", remains.unfinished),
        ("Still under way in the cloud:", "bold yellow", remains.under_way),
    ]
    for heading, style, names in sections:
        yield from [plain(heading, style)] if names else ()
        yield from (plain(name, indent=2) for name in names)
    if not any(names for _, _, names in sections):
        yield plain("Nothing was changed.")
        return
    calm = "" if remains.under_way else "No write is under way. "
    yield plain(f"{calm}Run the command again to go on from here.")


def _item_lines(item: PlanItem, action: str) -> Iterator[Line]:
    is_claimed = any(change.field == "owner" for change in item.changes)
    foreign = None if is_claimed else _OWNERS.get(item.owner or "")
    if action == "none" and not (item.uncompared or foreign):
        return
    yield _headline(item.name, action, is_member=bool(item.member))
    is_new = action == "create" or (action == "fail" and item.owner is None)
    for change in item.changes:
        if item.member and change.needs == "replacement" and change.after is None:
            yield plain(f"{change.field}: {change.before}", indent=4)  # A cause, and no value.
        elif (change.field, change.before) == ("record", "out of date"):
            yield plain("record: cloudsync updates its note of what the code declares", "dim", 4)
        elif not (is_new and change.field == "name"):  # The headline has that.
            yield Line(list(_change(change, is_new=is_new)), 4)
    yield from (Line([(f"{name}: ", ""), ("not yet known", "cyan")], 4) for name in item.unknown)
    yield from (plain(f"takes along {name}", "red", 4) for name in item.takes_along)
    if item.uncompared:
        yield plain(f"not compared: {', '.join(item.uncompared)}", "dim", 4)
    if foreign:
        yield plain(f"{foreign}; claim=True takes it over", "dim", 4)
    if item.error:
        lead = "" if action == "fail" else "would fail: "
        yield plain(lead + with_options(item.error.message), "red", 4)
        yield from _places(item.error)


def _change(change: Change, *, is_new: bool) -> Iterator[Piece]:
    yield f"{change.field}: ", ""
    if not (is_new and change.before in (None, [], (), {})):
        yield _value(change.before), "dim" if change.before is None else "red"
        yield " -> ", ""
    yield _value(change.after), "dim" if change.after is None else "green"
    if change.needs:
        yield f" ({_COSTS[change.needs]})", "bold"


def _value(value: object) -> str:
    return "(none)" if value is None else repr(value)


def _headline(name: str, action: str, *, is_member: bool = False) -> Line:
    look = _ACTIONS[action]
    word = "replace with a new member" if is_member and action == "replace" else look.word
    return Line([(f"{look.sign} {name}", look.style), (f": {word}", "")])


def _places(error: BaseException | None) -> list[Line]:
    return [plain(text, indent=4) for text in places_of(error)] if error else []


def _gaps(unsearched: Iterable[str]) -> list[Line]:
    return [Line([(f"? not searched for dropped resources: {why}", "red")]) for why in unsearched]


def _spaced(body: list[Line]) -> list[Line]:
    return [*body, Line()] if body else []


def _title(plan: Plan | DestroyPlan) -> str:
    return f"{plan.kind.capitalize()} {plan.name}"


def _tally(title: str, actions: Iterable[str]) -> Line:
    counts = Counter(actions)
    looks = ((counts[action], look) for action, look in _ACTIONS.items() if counts[action])
    return _summary(title, [(f"{count} {look.counted}", look.style) for count, look in looks])


def _summary(title: str, parts: Sequence[Piece]) -> Line:
    listed = [piece for part in parts for piece in ((", ", ""), part)][1:] or [("empty", "")]
    return Line([(f"{title}: ", "bold"), *listed, (".", "")])
