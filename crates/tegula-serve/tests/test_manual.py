"""Runs the snippets of docs/serving.md, with tiny models under the names that it gives."""

import re
from pathlib import Path

import onnx
import pytest
import sounds
import tiny
from harness import Server

PAGE = Path(__file__).parents[3] / "docs/serving.md"
NET = '<ir_version: 10, opset_import: ["": 21]> net (float[batch, 3] x) => (float[batch, 3] y) { y = Softmax(x) }'


@pytest.fixture(scope="module")
def named(models, tmp_path_factory):
    net = tmp_path_factory.mktemp("manual") / "model.onnx"
    onnx.save(onnx.parser.parse_model(NET), net)
    # The snippet sets no limit on tokens, so a short context does.
    short = tiny.language_model(net.with_name("chat"), 96, chat_template=tiny.CHAT_TEMPLATE)
    chat = f"HuggingFaceTB/SmolLM2-135M-Instruct={short}"
    with Server(chat, f"minilm={models['embed']}", f"whisper-1={models['whisper']}", f"net={net}") as server:
        yield server


@pytest.mark.parametrize("code", re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL))
def test_snippet(named, code, tmp_path, monkeypatch):
    (tmp_path / "talk.wav").write_bytes(sounds.wav(1))
    monkeypatch.chdir(tmp_path)
    assert "127.0.0.1:8000" in code
    exec(code.replace("127.0.0.1:8000", named.address), {})
