"""`CONTEXT/PASSWORD`, which a stock oned.conf has stored encrypted.

As in oned, equal passwords come out alike and a second pass changes nothing. This is no cipher.
"""

import base64

from cloudsync.testing.opennebula.template import Template

_PREFIX = "aes+"


def encrypt(template: Template) -> None:
    for context in template.vectors("CONTEXT"):
        if (password := context.get("PASSWORD")) and not password.startswith(_PREFIX):
            context["PASSWORD"] = _PREFIX + base64.b32encode(password.encode()).decode()


def decrypt(template: Template) -> None:
    for context in template.vectors("CONTEXT"):
        if (stored := context.get("PASSWORD", "")).startswith(_PREFIX):
            context["PASSWORD"] = base64.b32decode(stored.removeprefix(_PREFIX)).decode()
