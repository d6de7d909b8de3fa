"""The examples of the README and of docs/ run, page by page, in an empty folder.

- A page's ```python blocks share their names. A comment `<!-- ranks: 4 -->` on the line before
  a block runs it instead as a script of its own, under mpiexec.
- In a ```console block, each line that starts with `$ empress` runs, and must succeed.
- Blocks of other kinds, such as ```sh and ```text, do not run.
- A page that does not create out.empress finds one there: see `ready_store`.
"""

import re
import shlex
import shutil
from typing import NamedTuple

import numpy as np
import pytest

import empress
from empress.cli.main import main
from tests.jobs.launch import ROOT, launch, output_of, script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"(?:^<!-- ranks: (\d+) -->\n)?^```(\w*)\n(.*?)^```$", re.M | re.S)
_CREATES = re.compile(r"""create\(\s*["']out\.empress""")
_SHELL_OPERATORS = {"|", ">", ">>", "<", "&&", "||", ";"}


class Block(NamedTuple):
    kind: str
    source: str
    line: int
    ranks: int | None


def blocks_of(text):
    return [
        Block(found[2], found[3], text.count("\n", 0, found.start(3)), found[1] and int(found[1]))
        for found in _BLOCK.finditer(text)
        if found[2] in ("python", "console")
    ]


@pytest.fixture(scope="module")
def ready_store(tmp_path_factory):
    """Run "blast": steps 0 to 5 of a hot spot that grows, in 32³ cells and four chunks."""
    path = tmp_path_factory.mktemp("ready")
    distance = np.linalg.norm(np.indices((32, 32, 32)) - 12, axis=0)
    with empress.create(path, "blast", params={"dt": 0.01}) as run:
        for var, units in ("temperature", "K"), ("pressure", "bar"):
            place = {"axes": ("x", "y", "z"), "axis_units": "m", "spacing": 0.1}
            run.define(var, distance.shape, "f8", units=units, **place)
        for n in range(6):
            heat = 300 + 200 * n * np.exp(-((distance / 4) ** 2))
            with run.step(n, time=0.01 * n):
                for i in range(0, 32, 8):
                    chunk = empress.write("temperature", heat[i : i + 8], start=(i, 0, 0))
                    empress.write("pressure", 1 + distance[:, i : i + 8], start=(0, i, 0))
                    if heat[i : i + 8].max() > 1000:
                        empress.tag("blob", True, on=chunk)
                empress.tag("front", 0.2 * n, var="temperature", box=np.s_[12 + n : 14 + n])
                empress.tag("energy", 1.5 * n)
        run.tag("converged", True)
    return path


def run_commands(source, folder):
    for line in source.replace("\\\n", " ").splitlines():
        if line.startswith("$ empress"):
            words = shlex.split(line, comments=True)[2:]
            if not _SHELL_OPERATORS.isdisjoint(words):
                output_of(launch("bash", "-o", "pipefail", "-c", line[2:], cwd=folder))
                continue
            try:
                status = main(words)
            except SystemExit as ending:  # --help, or a mistake in the arguments
                status = ending.code
            assert not status, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, ready_store, tmp_path, monkeypatch):
    blocks = blocks_of(page.read_text())
    if not any(_CREATES.search(block.source) for block in blocks):
        shutil.copytree(ready_store, tmp_path / "out.empress")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks:
        if block.kind == "console":
            run_commands(block.source, tmp_path)
        elif block.ranks:
            output_of(script(block.source, cwd=tmp_path, ranks=block.ranks))
        else:  # padded, so that a traceback shows the page's own line
            exec(compile("\n" * block.line + block.source, page, "exec"), names)
