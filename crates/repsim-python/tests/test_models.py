"""Real models from the Hugging Face hub, each against a plain forward pass of one stimulus at a time."""

import os
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import repsim_rs as rs
from conftest import need
from repsim_rs._extraction.command import main

torch, transformers, timm, hub, Image = need("torch", "transformers", "timm", "huggingface_hub", "PIL.Image")
CHECKOUT = Path(__file__).parents[3]
SENTENCES = ["Rain.", "The tide went out, and left the boats leaning on the mud.", "Who counted the bees?"]


@pytest.fixture(autouse=True, scope="module")
def _hub():
    try:
        hub.hf_hub_download("distilbert/distilgpt2", "config.json")
    except OSError as error:
        if os.environ.get("REPSIM_NEEDS_MODELS"):
            raise
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")


@pytest.fixture
def photos(tmp_path):
    random, folder = np.random.default_rng(0), tmp_path / "photos"
    folder.mkdir()
    for name, mode in [("2.png", "RGB"), ("9.jpg", "L"), ("10.png", "RGBA"), ("11.JPG", "RGB")]:
        image = Image.fromarray(random.integers(256, size=(6, 8, 3), dtype=np.uint8))
        image.resize((200 + 30 * len(name), 240)).convert(mode).save(folder / name)
    return [folder / name for name in ("2.png", "9.jpg", "10.png", "11.JPG")]


def agree(layers, alone):
    """`alone` has each stimulus's layers."""
    for found, expected in zip(layers.values(), zip(*alone, strict=True), strict=True):
        expected = torch.cat(expected).numpy()
        assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "google-t5/t5-small"])
@torch.no_grad()
def test_text(name):
    model, tokenizer = transformers.AutoModel.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    encoder = model.encoder if "t5" in name else model
    states = [
        encoder(**tokenizer(own, return_tensors="pt"), output_hidden_states=True).hidden_states for own in SENTENCES
    ]
    start = 0 if "t5" in name else 1
    layers = rs.extract(name, SENTENCES)
    agree(layers, [[state[:, start:].mean(1) for state in text] for text in states])
    assert layers.extraction.model == name and re.fullmatch("[0-9a-f]{40}", layers.extraction.revision)
    agree(rs.extract(model, SENTENCES, pool="mean"), [[state.mean(1) for state in text] for text in states])
    tokenizer.padding_side, tokenizer.pad_token = "left", tokenizer.eos_token
    padded = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    agree(rs.extract(model, padded, pool="last"), [[state[:, -1] for state in own] for own in states])
    if "t5" in name:
        with pytest.warns(UserWarning, match="1 of 2 texts are longer than the model's 512 tokens.*text 1"):
            rs.extract(model, ["Short.", "again " * 600])


def test_the_default_layers_of_a_causal_model_are_no_measure_of_length():
    name = "distilbert/distilgpt2"
    sentences = (CHECKOUT / "examples/sentences.txt").read_text().splitlines()
    tokens = transformers.AutoTokenizer.from_pretrained(name)(sentences).input_ids
    inverse_lengths = np.array([[1 / len(ids)] for ids in tokens])
    assert rs.compare(rs.extract(name, sentences, pool="mean")["layer.3"], inverse_lengths) > 0.95
    layers = rs.extract(name, sentences)
    assert all(rs.compare(layers[f"layer.{depth}"], inverse_lengths) < 0.15 for depth in range(1, 7))
    other = rs.extract("distilbert/distilbert-base-uncased", sentences)
    assert rs.compare(layers["layer.3"], other["layer.3"]) == pytest.approx(0.72, abs=0.005)


def test_a_sentence_transformer():
    (library,) = need("sentence_transformers")
    model = library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    layers = rs.extract(model, SENTENCES)
    np.testing.assert_allclose(layers.pop("sentence_embedding"), model.encode(SENTENCES), atol=1e-5)
    by_name = rs.extract("sentence-transformers/all-MiniLM-L6-v2", SENTENCES)
    np.testing.assert_allclose(list(layers.values()), list(by_name.values()), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rounding_in_a_real_model_stops_nothing(dtype):
    model = transformers.AutoModel.from_pretrained("distilbert/distilgpt2", dtype=getattr(torch, dtype))
    record = rs.extract(model, SENTENCES).extraction
    assert (record.dtype, record.pooling["layer.6"]) == (dtype, "mean-without-first")


@torch.no_grad()
def test_a_resnet(photos):
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    maps = [
        model.forward_intermediates(transform(Image.open(own).convert("RGB"))[None], intermediates_only=True)
        for own in photos
    ]
    layers = rs.extract("timm/resnet18.a1_in1k", photos, "layer?", batch_size=3)
    agree(layers, [[stage.mean((2, 3)) for stage in own[1:]] for own in maps])
    assert layers.ids == [own.name for own in photos]
    assert list(rs.extract(model, photos))[3:6] == ["maxpool", "layer1.0", "layer1.1"]


@torch.no_grad()
def test_a_vision_transformer_through_the_command(photos, tmp_path, capsys):
    name = "facebook/dinov2-small"
    model, prepare = transformers.AutoModel.from_pretrained(name), transformers.AutoImageProcessor.from_pretrained(name)
    inputs = [prepare(Image.open(own).convert("RGB"), return_tensors="pt") for own in photos]
    states = [model(**own, output_hidden_states=True).hidden_states for own in inputs]
    words = [name, "--images", str(photos[0].parent), "--pool", "first", "--out", str(tmp_path / "zoo")]
    main(words)
    from safetensors.numpy import load_file

    stored = load_file(tmp_path / "zoo/dinov2-small.safetensors")
    agree({at: stored[f"layer.{at}"] for at in range(13)}, [[state[:, 0] for state in own] for own in states])
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert "would be overwritten" in capsys.readouterr().err


def test_the_example_script_keeps_its_flags(tmp_path, monkeypatch):
    (tmp_path / "lines.txt").write_bytes("\r\n".join(SENTENCES).encode("utf-8-sig"))
    words = ["lines.txt", "distilbert/distilgpt2", "--out", "zoo", "--batch-size", "2", "--device", "cpu"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["extract.py", *words])
    runpy.run_path(CHECKOUT / "examples/extract.py", run_name="__main__")
    assert rs.score("zoo", "cka").layers[6] == ("distilgpt2", "layer.6")


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/extraction.md", "docs/python.md"])
def test_the_python_in_the_docs_runs(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    blocks, names = re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL), {}
    exec("\n".join(blocks), names)
    assert np.isfinite(names["results"].to_frame().score).all()
