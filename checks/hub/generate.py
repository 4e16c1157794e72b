"""`generate`, and the logits behind it."""

import itertools
import subprocess
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from .common import EXAMPLES, TEXTS, Checks, Finding, close, tegula

PROMPT = "The sky is blue because"
ARTICLE = (
    "The town council voted on Tuesday to rebuild the harbour wall, three years after a winter storm tore a gap of "
    "forty metres in it. The work will cost 4.2 million pounds, of which the government pays two thirds, and is to "
    "begin in April. Fishing crews, who have had to land their catch twelve miles down the coast, welcomed the "
    "decision. Some shopkeepers fear that lorries will keep visitors away for two summers, and asked for the stone to "
    "be brought in by sea. The council's engineer said that barges were being considered, but that the tides leave "
    "them only four hours a day. The new wall will be a metre higher than the old one, and is designed to last for a "
    "hundred years. A café at its far end, which the storm destroyed, will not be rebuilt."
)
T5_PROMPTS = [f"summarize: {ARTICLE}", "translate English to German: The café is closed, isn't it?"]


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
    yield close("logits", logits(name, tokens), model(torch.tensor([tokens])).logits.flatten().numpy())


def logits(name: str, *texts: list[int]) -> NDArray[np.float32]:
    line = "|".join(" ".join(map(str, tokens)) for tokens in texts).encode()
    command = [str(EXAMPLES / "logits"), name, "full-cache"]
    return np.frombuffer(subprocess.run(command, input=line, stdout=subprocess.PIPE, check=True).stdout, np.float32)


def rewriting(name: str, prompts: list[str], beams: list[int]) -> Iterator[Finding]:
    """An encoder-decoder model, with its own settings and then with each number of beams."""
    model: Any = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    limit = {} if model.generation_config.max_length else {"max_new_tokens": 80}
    for prompt, count in itertools.product(prompts, [None, *beams]):
        source = tokenizer(prompt, return_tensors="pt")
        theirs = model.generate(**source, **limit, **({"num_beams": count} if count else {}))
        flags = [*(["--max-tokens", "80"] if limit else []), *(["--beams", str(count)] if count else [])]
        ours = tegula("generate", prompt, "--model", name, *flags)
        same = ours["token_ids"] == theirs[0, 1:].tolist() and ours["text"] == tokenizer.decode(theirs[0], True)
        kind = f"{count} beams" if count else "its own settings"
        yield kind, f"{len(theirs[0]) - 1} tokens {'agree' if same else 'differ'}", same

    source, target = (tokenizer(text)["input_ids"] for text in (" ".join([ARTICLE, *TEXTS[:4]]), ARTICLE))
    theirs = model(torch.tensor([source]), decoder_input_ids=torch.tensor([target])).logits[0].numpy()
    yield close("logits", logits(name, source, target).reshape(theirs.shape), theirs)


CHECKS: Checks = {
    "openai-community/gpt2": generation,
    "distilbert/distilgpt2": generation,
    "HuggingFaceTB/SmolLM2-135M-Instruct": generation,
    "google-t5/t5-small": partial(rewriting, prompts=T5_PROMPTS, beams=[4]),
    "google/flan-t5-small": partial(rewriting, prompts=T5_PROMPTS, beams=[4]),
    "facebook/bart-large-cnn": partial(rewriting, prompts=[ARTICLE], beams=[1]),
}
