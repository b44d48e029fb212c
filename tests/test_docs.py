"""Every sample in the README, the manual and the docstrings runs, or is excused here by name.

tests/manual/samples.py says how to mark one. `mkdocs build --strict` checks the site's links, and
that the reference has every public name with a docstring.
"""

import json
import re
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from cloudsync.testing import pytest_plugin
from tests.manual import samples
from tests.manual.fence.sitecustomize import Trespass
from tests.manual.running import run_python, run_shell, simulated_machine
from tests.manual.samples import ROOT, assert_shows, blocks_in

NOT_RUN = {
    r"(\S*/)?pip install ": "it needs a package index; tests/packaging installs the package",
    r"scripts/demo\b": "it installs into .venv; tests/test_examples.py runs the demo itself",
    r"scripts/test\b": "it is what runs these tests",
    r"scripts/(matrix|lock)\b": "it needs a package index, and changes the checkout",
    r"python -m benchmarks\b": "it takes minutes, and its figures are not for a test to judge",
    r"python -m tests.(campaign|day_two)\b": "most take minutes; CI runs some seeds",
    r"export CLOUDSYNC_VSPHERE_|CLOUDSYNC_TEST_AZURE_": "it opts in to a real cloud",
    r"(\S*/)?pytest .*(integration|tests)/": "it runs tests of this suite, or on a real cloud",
}
"""Shell commands, by how they begin. The files that they name must still exist."""

BLOCKS = samples.everything()
PYTHON = [block for block in BLOCKS if block.language == "python"]
SHELL = [block for block in BLOCKS if block.language == "sh"]


def commands(block):
    lines = block.code.replace("\\\n", " ").splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#")]


def is_excused(command):
    return any(re.match(pattern, command) for pattern in NOT_RUN)


def is_a_test(block):
    return bool(re.search(r"^(async )?def test_", block.code, re.MULTILINE))


def each(blocks):
    return pytest.mark.parametrize("block", list(blocks), ids=str)


@each(block for block in PYTHON if block.mode is None and not is_a_test(block))
async def test_python_in_virtual_time(block, monkeypatch, tmp_path, capsys):
    async with simulated_machine(monkeypatch, tmp_path, time_scale=1):
        if 'ovf="runner.ova"' in block.code:
            await run_python(next(each for each in PYTHON if each.title == "make_ova.py"))
        await run_python(block)
    assert_shows(block, capsys.readouterr().out)


@pytest.mark.real_time
@each(block for block in PYTHON if block.mode == "real time")
async def test_python_in_real_time(block, monkeypatch, tmp_path, capsys):
    async with simulated_machine(monkeypatch, tmp_path, time_scale=0):
        await run_python(block)
    assert_shows(block, capsys.readouterr().out)


@pytest.mark.real_time
@each(block for block in SHELL if not all(map(is_excused, commands(block))))
async def test_shell(block, monkeypatch, tmp_path):
    script = [command for command in commands(block) if not is_excused(command)]
    for command in script:
        safe = re.match(r"cloudsync |pytest test_|export CLOUDSYNC_LOCKS=file://~", command)
        assert safe, f"{command!r} is not known to be safe: allow it here, or add it to NOT_RUN"
    files = [other for other in PYTHON if other.page == block.page and other.title]
    async with simulated_machine(monkeypatch, tmp_path, time_scale=0):
        printed = await run_shell("\n".join(script), files)
    assert_shows(block, printed)
    for file in filter(is_a_test, files):
        if f"pytest {file.title}" in script:
            assert f"= {file.code.count('def test_')} passed in " in printed


def test_no_sample_escapes():
    for block in BLOCKS:
        is_run_by_opentofu = (block.page, block.language) == ("docs/terraform.md", "terraform")
        assert block.language in ("python", "sh", "json", "text") or is_run_by_opentofu, block
        assert block.mode in (None, "real time", "temporal", "stack"), block
        on_its_page = "".join(it.code for it in SHELL if it.page == block.page)
        assert block.mode != "stack" or f"cloudsync apply {block.title}" in on_its_page, block
        assert block.mode != "temporal" or block.page == "docs/temporal.md", block
        assert block.output is None or block.language in ("python", "sh"), block
        if block.language == "json":
            json.loads(block.code)
    for block in filter(is_a_test, PYTHON):
        on_its_page = [line for it in SHELL if it.page == block.page for line in commands(it)]
        assert f"pytest {block.title}" in on_its_page, f"nothing runs the tests in {block}"
    assert [place for text, *place in samples.docstrings() if ">>> " in text] == []


def test_excused_commands_name_what_exists():
    excused = [command for block in SHELL for command in commands(block) if is_excused(command)]
    assert [it for it in NOT_RUN if not any(re.match(it, command) for command in excused)] == []
    for command in excused:
        paths = re.findall(r"\b(?:scripts|tests|integration|docs)/[\w./-]+", command)
        modules = re.findall(r"-m ((?:benchmarks|tests)[\w.]*)", command)
        for path in paths + [module.replace(".", "/") for module in modules]:
            assert (ROOT / path).exists() or (ROOT / f"{path}.py").exists(), command


def links_in(page):
    return re.findall(r"\]\(([^)#]+)#?([^)]*)\)", (ROOT / page).read_text("utf-8"))


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md"])
def test_links_from_outside_the_site_lead_somewhere(page):
    for path, anchor in links_in(page):
        assert (ROOT / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]
            assert anchor in slugs, path


def test_the_readme_links_to_every_page():
    unlinked = set(ROOT.glob("docs/*.md")) - {ROOT / path for path, _ in links_in("README.md")}
    assert unlinked == {ROOT / "docs/index.md"}


def test_every_fixture_is_in_the_manual():
    source = Path(pytest_plugin.__file__).read_text("utf-8")
    fixtures = set(re.findall(r"def (cloudsync_\w+)", source))
    listed = re.findall(r"`(cloudsync_\w+)`", (ROOT / "docs/testing.md").read_text("utf-8"))
    assert set(listed) == fixtures


class TestTheChecksCanFail:
    async def test_a_function_that_is_never_called(self):
        [block] = blocks_in("- A list\n\n  ```python\n  def f():\n      oops\n  ```\n", "page.md")
        with pytest.raises(AssertionError, match=r"never ran: \[5\]"):
            await run_python(block)

    def test_other_output(self):
        [block] = blocks_in('```sh\nx\n```\n```text title="Output"\na ... in 2 s\n```', "page.md")
        assert_shows(block, "a cat in 1 min 5 s\n")
        with pytest.raises(AssertionError):
            assert_shows(block, "the cat in 2 s\n")

    @pytest.mark.real_time
    async def test_a_server_that_is_not_the_samples_own(self, monkeypatch, tmp_path):
        with socket.create_server(("127.0.0.1", 0)) as outside:
            code = f"import socket\nwith socket.socket() as s: s.connect({outside.getsockname()})"
            block = replace(PYTHON[0], code=code, title="stray.py")
            async with simulated_machine(monkeypatch, tmp_path, time_scale=0):
                with pytest.raises(Trespass):
                    await run_python(block)
                with pytest.raises(AssertionError, match="Trespass"):
                    await run_shell("python stray.py", [block])
