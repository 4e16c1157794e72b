"""`tag`, `answer`, zero-shot `classify`, and the encoders MPNet and ModernBERT."""

import subprocess
from collections.abc import Iterator
from typing import Any

import numpy as np
import text_references as references
import transformers
from numpy.typing import NDArray

from .common import EXAMPLES, TEXTS, Checks, Finding, close, tegula
from .embed import embeddings

STORIES = [
    "Zoë Ångström 🚀 left São Paulo for Zürich in May, and now runs the harbour office of Nestlé.",
    "The United Nations met in New York (again), where António Guterres thanked Japan's 東京 delegates.",
    "Wolfgang Amadeus Mozart was born in Salzburg in 1756, and wrote The Magic Flute in Vienna 🎻.",
]
FILLER = "On day {} the committee met in Leeds again, and Mr Okafor once more put off its decision on the wall. "
# About 1,300 tokens, with the stories in different windows.
REPORT = " ".join("".join(FILLER.format(16 * at + day) for day in range(16)) + it for at, it in enumerate(STORIES))
QUESTIONS = ["Which city did Zoë leave?", "Who thanked the delegates?", "When was Mozart born?"]
LABELS = ["travel", "music", "world politics"]


def raw_logits(name: str, *texts: str) -> NDArray[np.float32]:
    output = subprocess.run([EXAMPLES / "token_logits", name, *texts], capture_output=True, check=True).stdout
    return np.frombuffer(output, np.float32)[None]


def same_spans(name: str, ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> Iterator[Finding]:
    agree = [it | {"score": 0} for it in ours] == [it | {"score": 0} for it in theirs]
    yield name, f"{len(ours)} agree" if agree else f"{ours} for {theirs}", agree and len(ours) > 0
    if agree:
        yield close("scores", *(np.array([[it["score"]] for it in spans]) for spans in [ours, theirs]))


def tagging(name: str) -> Iterator[Finding]:
    model = transformers.AutoModelForTokenClassification.from_pretrained(name)
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(name), [*STORIES, *TEXTS[:4], REPORT]
    ours = [it for found in tegula("tag", "--model", name, *texts) for it in found]
    yield from same_spans(
        "entities", ours, [it for text in texts for it in references.entities(model, tokenizer, text, 512)]
    )
    for text in [STORIES[0], REPORT]:
        theirs = references.token_logits(model, tokenizer, text, 512)
        yield close(f"logits of {len(theirs)} tokens", raw_logits(name, text), theirs.reshape(1, -1).numpy())


def answering(name: str) -> Iterator[Finding]:
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    cases = [*zip(QUESTIONS, STORIES, strict=True), *((question, REPORT) for question in QUESTIONS)]
    theirs = [references.answer(model, tokenizer, *case, 512) for case in cases]
    ours = [tegula("answer", "--model", name, question, "--context", context) for question, context in cases]
    yield from same_spans("answers", ours, [it["best"] for it in theirs])
    for at in [0, -1]:
        logits = theirs[at]["logits"]
        yield close(f"logits of {len(logits)} tokens", raw_logits(name, *cases[at]), logits.reshape(1, -1).numpy())


def zero_shot(name: str) -> Iterator[Finding]:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    apart = {"multi_label": True, "hypothesis_template": "It is about {}."}
    cases: list[tuple[list[str], list[str], dict[str, Any]]] = [
        ([*STORIES, REPORT], [], {}),
        (STORIES, ["--multi-label", "--template", "It is about {}."], apart),
    ]
    for texts, flags, options in cases:
        found = tegula("classify", "--model", name, "--labels", ",".join(LABELS), *flags, *texts)
        ours = np.array([[{it["label"]: it["score"] for it in answer}[label] for label in LABELS] for answer in found])
        theirs = np.array([references.zero_shot(model, tokenizer, text, LABELS, 1024, **options) for text in texts])
        # A small score shows an error in its logit only through its logarithm.
        yield close("logarithms of scores" + " apart" * bool(flags), np.log(ours), np.log(theirs))


def long_embeddings(name: str) -> Iterator[Finding]:
    yield from embeddings(name)
    tokens = transformers.AutoTokenizer.from_pretrained(name)(REPORT, return_tensors="pt")
    theirs = transformers.AutoModel.from_pretrained(name)(**tokens).last_hidden_state.amax(1).numpy()
    ours = np.array(tegula("embed", "--model", name, "--pooling", "max", REPORT)["embeddings"])
    yield close(f"greatest states of {tokens['input_ids'].numel()} tokens", ours, theirs)


CHECKS: Checks = {
    "dslim/bert-base-NER": tagging,
    "distilbert/distilbert-base-cased-distilled-squad": answering,
    "facebook/bart-large-mnli": zero_shot,
    "sentence-transformers/all-mpnet-base-v2": embeddings,
    "answerdotai/ModernBERT-base": long_embeddings,
}
