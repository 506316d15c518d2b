"""Real models from the Hugging Face hub, each against a plain forward pass of one stimulus at a time."""

import re

import numpy as np
import pytest
import repsim_rs as rs
from helpers import CHECKOUT, need, need_hub
from repsim_rs._extraction.command import main

torch = need("torch")
transformers = need("transformers")
timm = need("timm")
Image = need("PIL.Image")
SENTENCES = ["Rain.", "The tide went out, and left the boats leaning on the mud.", "Who counted the bees?"]


@pytest.fixture(autouse=True, scope="module")
def _hub():
    need_hub()


@pytest.fixture
def photos(tmp_path):
    random = np.random.default_rng(0)
    folder = tmp_path / "photos"
    folder.mkdir()
    for name, mode in [("2.png", "RGB"), ("9.jpg", "L"), ("10.png", "RGBA"), ("11.JPG", "RGB")]:
        image = Image.fromarray(random.integers(256, size=(6, 8, 3), dtype=np.uint8))
        image.resize((200 + 30 * len(name), 240)).convert(mode).save(folder / name)
    return [folder / name for name in ("2.png", "9.jpg", "10.png", "11.JPG")]


def assert_agree(layers, alone):
    """`alone` has each stimulus's layers."""
    for rows, expected in zip(layers.values(), zip(*alone, strict=True), strict=True):
        expected = torch.cat(expected).numpy()
        assert np.abs(rows - expected).max() <= 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "google-t5/t5-small"])
@torch.no_grad()
def test_text(name):
    model = transformers.AutoModel.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encoder = model.encoder if "t5" in name else model
    states = [
        encoder(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states for text in SENTENCES
    ]
    start = 0 if "t5" in name else 1
    layers = rs.extract(name, SENTENCES)
    assert_agree(layers, [[state[:, start:].mean(1) for state in text] for text in states])
    assert layers.extraction.model == name and re.fullmatch("[0-9a-f]{40}", layers.extraction.revision)
    assert_agree(rs.extract(model, SENTENCES, pool="mean"), [[state.mean(1) for state in text] for text in states])

    tokenizer.padding_side = "left"
    tokenizer.pad_token = tokenizer.eos_token
    padded = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    assert_agree(rs.extract(model, padded, pool="last"), [[state[:, -1] for state in text] for text in states])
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
    library = need("sentence_transformers")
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
        model.forward_intermediates(transform(Image.open(photo).convert("RGB"))[None], intermediates_only=True)
        for photo in photos
    ]
    layers = rs.extract("timm/resnet18.a1_in1k", photos, "layer?", batch_size=3)
    assert_agree(layers, [[stage.mean((2, 3)) for stage in stages[1:]] for stages in maps])
    assert layers.ids == [photo.name for photo in photos]
    assert list(rs.extract(model, photos))[3:6] == ["maxpool", "layer1.0", "layer1.1"]


@torch.no_grad()
def test_a_vision_transformer_through_the_command(photos, tmp_path, capsys):
    name = "facebook/dinov2-small"
    model = transformers.AutoModel.from_pretrained(name)
    prepare = transformers.AutoImageProcessor.from_pretrained(name)
    inputs = [prepare(Image.open(photo).convert("RGB"), return_tensors="pt") for photo in photos]
    states = [model(**pixels, output_hidden_states=True).hidden_states for pixels in inputs]
    arguments = [name, "--images", str(photos[0].parent), "--pool", "first", "--out", str(tmp_path / "zoo")]
    main(arguments)
    from safetensors.numpy import load_file

    stored = load_file(tmp_path / "zoo/dinov2-small.safetensors")
    assert_agree(
        {depth: stored[f"layer.{depth}"] for depth in range(13)}, [[state[:, 0] for state in image] for image in states]
    )
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "would be overwritten" in capsys.readouterr().err


def test_the_command_reads_a_text_file_from_windows(tmp_path, monkeypatch):
    (tmp_path / "lines.txt").write_bytes("\r\n".join(SENTENCES).encode("utf-8-sig"))
    monkeypatch.chdir(tmp_path)
    main(["distilbert/distilgpt2", "--text", "lines.txt", "--out", "zoo", "--batch-size", "2", "--device", "cpu"])
    assert rs.score("zoo", "cka").layers[6] == ("distilgpt2", "layer.6")
