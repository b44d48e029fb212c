"""The mark that says cloudsync created a resource. A stored format.

It reads `v1:<digest>`. Anything after a further colon is ignored, so later releases can add to it.
The digest covers the resource's identity, because clones and templates copy marks.
"""

import hashlib
import json


def mark_for(*identity: str) -> str:
    digest = hashlib.sha256(json.dumps(identity, separators=(",", ":")).encode()).hexdigest()
    return f"v1:{digest[:32]}"


def bears(found: object, mark: str) -> bool:
    return isinstance(found, str) and ":".join(found.split(":")[:2]) == mark
