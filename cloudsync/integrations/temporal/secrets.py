"""Keeping secrets out of a history: a workflow names them, and the worker looks them up."""

import inspect
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any

from pydantic import SecretStr

from cloudsync.foundation.errors import InvalidSetting, InvalidSpec
from cloudsync.foundation.secrecy import (
    WITHHELD,
    Hidden,
    Placeholder,
    is_harmless,
    name_of_entry,
    names_a_secret,
    without_logins,
)
from cloudsync.foundation.text import MASK
from cloudsync.integrations.temporal.payloads import Json
from cloudsync.specs.base import Spec
from cloudsync.specs.masking import secrets_in, texts_in
from cloudsync.specs.results import Result

Found = str | SecretStr | None
Secrets = Mapping[str, str | SecretStr] | Callable[[str], Awaitable[Found]]

_PREFIX = "cloudsync-secret:"
_NAME = r"[\w./-]+"
# A shorter secret would be found by chance in addresses and ids.
_SHORTEST_SOUGHT = 8
_FIRST_RELEASES_KEYS = re.compile(
    r"PASSW|PASSPHRASE|SECRET|TOKEN|CREDENTIAL|(PRIVATE|API|ACCESS|SHARED)[_-]?KEY"
    r"|(USER|VENDOR)_?DATA|IGNITION|CONNECTION[_-]?STRING|(?<![A-Z])(PASS|PWD|SCRIPT)(?![A-Z])",
    re.IGNORECASE,
)


def secret(name: str) -> str:
    """Stands for the worker's secret of this name, as the whole of a secret field or an entry.

    Whatever is surely a secret must be given this way: a field such as `password`, a `SecretStr`, a
    URL with a login, and all text below a key such as `DB_PASSWORD` or `START_SCRIPT`, also inside
    `Expand`. In a `GenericResource` it counts as a `SecretStr`, unless its key names a secret.

    - A real value there raises `InvalidSpec`. `secrets_in_history=True` sends it as it is, for a
      harmless script or with a codec that encrypts payloads. `***` is always refused.
    - In an ordinary field, or inside other text, it raises `InvalidSpec`, since results would show
      it.
    - Plain text that spells one, as after a workflow's arguments, works only below a key that names
      a secret, so that a user's text cannot fetch one.
    - If the worker has no such secret, the call raises `InvalidSetting` before it writes.
    - A result has `cloudsync-withheld` for a value under such a key, for text that contains one of
      the call's secrets of 8 characters or more, and for an entry that is neither known to be
      harmless nor in the spec. That holds with `secrets_in_history=True` too. A spec's secret may
      not be that word.
    """
    if not (isinstance(name, str) and re.fullmatch(_NAME, name, re.ASCII)):
        raise InvalidSpec("a secret's name is made of letters, digits, '_', '.', '/' and '-'")
    return Placeholder(_PREFIX + name)


def check(
    spec: Spec, document: Json, *, in_history: bool, replaying: Callable[[], bool] | None = None
) -> None:
    """Refuse a spec that would show a secret, or that holds something else in place of one.

    The first release knew fewer secrets. While `replaying` its histories, its verdict stands.
    """
    problem = _problem(secrets_in(spec), document, in_history)
    if replaying:
        earlier = _problem(_secrets_of_first_release(spec), document, in_history)
        if bool(earlier) != bool(problem) and replaying():
            problem = earlier
    if problem:
        raise InvalidSpec(problem)


def check_arguments(arguments: Json, *, in_history: bool) -> None:
    """Those of a stack's or a fleet's function, which runs where the secrets are."""
    advice = "Let the worker's function look the secret up"
    for place, text in _texts(arguments):
        if _PREFIX in text:
            raise InvalidSpec(f"{place}: secret() does not work in arguments. {advice}")
        is_secret = any(map(names_a_secret, place.split("."))) or without_logins(text) != text
        if text and (is_secret or isinstance(text, Hidden)) and not in_history:
            raise InvalidSpec(
                f"{place}: this value would be stored in the workflow's history. {advice}, "
                "or pass secrets_in_history=True"
            )


def _secrets_of_first_release(spec: Spec) -> Iterator[str]:
    for text in texts_in(spec):
        if text.encoded or text.wrapped or (text.field in ("", "metadata") and not text.keys):
            continue
        marked = type(text.value) is Hidden
        if marked or (text.keys and _FIRST_RELEASES_KEYS.search(text.keys[-1])):
            yield str(text.value)


def _problem(secrets: Iterable[str], document: Json, in_history: bool) -> str | None:
    hidden = Counter(secrets)
    texts = list(_texts(document))
    uses = Counter(text for _, text in texts)

    def places(text: str) -> str:
        return " or ".join(where for where, same in texts if same == text) or "a field"

    for place, text in texts:
        if _PREFIX in text:
            if _name_in(text) is None:
                return f"{place}: secret() must be the whole value, not a part of it"
            if uses[text] > hidden[text]:
                # Otherwise any text that reaches a name or a tag could fetch the worker's secrets.
                return (
                    f"{places(text)}: secret() only works in a secret field, or as a mapping's "
                    "value. Text that only looks like it needs a key such as DB_PASSWORD"
                )
    for text in hidden:
        if _is_stand_in(text):
            return f"{places(text)}: this is the mask of a secret, and not its value"
        if text and not (in_history or _name_in(text)):
            return (
                f"{places(text)}: this value would be stored in the workflow's history. Write "
                'secret("NAME") and give the worker its value, or pass secrets_in_history=True'
            )
    return None


async def filled_in(document: Json, secrets: Secrets) -> Json:
    names = dict.fromkeys(filter(None, (_name_in(text) for _, text in _texts(document))))
    values = {_PREFIX + name: await _look_up(name, secrets) for name in names}
    filled: Json = _rewritten(document, lambda _, text: values.get(text, text))
    return filled


def withheld(result: Result, request: Json, secrets: Iterable[str]) -> Json:
    """A result without what may be a secret, unless the history has that from `request` anyway."""
    sought = [each for each in secrets if len(each) >= _SHORTEST_SOUGHT]
    known = {text for _, text in _texts(request)}

    def rewrite(key: str, text: str) -> str:
        named = names_a_secret(key) and text not in ("", MASK)
        return WITHHELD if named or any(each in text for each in sought) else text

    def vetted(path: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {k: vetted(f"{path}.{name_of_entry(value, k)}", v) for k, v in value.items()}
        if isinstance(value, list):
            return [vetted(path, each) for each in value]
        unknown = isinstance(value, str) and value != MASK and value not in known
        return WITHHELD if unknown and not is_harmless(path, value) else value

    document = result.model_dump(mode="json", fallback=repr)
    for field, value in result:
        if isinstance(value, Mapping):
            document[field] = vetted(field, document[field])
    return {
        field: value if field in ("id", "name") else _rewritten(value, rewrite)
        for field, value in document.items()
    }


async def _look_up(name: str, secrets: Secrets) -> str:
    found: Any = secrets.get(name) if isinstance(secrets, Mapping) else secrets(name)
    found = await found if inspect.isawaitable(found) else found
    value = found.get_secret_value() if isinstance(found, SecretStr) else found
    if value is None or value == "":
        raise InvalidSetting(f"the worker has no secret {name!r}: see activities(secrets=...)")
    if not isinstance(value, str):
        raise InvalidSetting(f"the secret {name!r} must be text, got {type(value).__name__}")
    if _is_stand_in(value):
        raise InvalidSetting(f"the worker's secret {name!r} is a mask, and not its value")
    return value


def _is_stand_in(text: str) -> bool:
    return text == WITHHELD or re.fullmatch(r"\*{3,}", text) is not None


def _name_in(text: str) -> str | None:
    found = re.fullmatch(f"{_PREFIX}({_NAME})", text, re.ASCII)
    return found[1] if found else None


def _texts(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, dict | list | tuple):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            marker = str(key).startswith("$")
            yield from _texts(each, place if marker else f"{place}.{key}".removeprefix("."))


def _rewritten(value: Any, rewrite: Callable[[str, str], str], key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _rewritten(each, rewrite, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_rewritten(each, rewrite) for each in value]
    return rewrite(key, value) if isinstance(value, str) else value
