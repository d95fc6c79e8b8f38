"""The ResNet-18 example against torchvision's network with the same weights. The first run downloads them."""

import math
import os
import subprocess
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file
from torchvision import models, transforms

WEIGHTS = "gk/models/timm/resnet18.a1_in1k/model.safetensors"


def classify(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    command = ["cargo", "run", "--quiet", "--release", "--locked", "--", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, check=False)


def printed(*arguments: str | Path) -> list[str]:
    result = classify(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def dial(path: Path, width: int, height: int) -> Path:
    """Draws a clock face."""
    image = Image.new("RGB", (width, height), "steelblue")
    draw, middle, radius = ImageDraw.Draw(image), (width / 2, height / 2), min(width, height) * 0.42
    draw.circle(middle, radius, "ivory", "black", round(radius / 12))
    for hour in range(1, 13):
        angle = hour * math.pi / 6
        place = (middle[0] + 0.75 * radius * math.sin(angle), middle[1] - 0.75 * radius * math.cos(angle))
        draw.text(place, str(hour), "black", anchor="mm", font_size=radius / 4)
    hands = [(middle[0] - 0.3 * radius, middle[1] - 0.2 * radius), middle, (middle[0] + radius / 2, middle[1] * 0.7)]
    draw.line(hands, "black", round(radius / 20))
    image.save(path)
    return path


def pytorch_logits(image: Path, weights: Path) -> torch.Tensor:
    model = models.resnet18().eval()
    model.load_state_dict(load_file(weights))
    prepare = transforms.Compose(
        [
            transforms.Resize(235, transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    with torch.no_grad():
        return model(prepare(Image.open(image))[None])[0]


@pytest.fixture(scope="module")
def weights(tmp_path_factory: pytest.TempPathFactory) -> Path:
    printed(dial(tmp_path_factory.mktemp("first") / "dial.png", 32, 32))
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / WEIGHTS


def test_logits_are_pytorchs(weights: Path, tmp_path: Path) -> None:
    # At this size neither side scales the image, so both networks see the same pixels.
    image = dial(tmp_path / "dial.png", 235, 235)
    logits = torch.tensor([float(line) for line in printed(image, "--logits", "--weights", weights)])
    torch.testing.assert_close(logits, pytorch_logits(image, weights), rtol=0, atol=1e-3)


def test_a_large_jpeg_gets_pytorchs_class_and_its_name(weights: Path, tmp_path: Path) -> None:
    image = dial(tmp_path / "dial.jpg", 900, 600)
    _, _, number, name = printed(image)[0].split(maxsplit=3)
    assert int(number) == pytorch_logits(image, weights).argmax()
    assert "clock" in name


def test_bad_files_are_named(tmp_path: Path) -> None:
    image, other = dial(tmp_path / "dial.png", 32, 32), tmp_path / "other.safetensors"
    save_file({"x": torch.zeros(1)}, other)
    for arguments, cause in [
        ([other], "other.safetensors as JPEG or PNG"),
        ([image, "--weights", other], "`layer1.0.conv1.weight` not found"),
    ]:
        result = classify(*arguments)
        assert result.returncode == 1
        assert cause in result.stderr


def test_a_bundle_is_recorded_without_a_card(weights: Path, tmp_path: Path) -> None:
    image, bundle = dial(tmp_path / "dial.png", 32, 32), tmp_path / "resnet18.gkb"
    recorded = printed(image, "--weights", weights, "--record", bundle, "--card", "h100")
    assert b"max_pool2d at" in bundle.read_bytes()
    found = printed(image, "--weights", weights, "--bundle", bundle)
    assert [line.split()[2] for line in found] == [line.split()[2] for line in recorded]


def test_candles_layers_and_gks_give_the_same_answer(weights: Path) -> None:
    command = ["cargo", "run", "--quiet", "--locked", "--example", "resnet", "--", str(weights), "1", "32"]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "the logits differ by" in result.stdout
