"""A cell's stored outputs, as blocks of MyST Markdown."""

import base64
import html
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

_PRINTED_VERDICT = re.compile(r"^(PASSED|FAILED|NOT ATTEMPTED|NOT CHECKED) .*\n?", re.M)
_JUPYTERS_STYLES = re.compile(r"<style\b.*?</style>", re.S)


def fenced(language: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def is_a_timing(output: Any) -> bool:
    data = output.get("data", {})
    return "image/png" in data and bool(re.search("RECORDED run|Measured just", data["text/plain"]))


def shown(outputs: Sequence[Any], stem: Path) -> list[str]:
    """Pictures are written to files whose names start with `stem`."""
    blocks = []
    has_a_verdict = any("ffn-verdict" in o.get("data", {}).get("text/html", "") for o in outputs)
    for number, output in enumerate(outputs):
        data = output.get("data", {"text/plain": output.get("text", "")})
        if has_a_verdict and output.output_type == "stream":  # each is printed as well
            data["text/plain"] = _PRINTED_VERDICT.sub("", output.text)
        if "image/png" in data:
            blocks.append(_picture(output, stem.with_name(f"{stem.name}-{number}.png")))
        elif "text/html" in data:
            markup = _JUPYTERS_STYLES.sub("", data["text/html"])
            blocks.append(_raw(f'<div class="output">{markup}</div>'))
        elif "text/markdown" in data:
            blocks.append(data["text/markdown"])
        elif text := data.get("text/plain", "").rstrip():
            blocks.append(_raw(f'<pre class="output">{html.escape(text)}</pre>'))
    return blocks


def _raw(markup: str) -> str:
    return fenced("{raw} html", markup)


def _picture(output: Any, path: Path) -> str:
    """With a width, Sphinx links it to its full size, which a phone needs."""
    path.write_bytes(base64.b64decode(output.data["image/png"]))
    with Image.open(path) as image:
        width = output.metadata.get("image/png", {}).get("width", image.width)
    description = output.data["text/plain"].removeprefix("[Picture: ").removesuffix("]")
    options = f":alt: {json.dumps(description, ensure_ascii=False)}\n:width: {width}px"
    return fenced(f"{{image}} {path.name}", options)
