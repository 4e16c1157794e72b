"""`embed`, against sentence-transformers."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sentence_transformers import SentenceTransformer

from .common import TEXTS, Checks, Finding, close, tegula

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def embeddings(name: str, original: str | None = None) -> Iterator[Finding]:
    ours = np.array(tegula("embed", "--model", name, *TEXTS)["embeddings"])
    theirs = SentenceTransformer(original or name, device="cpu").encode(TEXTS)
    cosine = ((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)).min()
    yield "embeddings", f"least cosine {cosine:.7f}", cosine >= 0.9999
    yield close("embeddings", ours, theirs)


CHECKS: Checks = {
    "Xenova/all-MiniLM-L6-v2": partial(embeddings, original=MINILM),
    MINILM: embeddings,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": embeddings,
    "intfloat/e5-small-v2": embeddings,
    "google-bert/bert-base-uncased": embeddings,
    "FacebookAI/roberta-base": embeddings,
    "FacebookAI/xlm-roberta-base": embeddings,
}
