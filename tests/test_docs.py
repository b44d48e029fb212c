"""Every Python sample in the README and the manual runs, against the simulators."""

import ast
import asyncio
import inspect
import re
from pathlib import Path

import pytest

from tests.support import use_env

ROOT = Path(__file__).parents[1]
SAMPLES = {
    f"{page.name}:{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", SAMPLES)
async def test_sample(name, arm, vcenter, oned, azure, monkeypatch):
    use_env(monkeypatch, arm.env() | vcenter.env() | oned.env())
    source = SAMPLES[name].replace("asyncio.run(main())", "await main()")
    source = source.replace("run_in_virtual_time(main())", "await main()")
    code = compile(source, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    names = {"__name__": __name__, "client": azure, "asyncio": asyncio}
    if inspect.iscoroutine(running := eval(code, names)):
        await running
    assert [r for server in (arm, vcenter, oned) for r in server.writes if r.error] == []
