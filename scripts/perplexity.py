"""Print SmolLM2-135M's perplexity under `ft.llama`, in bf16 and with weights of 8 and 4 bits.

Usage: python scripts/perplexity.py < TEXT    only the text's first 512 tokens are used
"""

import sys

import torch
import torch.nn.functional as F

import ffn_tutorial as ft

NAME = "HuggingFaceTB/SmolLM2-135M"

if __name__ == "__main__":
    ft.course.setup()
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    ids = tokenizer(sys.stdin.read(), return_tensors="pt").input_ids[:, :512]
    if ids.shape[1] < 2:
        sys.exit(__doc__)
    for bits in (None, 8, 4):
        logits = ft.llama.load(NAME, bits=bits, dtype=torch.bfloat16)(ids)[0, :-1].float().cpu()
        perplexity = F.cross_entropy(logits, ids[0, 1:]).exp()
        print(f"{bits or 16:2} bits, {ids.shape[1]} tokens: {perplexity:.2f}", flush=True)
