"""Time `repsim_rs.extract` beside a model's bare forward passes, and print a table. It needs `repsim_rs[extract]`."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import repsim_rs as rs
import timm
import torch
from transformers import AutoModel, AutoTokenizer

BATCH = 32
ROUNDS = 5


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def print_row(name: str, model: Any, inputs: Any, batches: list[dict[str, Any]], out: Path) -> None:
    """The bare passes get their batches ready-made, and keep nothing."""

    def bare() -> None:
        with torch.inference_mode():
            for batch in batches:
                model(**batch)

    bare_times = []
    ratios = []
    for _ in range(ROUNDS):
        bare_time = seconds(bare)
        extract_time = seconds(lambda: rs.extract(model, inputs, out=out, device="cpu"))
        bare_times.append(bare_time)
        ratios.append(extract_time / bare_time)

    median_time = statistics.median(bare_times)
    ratio = statistics.median(ratios)
    print(f"| {name}, {len(inputs)} stimuli | {median_time:.2f} s | {ratio:.2f}× |", flush=True)


def main() -> None:
    print("| Model | Bare forward passes | `extract`, with `out` |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "layers.safetensors"

        name = "distilbert/distilbert-base-uncased"
        sentences = (Path(__file__).parents[2] / "examples/sentences.txt").read_text().splitlines()
        tokenizer = AutoTokenizer.from_pretrained(name)
        # `extract` loads its own tokenizer and makes a trial pass at every call. The short job shows that fixed cost.
        for texts in (2 * sentences, 16 * sentences):
            batches = [texts[start : start + BATCH] for start in range(0, len(texts), BATCH)]
            tokens = [dict(tokenizer(batch, padding=True, return_tensors="pt")) for batch in batches]
            print_row(name, AutoModel.from_pretrained(name).eval(), texts, tokens, out)

        name = "timm/resnet18.a1_in1k"
        images = torch.randn(192, 3, 224, 224)
        model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        print_row(name, model, images, [{"x": batch} for batch in images.split(BATCH)], out)


if __name__ == "__main__":
    main()
