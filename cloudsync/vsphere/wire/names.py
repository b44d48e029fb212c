"""How vCenter stores the names of its objects."""

import re


def escape(name: str) -> str:
    """A name as vCenter stores it (API reference)."""
    return name.replace("%", "%25").replace("/", "%2f").replace("\\", "%5c")


def unescape(stored: str) -> str:
    return re.sub(r"%(2f|5c|25)", lambda m: chr(int(m[1], 16)), stored, flags=re.IGNORECASE)
