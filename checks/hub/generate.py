"""`generate`, and the logits behind it."""

import subprocess
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers

from .common import EXAMPLES, TEXTS, Checks, Finding, close, tegula

PROMPT = "The sky is blue because"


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
    command = [str(EXAMPLES / "logits"), name, "full-cache"]
    raw = subprocess.run(command, input=line, stdout=subprocess.PIPE, check=True).stdout
    yield close("logits", np.frombuffer(raw, np.float32), model(torch.tensor([tokens])).logits.flatten().numpy())


CHECKS: Checks = {
    "openai-community/gpt2": generation,
    "distilbert/distilgpt2": generation,
    "HuggingFaceTB/SmolLM2-135M-Instruct": generation,
}
