"""Runs the snippets of the manual and the README, with tiny models in place of those that they name."""

import re
from pathlib import Path

import pytest
from detectors import striped_png, write_detector
from kernels import define
from onnx_models import parse
from sounds import beeps, wav

ROOT = Path(__file__).parents[2]
SNIPPETS = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    if "import torch" not in code  # Exports need PyTorch, which is too large for CI.
    and page.name != "serving.md"  # The server's own tests run these.
]
STAND_INS = {
    "Xenova/all-MiniLM-L6-v2": "bert",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "bert",
    "dslim/bert-base-NER": "tagger",
    "distilbert/distilbert-base-cased-distilled-squad": "answerer",
    "facebook/bart-large-mnli": "inference",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "reranker",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "llama",
    "openai/whisper-base": "whisper",
}


@pytest.mark.parametrize("code", SNIPPETS)
def test_snippet(code, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(parse("g (float[batch, 3] x) => (float[batch, 3] y) { y = Softmax(x) }"))
    (tmp_path / "talk.wav").write_bytes(wav(beeps(2)))
    for name, stand_in in STAND_INS.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(tiny[stand_in])
    write_detector(tmp_path / "facebook/detr-resnet-50")
    (tmp_path / "photo.jpg").write_bytes(striped_png(60, 40))
    define(code)
