"""Records what `transformers` makes of a made-up sound with tiny Whisper models, and encodes the tests' sound files.

    python checks/tiny_speech.py

`crates/tegula-models/tests/models/{speech,sounds}.rs` make the same weights and sounds.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from tiny_models import REFERENCES, numbers, weight

RATE = 16_000
END, START, ENGLISH, GERMAN, FRENCH, TRANSLATE, TRANSCRIBE, _, PREVIOUS, _, NO_TIMES, FIRST_TIME = range(256, 268)
SIZES = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
CONFIG: dict[str, Any] = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in SIZES.items()}
CONFIG |= {"d_model": 32, "vocab_size": FIRST_TIME + 1501, "max_target_positions": 96, "tie_word_embeddings": False}
TOKENS = {"bos_token_id": END, "eos_token_id": END, "pad_token_id": END, "decoder_start_token_id": START}
GENERATION = TOKENS | {
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": ENGLISH, "<|de|>": GERMAN, "<|fr|>": FRENCH},
    "task_to_id": {"translate": TRANSLATE, "transcribe": TRANSCRIBE},
    "no_timestamps_token_id": NO_TIMES,
    "prev_sot_token_id": PREVIOUS,
    "max_initial_timestamp_index": 50,
    "max_length": 96,
    "suppress_tokens": [token for token in range(NO_TIMES) if token != END and token not in range(33, 127)],
}
#: Without it the timestamps together would outweigh every word.
SHARPENED, SHARPNESS = "model.decoder.layer_norm.weight", 16
#: The name, the codec, the rate and the layout of each file, and the options of its container.
FILES: list[tuple[str, str, int, str, dict[str, str]]] = [
    ("glide.mp3", "libmp3lame", 44_100, "stereo", {}),
    ("bare.mp3", "libmp3lame", 22_050, "mono", {"write_xing": "0", "id3v2_version": "0"}),
    ("glide.flac", "flac", 8000, "stereo", {}),
    ("glide.ogg", "vorbis", 32_000, "stereo", {"page_duration": "200000"}),
    ("glide.m4a", "aac", 48_000, "stereo", {}),
    ("lossless.m4a", "alac", 8000, "mono", {"movflags": "faststart"}),
    ("video.mp4", "aac", 16_000, "mono", {}),
    ("adpcm.wav", "adpcm_ima_wav", 8000, "mono", {}),
    ("opus.webm", "libopus", 48_000, "mono", {}),
]


def babble(seconds: int) -> NDArray[np.float32]:
    """Four beeps a second, at changing pitches and ever softer."""
    index = np.arange(seconds * RATE)
    time, beep = index / RATE, index // 4000
    tone = np.sin(2 * np.pi * (200 + beep * 737 % 3000) * time) * np.sin(4 * np.pi * time) ** 2
    return (tone * (beep % 3 != 2) / (2 + time)).astype(np.float32)


def features(bins: int, seconds: int) -> Any:
    length = {"truncation": False, "padding": "longest"} if seconds > 30 else {}
    extract = transformers.WhisperFeatureExtractor(bins)
    return extract(babble(seconds), sampling_rate=RATE, return_tensors="pt", **length).input_features


def segments(model: Any, **options: Any) -> list[Any]:
    """Each with its times and its text."""
    result = model.generate(features(80, 45), return_timestamps=True, return_segments=True, **options)
    texts = ["".join(chr(token) for token in it["tokens"].tolist() if token < END) for it in result["segments"][0]]
    times = [[round(float(it[side]), 2) for side in ("start", "end")] for it in result["segments"][0]]
    return [[*span, text] for span, text in zip(times, texts, strict=True)]


def beam_search(model: Any, width: int) -> list[int]:
    """OpenAI's, plainly, on the first window. It stops once `width` texts have ended."""
    request = [START, GERMAN, TRANSCRIBE]
    states = model.model.encoder(features(80, 30))
    rules = transformers.WhisperTimeStampLogitsProcessor(model.generation_config, len(request))
    beams: list[tuple[float, list[int]]] = [(0.0, [])]
    ended: list[tuple[float, list[int]]] = []
    while len(ended) < width and len(request + beams[0][1]) < model.config.max_target_positions:
        offers = []
        for total, text in beams:
            tokens = torch.tensor([request + text])
            logits = model(encoder_outputs=states, decoder_input_ids=tokens).logits[:, -1]
            logits[:, GENERATION["suppress_tokens"]] = -torch.inf
            best = rules(tokens, logits)[0].log_softmax(0).topk(width + 1)
            offers += [(total + float(own), [*text, int(token)]) for own, token in zip(*best, strict=True)]
        beams = []
        for total, text in sorted((offer for offer in offers if offer[0] > -np.inf), reverse=True):
            if len(beams) < width and text[-1] == END:
                ended.append((total, text[:-1]))
            elif len(beams) < width:
                beams.append((total, text))
    return max((ended + beams)[:width], key=lambda it: it[0] / len(it[1]))[1]


def record(bins: int) -> dict[str, Any]:
    kind = transformers.WhisperForConditionalGeneration
    with tempfile.TemporaryDirectory() as folder:
        config = transformers.WhisperConfig(num_mel_bins=bins, begin_suppress_tokens=None, **CONFIG, **TOKENS)
        kind(config).save_pretrained(folder)
        file = f"{folder}/model.safetensors"
        weights = {name: weight(name, old.shape) for name, old in load_file(file).items()}
        save_file(weights | {SHARPENED: weights[SHARPENED] * SHARPNESS}, file)
        Path(folder, "generation_config.json").write_text(json.dumps(GENERATION))
        model, written = kind.from_pretrained(folder), json.loads(Path(folder, "config.json").read_text())
    tokens = torch.tensor([[START, ENGLISH, TRANSCRIBE, FIRST_TIME, *b"tile"]])
    answers: dict[str, Any] = {
        "config": written,
        "generation": GENERATION,
        "shapes": {name: list(tensor.shape) for name, tensor in weights.items()},
        "logits": numbers(model(features(bins, 3), decoder_input_ids=tokens).logits[0, :, :4]),
        # Of a short recording and a long one: at their starts, within them, and at their ends.
        "short": numbers(features(bins, 3)[0, ::9, [0, 1, 112, 299, 301, 2999]].T),
        "long": numbers(features(bins, 31)[0, ::9, [1000, 1001, 2210, 3098, 3099]].T),
    }
    if bins == 80:
        prompt = {"prompt_ids": torch.tensor([PREVIOUS, *b" Tegula"]), "prompt_condition_type": "first-segment"}
        answers |= {
            "language": int(model.detect_language(features(80, 30))[0]),
            "detected": segments(model, task="transcribe", condition_on_prev_tokens=True),
            "translated": segments(model, language="de", task="translate", condition_on_prev_tokens=False),
            "prompted": segments(model, language="fr", condition_on_prev_tokens=True, **prompt),
            "beams": [beam_search(model, width) for width in (1, 3)],
        }
    return answers


def encode(path: Path, codec: str, rate: int, layout: str, options: dict[str, str]) -> None:
    """A second of a rising tone, whose channels have the mean that `sounds.rs` expects."""
    time = np.arange(rate) / rate
    glide = np.sin(2 * np.pi * (300 + 200 * time) * time) * np.sin(np.pi * time) ** 2
    planes = np.outer([0.7, 0.3] if layout == "stereo" else [0.5], glide).astype(np.float32)
    with av.open(str(path), "w", options=options | {"fflags": "bitexact", "metadata_header_padding": "0"}) as file:
        file.metadata["title"] = "Glide ÿ"
        video: Any = file.add_stream("mpeg4", 4, width=16, height=16) if path.suffix == ".mp4" else None
        sound: Any = file.add_stream(codec, rate, {"strict": "experimental", "aac_coder": "fast"}, layout=layout)
        sound.bit_rate = 8000 if codec == "libopus" else 32_000
        for number in range(4 if video else 0):
            picture = av.VideoFrame.from_ndarray(np.full((16, 16, 3), 60 * number, np.uint8))
            file.mux(video.encode(picture))
        frame = av.AudioFrame.from_ndarray(planes, "fltp", layout)
        frame.rate, frame.pts = rate, 0
        file.mux(sound.encode(frame) + sound.encode(None) + (video.encode(None) if video else []))


def main() -> None:
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    lines = [f'"{bins}": {json.dumps(record(bins), separators=(",", ":"))}' for bins in (80, 128)]
    REFERENCES.with_name("speech.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    REFERENCES.with_name("sounds").mkdir(exist_ok=True)
    for name, codec, rate, layout, options in FILES:
        encode(REFERENCES.with_name("sounds") / name, codec, rate, layout, options)


if __name__ == "__main__":
    main()
