"""The command line, and the sizes that it chooses from."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from io_patterns import cases


def _knob(meaning: str) -> Any:
    return field(metadata={"help": meaning})


@dataclass(frozen=True)
class Size:
    """How large the inputs are. Each field is also an option."""

    repeats: int = _knob("timed turns of each side; quick operations get ten times as many")
    step_mib: int = _knob("a timed step, over all ranks and variables")
    large_kib: int = _knob("the largest chunks of a timed step")
    read_mib: int = _knob("a step that the patterns read, over all variables")
    read_chunks: int = _knob("chunks of each variable that the patterns read")
    find_mib: int = _knob("the variable whose cells are searched")
    paper_kb: int = _knob("the chunks behind the metadata's share of write time")
    tag_ranks: int = _knob("logical ranks behind the tag queries and the catalog's size")
    writers: int = _knob("logical writers for each server, in intake and weak scaling")
    step_chunks: int = _knob('chunks a step for "max > x": 10 steps are timed, 100 weighed')
    steps: int = _knob("the length of the long run; the short one has a hundredth of it")


SIZES = {
    "tiny": Size(1, 1, 64, 1, 8, 1, 100, 27, 8, 64, 20),
    "small": Size(3, 32, 2048, 32, 27, 64, 4000, 512, 125, 8000, 1000),
    "full": Size(3, 256, 16384, 320, 64, 1024, 40_000, 4096, 1000, 100_000, 10_000),
}


@dataclass(frozen=True)
class Options:
    cases: list[str]
    size_name: str
    size: Size
    seed: int
    ratio: int
    readers: int
    out: Path
    scratch: Path


def parse(arguments: Sequence[str], ranks: int) -> Options:
    parser = _parser()
    given = parser.parse_args(arguments)
    if unknown := [name for name in given.cases if name not in cases.names()]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(cases.names())}")
    readers = given.readers or ranks // 10 or (ranks + 1) // 2
    if readers > ranks:
        parser.error(f"--readers is {readers}, but only {ranks} ranks are running")
    if given.seed < 0:
        parser.error(f"--seed is 0 or more, not {given.seed}")
    changes = {f.name: value for f in fields(Size) if (value := getattr(given, f.name))}
    return Options(
        cases=list(dict.fromkeys(given.cases)) or cases.names(),
        size_name=given.size,
        size=replace(SIZES[given.size], **changes),
        seed=given.seed,
        ratio=given.ratio,
        readers=readers,
        out=given.out,
        scratch=given.scratch or given.out,
    )


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def _parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:16}{cases.load(name).title}" for name in cases.names())
    parser = argparse.ArgumentParser(
        prog="python -m io_patterns",
        description="Time Empress beside its peers, on one process or under mpiexec or srun.",
        epilog=f"cases:\n{listing}\n\nthe paper's scale:\n"
        "  srun -n 1000 python -m io_patterns patterns --read-chunks 1000 --read-mib 381470",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="by default, all")
    add("--size", choices=SIZES, default="full", help="the targets are set for full, the default")
    add("--seed", type=int, default=0, help="of the blocks' shapes, values and tags")
    add("--ratio", type=positive, default=128, help="clients for each server (default: 128)")
    add("--readers", type=positive, help="by default a tenth of the ranks; half of fewer than ten")
    add("--out", type=Path, default=Path("results"), help="for JSON, table and plots (results)")
    add("--scratch", type=Path, help="on the file system to measure (default: the --out folder)")
    group = parser.add_argument_group("changes to the chosen size")
    for knob in fields(Size):
        meaning = f"{knob.metadata['help']} (full: {getattr(SIZES['full'], knob.name)})"
        group.add_argument(
            f"--{knob.name.replace('_', '-')}", type=positive, metavar="N", help=meaning
        )
    return parser
