"""Times specs as a new user would write them, beside the best of eager PyTorch, a library call and torch.compile.

The error is the relative L2 distance from the PyTorch expression in f32. A wrong result counts as a failure.
"""

import argparse
import contextlib
import re
import sys
import time
from pathlib import Path

import torch

from . import report
from .cases import all_cases
from .measure import Row, Task, measure
from .warm_up import warmed_up
from .workers import results


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def part(text: str) -> slice:
    index, count = map(positive, text.split("/"))
    if index > count:
        raise ValueError(text)
    return slice(index - 1, None, count)


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m fused", description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default="", metavar="REGEX", help="picks cases by 'family/name'")
    add("--part", type=part, default="1/1", metavar="I/N", help="take every Nth of those, from the Ith")
    add("--json", type=Path, metavar="FILE", help="save the results")
    add("--jobs", type=positive, default=1, metavar="N", help="compile in N processes first, then time in one")
    add("--limit", type=positive, default=60, metavar="SECONDS", help="give a case up after this long")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--tiny", action="store_true", help="only check results, at tiny sizes on the CPU device")
    add("--peers", action="store_true", help="only time PyTorch")
    add("--reuse", type=Path, metavar="FILE", help="take PyTorch's times from an earlier --json on this kind of card")
    return parser


def main() -> bool:
    parser = argument_parser()
    options = parser.parse_args()
    if not (options.tiny or torch.cuda.is_available()):
        parser.error("timing needs a GPU; --tiny checks results without one")
    cases = [case for case in all_cases(options.tiny) if re.search(options.pattern, case.title)][options.part]
    if not cases:
        parser.error("no case matches")
    platform = f"{'CPU' if options.tiny else torch.cuda.get_device_name()}, torch {torch.__version__}"
    try:
        known = report.torch_times(options.reuse, platform) if options.reuse else {}
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(platform, flush=True)

    tasks = [Task(case.title, options.tiny, not options.peers, case.title not in known) for case in cases]
    rows: list[Row] = []
    start, warms_up = time.perf_counter(), options.jobs > 1 and not options.tiny
    with warmed_up(tasks, options.jobs, options.limit) if warms_up else contextlib.nullcontext():
        for task, row in results(measure, tasks, options.jobs if options.tiny else 1, options.limit):
            family, name = task.title.split("/")
            rows.append({"family": family, "name": name} | known.get(task.title, {}) | row)
            print(report.line(rows[-1]), flush=True)
            if options.json:
                report.save(options.json, platform, rows)
    failed = sum("failure" in row for row in rows)
    print(f"\n{report.summary(rows)}\n{len(rows)} cases, {failed} failed, {time.perf_counter() - start:.0f} s")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
