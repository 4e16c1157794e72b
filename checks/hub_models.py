"""Compares `embed`, `classify` and `generate` with `transformers` in f32, on real models from the hub.

    cargo build --release --bins --example logits
    python checks/hub_models.py [WORD...]

With words, only the models whose name holds one of them are checked.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image, ImageOps
from sentence_transformers import SentenceTransformer
from sklearn.datasets import load_sample_images

RELEASE = Path(__file__).parent.parent / "target/release"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "A cat sleeps",
    "Ångström's naïve café served crème brûlée",
    "今天天气很好，我们去公园散步吧。",
    "Прогноз на завтра: дождь 🌧️",
    "",
    "The committee met again, and once more put off its decision on the harbour wall. " * 60,
]
PROMPT = "The sky is blue because"
EXIF_ORIENTATION, TURNED_LEFT = 0x0112, 6

# A name, a figure, and whether that is good enough.
Finding = tuple[str, str, bool]


def tegula(*arguments: str | Path) -> Any:
    command = [RELEASE / "tegula", *arguments, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


def close(name: str, ours: NDArray[Any], theirs: NDArray[Any]) -> Finding:
    """The greatest relative L2 error of any row."""
    error = (np.linalg.norm(ours - theirs, axis=-1) / np.linalg.norm(theirs, axis=-1)).max()
    return name, f"relative error {error:.1e}", error <= 1e-4


def embeddings(name: str, original: str | None = None) -> Iterator[Finding]:
    ours = np.array(tegula("embed", "--model", name, *TEXTS)["embeddings"])
    theirs = SentenceTransformer(original or name, device="cpu").encode(TEXTS)
    cosine = ((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)).min()
    yield "embeddings", f"least cosine {cosine:.7f}", cosine >= 0.9999
    yield close("embeddings", ours, theirs)


def same_logits(answers: list[list[dict[str, Any]]], logits: torch.Tensor) -> Finding:
    """A softmax gives its logits back only up to their mean, and the reranker gives its one as it is."""
    scores = np.array([[entry["score"] for entry in answer] for answer in answers])
    theirs = logits.sort(descending=True).values.numpy()
    if scores.shape[1] == 1:
        return close("logits", scores.T, theirs.T)
    ours = np.log(scores)
    return close("logits", ours - ours.mean(1, keepdims=True), theirs - theirs.mean(1, keepdims=True))


def text_labels(name: str, query: str | None = None) -> Iterator[Finding]:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32)
    texts = [text for text in TEXTS if text]
    sides = [texts] if query is None else [[query] * len(texts), texts]
    tokens = transformers.AutoTokenizer.from_pretrained(name)(
        *sides, padding=True, truncation=True, return_tensors="pt"
    )
    pairing = [] if query is None else ["--query", query]
    yield same_logits(tegula("classify", "--model", name, *pairing, *texts), model(**tokens).logits)


def photographs(folder: Path) -> list[Path]:
    """Each as a plain JPEG, a sideways one with EXIF rotation, a PNG with alpha, a grey PNG and a WebP."""
    arrays = [skimage.data.chelsea(), skimage.data.coffee(), skimage.data.rocket(), *load_sample_images().images]
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = TURNED_LEFT
    for number, picture in enumerate(map(Image.fromarray, arrays)):
        picture.save(folder / f"{number}.jpg", quality=92)
        picture.rotate(90, expand=True).save(folder / f"{number}-turned.jpg", quality=92, exif=exif)
        picture.convert("RGBA").save(folder / f"{number}-alpha.png")
        picture.convert("L").save(folder / f"{number}-grey.png")
        picture.save(folder / f"{number}.webp", quality=92)
    return sorted(folder.iterdir())


def image_labels(name: str, preprocessor: str, unscaled_side: int) -> Iterator[Finding]:
    model = transformers.AutoModelForImageClassification.from_pretrained(name, dtype=torch.float32)
    prepare = getattr(transformers, preprocessor).from_pretrained(name)

    def logits(path: Path) -> Any:
        return model(**prepare(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), return_tensors="pt")).logits

    with tempfile.TemporaryDirectory() as folder:
        files = photographs(Path(folder))
        ours = [answer[0]["label"] for answer in tegula("classify", "--model", name, *files)]
        theirs = [model.config.id2label[int(logits(file).argmax())] for file in files]
        differing = [f"{file.name}: {a} for {b}" for file, a, b in zip(files, ours, theirs, strict=True) if a != b]
        yield "top label", f"{len(files) - len(differing)} of {len(files)} agree {differing or ''}", not differing

        # Decoders and resamplers round differently, so only a PNG that needs no resizing gives the same input.
        exact = Path(folder, "exact.png")
        Image.fromarray(skimage.data.chelsea()).resize((unscaled_side, unscaled_side)).save(exact)
        yield same_logits(tegula("classify", "--model", name, "--top", "1000", exact), logits(exact))


def generation(name: str) -> Iterator[Finding]:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    prompts = {"raw": tokenizer(PROMPT, return_tensors="pt")}
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": PROMPT}]
        prompts["chat"] = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    for kind, prompt in prompts.items():
        theirs = model.generate(**prompt, max_new_tokens=32, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        flags = ["--model", name, "--max-tokens", "32", "--temperature", "0", *(["--raw"] if kind == "raw" else [])]
        ours = tegula("generate", PROMPT, *flags)
        same = ours["token_ids"] == theirs.tolist() and ours["text"] == tokenizer.decode(theirs, True)
        yield f"greedy, {kind}", f"{len(theirs)} tokens {'agree' if same else 'differ'}", same and len(theirs) == 32

    tokens = tokenizer(" ".join(TEXTS))["input_ids"][:600]
    line = " ".join(map(str, tokens)).encode()
    command = [str(RELEASE / "examples/logits"), name, "full-cache"]
    raw = subprocess.run(command, input=line, stdout=subprocess.PIPE, check=True).stdout
    yield close("logits", np.frombuffer(raw, np.float32), model(torch.tensor([tokens])).logits.flatten().numpy())


CHECKS: dict[str, Callable[[str], Iterator[Finding]]] = {
    "Xenova/all-MiniLM-L6-v2": partial(embeddings, original=MINILM),
    MINILM: embeddings,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": embeddings,
    "intfloat/e5-small-v2": embeddings,
    "google-bert/bert-base-uncased": embeddings,
    "FacebookAI/roberta-base": embeddings,
    "FacebookAI/xlm-roberta-base": embeddings,
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": text_labels,
    "cross-encoder/ms-marco-MiniLM-L6-v2": partial(text_labels, query="What does the cat do?"),
    "microsoft/resnet-50": partial(image_labels, preprocessor="ConvNextImageProcessorPil", unscaled_side=256),
    "google/vit-base-patch16-224": partial(image_labels, preprocessor="ViTImageProcessorPil", unscaled_side=224),
    "openai-community/gpt2": generation,
    "distilbert/distilgpt2": generation,
    "HuggingFaceTB/SmolLM2-135M-Instruct": generation,
}


def main(words: list[str]) -> int:
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    verdicts = []
    for model, check in CHECKS.items():
        if not words or any(word in model for word in words):
            for name, figure, passed in check(model):
                print(f"{'ok  ' if passed else 'FAIL'} {model}: {name}: {figure}", flush=True)
                verdicts.append(passed)
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
