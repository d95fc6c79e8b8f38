"""Bundles from Python. The runtime's own tests launch from them on a stand-in driver."""

import os
import subprocess
import sys

import pytest
import torch

import gk

CALL = """
import sys, torch, gk
torch.manual_seed(0)
x, w = (torch.randn(shape, device="cuda").half().requires_grad_() for shape in [(8, 64, 28, 28), (64, 64, 3, 3)])
def call():
    y = gk.conv2d(x, w, padding=1)
    return y, *torch.autograd.grad(y, (x, w), y)
"""


def test_calls_on_the_cpu_are_bundled_for_a_named_card(tmp_path):
    path = tmp_path / "app.gkb"
    with gk.record_bundle(path, "h100"):
        assert gk.flip(torch.arange(3), [0]).tolist() == [2, 1, 0]
    contents = path.read_bytes()
    assert b'"card":"h100"' in contents and b"flip at flip.gk" in contents and b"\x7fELF" in contents
    gk.load_bundle(path)
    path.write_bytes(contents[:-1])
    with pytest.raises(gk.Error, match=r"app\.gkb is damaged"):
        gk.load_bundle(path)


def test_a_block_that_raises_leaves_the_old_file_and_ends_the_recording(tmp_path):
    path = tmp_path / "app.gkb"
    path.write_text("old")
    for _ in range(2):
        with pytest.raises(ZeroDivisionError), gk.record_bundle(path):
            print(1 / 0)
    assert path.read_text() == "old"


@pytest.mark.cuda
def test_a_recorded_run_repeats_its_bits_without_nvrtc(tmp_path):
    record = "with gk.record_bundle('app.gkb'): torch.save(call(), 'expected.pt')"
    use = "gk.load_bundle('app.gkb'); assert all(map(torch.equal, call(), torch.load('expected.pt')))"
    for text, variables in [(record, {}), (use, {"GK_NVRTC": "/nowhere", "GK_CACHE_MAX_MB": "0"})]:
        subprocess.run([sys.executable, "-c", CALL + text], cwd=tmp_path, env=os.environ | variables, check=True)
