"""Writing templates so that text arrives as it was typed, or is refused. As seen on oned 7.4.0."""

import re
from collections.abc import Iterator, Mapping, Sequence
from xml.sax.saxutils import escape, unescape

from cloudsync.adapter.errors import InvalidSpec

Vector = dict[str, str]
Template = dict[str, list[str | Vector]]

REPLACE, APPEND = 0, 1
INTERNAL = "CLOUDSYNC_"
"""How the keys begin that we keep on an object for our own use."""

# oned's XML-RPC library refuses anything above U+FFFF, and XML has no way to carry the others.
_UNSENDABLE = re.compile(r"[^\t\n\x20-\ud7ff\ue000-\ufffd]")
_SETTING = re.compile(
    r"""(?<!\w)(?P<key>\w++) \s*+=\s*+ (?: "(?P<quoted>(?:\\"|[^"])*+) | (?P<bare>[^\s,\[\]]++) )
    | <(?P<tag>\w++)> (?: <!\[CDATA\[(?P<data>(?:(?!\]\]>).)*+) | (?P<text>[^<]++) )""",
    re.VERBOSE | re.DOTALL,
)


def storable(text: str) -> str:
    """Check a user's value. Line breaks at its ends, as from a key file, are dropped."""
    text = text.strip("\r\n")
    problem = None
    if "]]>" in text:
        problem = "cannot store ']]>'"
    elif "\r" in text:
        problem = "would turn CRLF line endings into LF"
    elif found := _UNSENDABLE.search(text):
        problem = f"cannot store the character U+{ord(found[0]):04X}"
    elif text != text.strip(" \t\n"):
        problem = "would trim the white space at either end"
    if problem:
        raise ValueError(f"OpenNebula {problem}. Change the text, or encode it as base64")
    return text


def sendable(text: str) -> bool:
    return _UNSENDABLE.search(text) is None


def settings_in(text: str) -> Iterator[tuple[str, str]]:
    """The keys and values that a template seems to have, in either syntax and however broken."""
    for found in _SETTING.finditer(text):
        value = found["bare"] or found["data"] or unescape(found["text"] or "")
        yield found["key"] or found["tag"], value or (found["quoted"] or "").replace('\\"', '"')


def first_vector(template: Template, key: str) -> Vector:
    return next(iter(vectors(template, key)), {})


def vectors(template: Template, key: str) -> list[Vector]:
    return [value for value in template.get(key, ()) if isinstance(value, dict)]


def text_of(template: Template, key: str) -> str:
    return next((value for value in template.get(key, ()) if isinstance(value, str)), "")


def changed(before: Template, after: Template) -> Template:
    return {key: values for key, values in after.items() if values != before.get(key, [])}


def update(before: Template, after: Template) -> tuple[str, int] | None:
    """The text and mode of the `update` call that turns one into the other, if they differ.

    Only replacing removes a key, and it also undoes what others wrote since our read. So we
    append just what changed when we can.
    """
    if any(not any(value != {} for value in after.get(key, ())) for key in before):
        return write(after), REPLACE
    return (text, APPEND) if (text := write(changed(before, after))) else None


def write(template: Mapping[str, Sequence[str | Mapping[str, str]]]) -> str:
    """Each key maps to all of its values, since keys such as `DISK` repeat."""
    attributes = [(key, v) for key, values in template.items() for v in values if v != {}]
    leaves = [
        leaf
        for key, value in attributes
        for leaf in ([(key, value)] if isinstance(value, str) else value.items())
    ]
    # Neither syntax can carry everything: a final backslash escapes the closing quote in the
    # first, and the second drops a key whose value is empty.
    if not (slashed := [key for key, value in leaves if value.endswith("\\")]):
        return "\n".join(_assignment(key, value) for key, value in attributes)
    if empty := [key for key, value in leaves if not value]:
        raise InvalidSpec(
            f"OpenNebula cannot take {slashed[0]}, which ends in a backslash, together with the "
            f"empty {empty[0]}. Drop the backslash, or encode the value as base64"
        )
    return "<TEMPLATE>" + "".join(_element(key, value) for key, value in attributes) + "</TEMPLATE>"


def _assignment(key: str, value: str | Mapping[str, str]) -> str:
    if isinstance(value, str):
        return '{}="{}"'.format(key, value.replace('"', '\\"'))
    return f"{key}=[" + ",\n".join(_assignment(*pair) for pair in value.items()) + "]"


def _element(key: str, value: str | Mapping[str, str]) -> str:
    if isinstance(value, str):
        return f"<{key}>{escape(value)}</{key}>"
    return f"<{key}>" + "".join(_element(*pair) for pair in value.items()) + f"</{key}>"
