"""`ffn-tutorial generate`: a real model's answer, on the package's kernels."""

import sys
import time
from typing import Any

import torch

from .. import llama
from .._machine.environment import choose_device, describe_device, notes_on
from .._machine.turing import is_turing, try_tensor_cores


def _load_tokenizer(name: str) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    try:
        return transformers.AutoTokenizer.from_pretrained(name)
    except Exception as error:  # the hub, the network and the file formats each raise their own
        raise ValueError(f"could not load {name!r}'s tokenizer ({type(error).__name__})") from None


def generate(prompt: str, name: str, bits: int | None, max_new_tokens: int) -> bool:
    """The answer goes to stdout, and everything else to stderr."""
    if not prompt.strip():
        raise ValueError("the prompt is empty")
    device = choose_device()
    notes = notes_on(device) + ([try_tensor_cores().report] if is_turing() else [])
    if device.type == "cpu":
        notes.append(
            "No GPU is in use, so the kernels run in Triton's interpreter. Expect five to ten seconds "
            "a token from a model of 135M parameters. Ctrl-C stops it."
        )
    for note in notes:
        print(f"Note: {note}", file=sys.stderr, flush=True)
    model, tokenizer = llama.load(name, bits=bits), _load_tokenizer(name)
    import transformers

    if has_template := bool(tokenizer.chat_template):
        chat = [{"role": "user", "content": prompt}]
        prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    ids = tokenizer(prompt, add_special_tokens=not has_template, return_tensors="pt").input_ids
    streamer, times = transformers.TextStreamer(tokenizer, skip_special_tokens=True), []
    try:
        for token in model.stream(ids, max_new_tokens):
            times.append(time.perf_counter())
            streamer.put(torch.tensor([token]))
    finally:
        streamer.end()

    report = f"{len(times)} new token{'s' * (len(times) != 1)} on the {describe_device(device)}"
    if len(times) > 2:  # the first takes the prompt, and the second compiles the decoding step
        report += f", at {(len(times) - 2) / (times[-1] - times[1]):,.2f} tokens a second"
    print(f"{report}.", file=sys.stderr)
    return True
