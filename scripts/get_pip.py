"""Install pip from the package index, for a Python without `ensurepip` and a user without root."""

import html
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

index = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/pip/"
try:
    with urlopen(index, timeout=60) as page:
        wheels = re.findall(
            r'href="([^"]*?(pip-([0-9.]+)-py3-none-any\.whl))', page.read().decode()
        )
    link, name, _ = max(wheels, key=lambda wheel: [int(part) for part in wheel[2].split(".")])
    with urlopen(urljoin(index, html.unescape(link)), timeout=60) as download:
        content = download.read()
except (OSError, ValueError) as error:
    sys.exit(f"Could not download pip: {error}")

with tempfile.TemporaryDirectory() as folder:
    wheel = Path(folder, name)
    wheel.write_bytes(content)
    sys.exit(subprocess.call([sys.executable, wheel / "pip", "install", "-q", "--no-index", wheel]))
