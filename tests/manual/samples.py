"""Finding the code samples in the README, the manual and the docstrings.

A comment on the line before a Python block says how it runs, if not in virtual time:

    <!-- sample: real time -->   it starts threads or a loop of its own
    <!-- sample: temporal -->    integration/temporal/test_manual.py runs it
    <!-- sample: stack -->       the page's shell commands run it, with the cloudsync command

A block with `title="name.py"` is also a file for the page's shell commands. A `text` block with
`title="Output"` is what the sample before it prints, where `...` stands for anything.
"""

import ast
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

_BLOCK = re.compile(
    r"^(?: *<!-- sample: (?P<mode>[^\n]*) -->\n)?"
    r"(?P<indent> *)(?P<fence>```+|~~~+)(?P<language>\w*)(?P<options>[^\n]*)\n"
    r"(?P<code>.*?)^(?P=indent)(?P=fence)$",
    re.DOTALL | re.MULTILINE,
)
_DURATION = re.compile(r"\b(\d+ h )?(\d+ min )?[\d.]+ (h|min|s)\b")


@dataclass
class Block:
    page: str
    line: int
    language: str
    code: str
    title: str | None = None
    mode: str | None = None
    output: str | None = None

    def __str__(self):
        return f"{self.page}:{self.line}"


def blocks_in(text, page, first_line=1):
    blocks = []
    for found in _BLOCK.finditer(text):
        title = re.search(r'title="(.*?)"', found["options"])
        line = first_line + text.count("\n", 0, found.start("code"))
        code = textwrap.dedent(found["code"])
        block = Block(page, line, found["language"], code, title and title[1], found["mode"])
        if block.title == "Output":
            blocks[-1].output = code
        else:
            blocks.append(block)
    return blocks


def docstrings():
    """Those of the package that hold a sample, also the ones under fields."""
    for file in sorted(ROOT.glob("cloudsync/**/*.py")):
        if re.search(r"```|~~~|>>> ", source := file.read_text(encoding="utf-8")):
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", 0), str):
                    yield node.value.value, str(file.relative_to(ROOT)), node.lineno


def everything():
    pages = [(page.read_text(encoding="utf-8"), str(page.relative_to(ROOT))) for page in PAGES]
    return [block for source in (*pages, *docstrings()) for block in blocks_in(*source)]


def assert_shows(block, printed):
    """Durations may differ, since they depend on random pauses."""
    if block.output is not None:
        shown, actual = (_DURATION.sub("1 s", text).strip() for text in (block.output, printed))
        pattern = ".*".join(map(re.escape, shown.split("...")))
        assert re.fullmatch(pattern, actual, re.DOTALL), f"{block} printed:\n{printed}"
