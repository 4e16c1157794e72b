"""What the text tasks must give, worked out from the models and tokenizers of `transformers`.

Its pipelines serve where they can. They do not choose among windows as Tegula does, and version 5 has none that answers
questions.
"""

from collections.abc import Iterator
from typing import Any

import torch
import transformers

Span = dict[str, Any]


def span(text: str, start: int, end: int, score: float) -> Span:
    """Without the white space that some tokenizers count as part of a word."""
    words = text[start:end].strip()
    start = text.index(words, start)
    return {"score": float(score), "text": words, "start": start, "end": start + len(words)}


def windows(tokenizer: Any, *texts: str, **settings: Any) -> Iterator[tuple[Any, dict[str, torch.Tensor]]]:
    """Each window's encoding, and the model's inputs for it."""
    tokens = tokenizer(*texts, return_overflowing_tokens=True, **settings)
    for number, encoding in enumerate(tokens.encodings):
        yield encoding, {name: torch.tensor([tokens[name][number]]) for name in tokenizer.model_input_names}


def token_logits(model: Any, tokenizer: Any, text: str, length: int) -> torch.Tensor:
    """A token's logits come from the window in which it is furthest from an edge."""
    margin, parts = (length - 2) // 8, []
    for _, inputs in windows(tokenizer, text, truncation=True, max_length=length, stride=2 * margin):
        parts.append(model(**inputs).logits[0, 1:-1])
    return torch.cat([parts[0][:margin], *(part[margin:-margin] for part in parts[:-1]), parts[-1][margin:]])


def entities(model: Any, tokenizer: Any, text: str, length: int) -> list[Span]:
    pipeline: Any = transformers.TokenClassificationPipeline(
        model=model, tokenizer=tokenizer, aggregation_strategy="first", device="cpu"
    )
    tokens = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, return_tensors="pt")
    if tokens["input_ids"].shape[1] + 2 <= length:
        found = pipeline(text)
    else:
        whole = {"logits": token_logits(model, tokenizer, text, length)[None], "sentence": text, **tokens}
        whole["special_tokens_mask"] = torch.zeros_like(tokens["input_ids"])
        found = pipeline.postprocess([whole], transformers.pipelines.AggregationStrategy.FIRST)
    spans = [{"label": it["entity_group"]} | span(text, it["start"], it["end"], it["score"]) for it in found]
    return [it for it in spans if it["text"]]


def answer(model: Any, tokenizer: Any, question: str, context: str, length: int) -> dict[str, Any]:
    """The best span, and the logits of the context's tokens in each window."""
    best, all_logits, length = [], [], min(length, 384)
    settings = {"truncation": "only_second", "max_length": length, "stride": min(length // 2, 128)}
    whole = tokenizer(context, add_special_tokens=False).encodings[0]
    for encoding, inputs in windows(tokenizer, question, context, **settings):
        output, inside = model(**inputs), [at for at, text in enumerate(encoding.sequence_ids) if text == 1]
        logits = torch.stack([output.start_logits[0], output.end_logits[0]], 1)[[0, *inside]]
        chances = logits.softmax(0)
        products = torch.outer(chances[1:, 0], chances[1:, 1]).triu().tril(14).flatten().topk(12)
        merged: dict[str, Span] = {}
        for score, place in zip(products.values.tolist(), products.indices.tolist(), strict=True):
            first, last = (whole.word_to_chars(encoding.word_ids[inside[at]]) for at in divmod(place, len(inside)))
            found = span(context, first[0], last[1], 0)
            merged.setdefault(found["text"].lower(), found)["score"] += score
        best.append(max(merged.values(), key=lambda it: it["score"]))
        all_logits.append(logits[1:])
    return {"best": max(best, key=lambda it: it["score"]), "logits": torch.cat(all_logits)}


def zero_shot(model: Any, tokenizer: Any, text: str, labels: list[str], length: int, **options: Any) -> list[float]:
    """The scores in the order of the labels. Of a long text's windows, each label has the one that suits it best."""
    template = options.get("hypothesis_template", "This example is {}.")
    hypotheses = tokenizer([template.format(label) for label in labels], add_special_tokens=False)["input_ids"]
    room = length - tokenizer.num_special_tokens_to_add(pair=True) - max(map(len, hypotheses))
    if len(tokenizer(text, add_special_tokens=False)["input_ids"]) <= room:
        pipeline: Any = transformers.ZeroShotClassificationPipeline(model=model, tokenizer=tokenizer, device="cpu")
        found = pipeline(text, labels, **options)
        return [found["scores"][found["labels"].index(label)] for label in labels]
    yes, no = (model.config.label2id[name] for name in ["entailment", "contradiction"])
    apart, greatest = options.get("multi_label", False), []
    for label, hypothesis in zip(labels, hypotheses, strict=True):
        settings = {"max_length": length - max(map(len, hypotheses)) + len(hypothesis), "stride": room // 4}
        parts = windows(tokenizer, text, template.format(label), truncation="only_first", **settings)
        logits = torch.cat([model(**inputs).logits for _, inputs in parts])
        greatest.append((logits[:, yes] - apart * logits[:, no]).max())
    scores: list[float] = (torch.stack(greatest).sigmoid() if apart else torch.stack(greatest).softmax(0)).tolist()
    return scores
