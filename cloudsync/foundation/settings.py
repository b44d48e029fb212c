"""Reading settings from the environment and from files, as people really save them.

Credentials files are UTF-8, and may have a BOM, any line ending, blank lines and `#` comments. A
password may hold colons and accents. A login that is not UTF-8 or has a control character, and a
URL in quotation marks, raise `InvalidSetting` before anything is sent.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cloudsync.foundation.errors import InvalidSetting
from cloudsync.foundation.limits import FILE_BYTES


def setting(*names: str) -> str | None:
    """The first of these variables that is not empty, less a file's BOM and line endings."""
    values = (os.environ.get(name, "").removeprefix("\ufeff").strip("\r\n") for name in names)
    return next(filter(None, values), None)


def required_setting(*names: str) -> str:
    if (value := setting(*names)) is None:
        raise InvalidSetting(f"set {' or '.join(names)} in the environment")
    return value


def flag_setting(*names: str) -> bool:
    value = (setting(*names) or "false").strip().lower()
    if value not in ("1", "t", "true", "yes", "on", "0", "f", "false", "no", "off"):
        raise InvalidSetting(f"{' or '.join(names)} must be true or false, got {value!r}")
    return value in ("1", "t", "true", "yes", "on")


def required_text(value: object, name: str) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidSetting(f"{name} must be a string that is not empty")
    if re.search(r"[\ud800-\udfff]", value):
        raise InvalidSetting(f"{name} is not UTF-8 text: was it saved in another encoding?")
    if re.search(r"[\0-\x08\x0b\x0c\x0e-\x1f]", value):
        raise InvalidSetting(f"{name} has a control character")
    return value


def read_lines(path: Path, what: str) -> list[str]:
    """The lines of a text file that are neither blank nor comments."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(FILE_BYTES + 1)
    except OSError as error:
        raise InvalidSetting(f"cannot read {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = None  # Raised below, or the error's context would hold the file's bytes.
    if text is None:
        raise InvalidSetting(f"{what} {path} is not UTF-8 text: save it as UTF-8")
    if len(text) > FILE_BYTES:
        raise InvalidSetting(f"{what} {path} is over {FILE_BYTES // 2**20} MiB")
    lines = (line.strip() for line in text.split("\n"))
    return [line for line in lines if line and not line.startswith("#")]


@contextmanager
def needs_extra(extra: str, package: str) -> Iterator[None]:
    """Encloses the imports of `package`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        # Not by name from an index, where a stranger could take that name.
        advice = f"In cloudsync's checkout, run: pip install '.[{extra}]'"
        raise ModuleNotFoundError(f"this needs {package}. {advice}", name=error.name) from None
