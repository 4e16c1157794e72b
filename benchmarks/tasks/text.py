"""The tasks on texts. Each function loads a model in both libraries."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers as hf
from sentence_transformers import SentenceTransformer

from tegula import models

from .inputs import ARTICLE, PARAGRAPHS, QUESTIONS, SENTENCES, TOPICS
from .workload import Run, Workload

MAX_ANSWER_TOKENS = 15


def _in_batches(run: Callable[[int], Any], *sizes: int) -> dict[str, Run]:
    return {f"batches of {size}": partial(run, size) for size in sizes}


def _by_length(texts: list[str]) -> list[str]:
    """In this order, `transformers` pads least."""
    return sorted(texts, key=len)


def _generate(about: str, prompts: list[str], max_tokens: int, name: str, threads: int) -> Workload:
    """One prompt at a time, by the model's own generation settings."""
    generator, tokenizer = models.Generator(name, threads=threads), hf.AutoTokenizer.from_pretrained(name)
    model: Any = hf.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)

    def theirs(prompt: str) -> str:
        tokens = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=max_tokens)
        return tokenizer.decode(tokens[0], skip_special_tokens=True).strip()

    def ours(prompt: str) -> str:
        return "".join(generator.complete(prompt, max_tokens=max_tokens)).strip()

    return Workload(about, lambda: list(map(ours, prompts)), {"generate": lambda: list(map(theirs, prompts))})


translate = partial(
    _generate, "Translate 4 sentences", [f"translate English to German: {it}" for it in SENTENCES[:4]], 100
)
instruct = partial(_generate, "Summarise 4 paragraphs", [f"Summarize: {it}" for it in PARAGRAPHS[:4]], 60)
summarize = partial(_generate, "Summarise an article, with 4 beams", [ARTICLE], 141)


def zero_shot(name: str, threads: int) -> Workload:
    texts, classifier = SENTENCES[::20][:2], models.Classifier(name, threads=threads)
    pipeline = hf.pipeline("zero-shot-classification", name, dtype=torch.float32, device="cpu")

    def theirs(batch_size: int) -> Any:
        return np.array([answer["scores"] for answer in pipeline(texts, TOPICS, batch_size=batch_size)])

    def ours() -> Any:
        return [[label.score for label in labels] for labels in classifier.classify(texts, labels=TOPICS)]

    return Workload(f"Choose among {len(TOPICS)} labels for {len(texts)} sentences", ours, _in_batches(theirs, 4, 8))


def classify(name: str, threads: int) -> Workload:
    texts, classifier = _by_length(SENTENCES[:32]), models.Classifier(name, threads=threads)
    pipeline = hf.pipeline("text-classification", name, dtype=torch.float32, device="cpu")

    def theirs(batch_size: int) -> Any:
        return np.array([answer["score"] for answer in pipeline(texts, batch_size=batch_size)])

    def ours() -> Any:
        return [labels[0].score for labels in classifier.classify(texts)]

    return Workload(f"Classify {len(texts)} sentences", ours, _in_batches(theirs, 8, 16))


def tag(name: str, threads: int) -> Workload:
    texts, tagger = (
        _by_length([f"{it.rstrip('.')}." for it in ARTICLE.split(". ")]),
        models.Tagger(name, threads=threads),
    )
    pipeline = hf.pipeline("token-classification", name, aggregation_strategy="first", device="cpu")

    def theirs(batch_size: int) -> Any:
        answers = pipeline(texts, batch_size=batch_size)
        return [[(it["entity_group"], it["start"], it["end"]) for it in entities] for entities in answers]

    def ours() -> Any:
        return [[(it.label, it.start, it.end) for it in entities] for entities in tagger.tag(texts)]

    return Workload(f"Tag {len(texts)} sentences", ours, _in_batches(theirs, 4, 16))


def answer(name: str, threads: int) -> Workload:
    answerer, tokenizer = models.Answerer(name, threads=threads), hf.AutoTokenizer.from_pretrained(name)
    model = hf.AutoModelForQuestionAnswering.from_pretrained(name, dtype=torch.float32)

    def theirs(question: str) -> str:
        """`transformers` 5 has no pipeline for this, so here is the least that one would do."""
        tokens = tokenizer(question, ARTICLE, return_tensors="pt")
        output, first = model(**tokens), tokens.sequence_ids().index(1)
        spans = (output.start_logits[0, first:-1, None] + output.end_logits[0, None, first:-1]).exp()
        start, end = divmod(int(spans.triu().tril(MAX_ANSWER_TOKENS - 1).argmax()), len(spans))
        return ARTICLE[tokens.token_to_chars(first + start).start : tokens.token_to_chars(first + end).end]

    return Workload(
        f"Answer {len(QUESTIONS)} questions on an article",
        lambda: [answerer.answer(question, ARTICLE).text for question in QUESTIONS],
        {"forward": lambda: list(map(theirs, QUESTIONS))},
    )


def embed(name: str, threads: int) -> Workload:
    texts, embedder = SENTENCES[:32], models.Embedder(name, threads=threads)
    model = SentenceTransformer(name, device="cpu", model_kwargs={"dtype": torch.float32})
    theirs = _in_batches(lambda size: model.encode(texts, batch_size=size), 8, 16)
    return Workload(f"Embed {len(texts)} sentences", lambda: embedder.embed(texts), theirs)
