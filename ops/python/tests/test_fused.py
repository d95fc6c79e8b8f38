"""The benchmarks of users' specs: their results at tiny sizes on the CPU device, and the command that runs them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

YARDSTICK = Path(__file__).parents[1] / "yardstick"
sys.path.append(str(YARDSTICK))

from fused import report  # noqa: E402
from fused.case import Peer  # noqa: E402
from fused.cases import all_cases  # noqa: E402
from fused.check import PEER_TOLERANCE, TOLERANCE, Reference  # noqa: E402

CASES = {case.title: case for case in all_cases(tiny=True)}


@pytest.mark.parametrize("title", CASES)
def test_case(title):
    case = CASES[title]
    reference = Reference(case, "cpu")
    assert reference.check(Peer(case.ours), TOLERANCE) <= TOLERANCE
    for peer in (Peer(case.expression), *case.library):
        assert reference.check(peer, PEER_TOLERANCE) <= PEER_TOLERANCE


def test_each_case_has_a_title_of_its_own():
    assert [case.title for case in all_cases(tiny=False)] == list(CASES)


@pytest.mark.parametrize("factor", [1.02, float("nan")])
def test_a_wrong_result_fails(factor):
    case = CASES["dot/swiglu"]
    with pytest.raises(ValueError, match="wrong result"):
        Reference(case, "cpu").check(Peer(lambda *inputs: case.ours(*inputs) * factor), TOLERANCE)


def test_the_command_checks_a_part_in_several_workers(tmp_path):
    saved = tmp_path / "run.json"
    options = ["--tiny", "--jobs", "2", "--part", "2/2", "--json", saved, "^dot/"]
    subprocess.run([sys.executable, "-m", "fused", *options], cwd=YARDSTICK, check=True)
    errors = {report.title(row): row["error"] for row in json.loads(saved.read_text())["rows"]}
    assert set(errors) == set([title for title in CASES if title.startswith("dot/")][1::2])
    assert max(errors.values()) <= TOLERANCE


def test_the_summary_has_the_geometric_mean_and_the_worst_case():
    rows = [
        {"family": "dot", "name": "fast", "us": 10, "torch_us": 80},
        {"family": "dot", "name": "slow", "us": 20, "torch_us": 10},
        {"family": "dot", "name": "broken", "torch_us": 10, "failure": "wrong result"},
    ]
    assert report.summary(rows).splitlines()[1].split() == ["dot", "3", "1", "2.000x", "0.500x", "slow"]


def test_times_are_reused_only_on_the_same_platform(tmp_path):
    saved, times = tmp_path / "run.json", {"eager_us": 30, "compile_us": 20, "torch_us": 20}
    rows = [{"family": "dot", "name": "timed", "us": 10} | times, {"family": "dot", "name": "hung", "failure": "hung"}]
    report.save(saved, "H100", rows)
    assert report.torch_times(saved, "H100") == {"dot/timed": times}
    with pytest.raises(ValueError, match="is from H100, but this is H200"):
        report.torch_times(saved, "H200")
