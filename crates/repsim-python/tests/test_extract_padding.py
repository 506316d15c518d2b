"""First tokens, masks and padding, on tiny models. The right rows are those of each stimulus alone."""

import numpy as np
import pytest
import repsim_rs as rs
from helpers import need

torch = need("torch")
transformers = need("transformers")
Image = need("PIL.Image")
nn = torch.nn
data = torch.utils.data
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:these (outputs|modules)")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
TEXTS = ["a b", "c d", "e f g h a b c", "h g f", "b a d c e", "f f e a"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
TEXT_TOWER = SIZES | {"vocab_size": len(WORDS), "max_position_embeddings": 12, "bos_token_id": 2, "eos_token_id": 3}
VISION_TOWER = SIZES | {"image_size": 8, "patch_size": 4}


@pytest.fixture(autouse=True)
def _seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def tokenizer(names=("input_ids", "attention_mask")):
    return transformers.BertTokenizer(
        vocab={word: token for token, word in enumerate(WORDS)}, model_input_names=list(names)
    )


def padded(texts=TEXTS):
    return tokenizer()(texts, padding=True, return_tensors="pt")


def each_text():
    return [padded([text]).input_ids for text in TEXTS]


def bert(**config):
    config = {"vocab_size": len(WORDS), "initializer_range": 0.5} | SIZES | config
    return transformers.BertModel(transformers.BertConfig(**config)).eval()


def gpt2(kind=transformers.GPT2Model):
    config = transformers.GPT2Config(vocab_size=len(WORDS), n_embd=16, n_layer=2, n_head=2, eos_token_id=3)
    return kind(config).eval()


def means(model, start=0):
    """Each text alone, with its last hidden state averaged over the tokens from `start`."""
    return torch.stack([model(ids).last_hidden_state[0, start:].mean(0) for ids in each_text()])


def last_layer(layers):
    return list(layers.values())[-1]


def assert_close(rows, expected):
    np.testing.assert_allclose(rows, expected.numpy(), rtol=1e-4, atol=2e-5)


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner


class PassingAll(Wrapper):
    def forward(self, *args, **kwargs):
        return self.inner(*args, **kwargs)


class PassingAttributes(PassingAll):
    """As PEFT's models do."""

    def __getattr__(self, name):
        return self._modules["inner"] if name == "inner" else getattr(self._modules["inner"], name)


class PassingKeywords(Wrapper):
    def forward(self, **kwargs):
        return self.inner(**kwargs)


class PassingPositional(Wrapper):
    def forward(self, *args):
        return self.inner(*args)


class NamingFirstArgument(Wrapper):
    def forward(self, x, **kwargs):
        return self.inner(x, **kwargs)


class RenamingMask(Wrapper):
    def forward(self, ids, valid):
        return self.inner(ids, attention_mask=valid)


class Maskless(Wrapper):
    def forward(self, ids):
        return self.inner(ids)


class IgnoringMask(Wrapper):
    def forward(self, input_ids, attention_mask):
        return self.inner(input_ids)


def compiled(model):
    return torch.compile(model, backend="eager")


def nested(model):
    return nn.DataParallel(PassingAll(compiled(model)))


WRAPPERS = [
    nn.DataParallel,
    compiled,
    nested,
    PassingAll,
    PassingAttributes,
    PassingKeywords,
    PassingPositional,
    NamingFirstArgument,
    RenamingMask,
    Maskless,
]


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("form", ["texts", "dict", "tuples"])
def test_wrappers_keep_the_mask_and_the_default_pooling(wrap, form):
    tokens = padded()
    tuples = data.TensorDataset(tokens.input_ids, tokens.attention_mask, torch.arange(len(TEXTS)))
    inputs = {"texts": TEXTS, "dict": tokens, "tuples": tuples}[form]
    for model, glob, start in [(bert(), "*encoder", 0), (gpt2(), "*ln_f", 1)]:
        assert_close(
            last_layer(rs.extract(wrap(model), inputs, glob, preprocess=tokenizer(), batch_size=4)), means(model, start)
        )


def test_a_distributed_model_keeps_the_mask(tmp_path):
    model = bert()
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        layers = rs.extract(nn.parallel.DistributedDataParallel(model), padded())
    finally:
        torch.distributed.destroy_process_group()
    assert_close(layers["module.encoder"], means(model))


def test_a_model_that_has_run_compiled_still_gives_its_layers():
    model = bert()
    expected = means(model)
    model.compile(backend="eager")
    model(**padded())
    assert_close(last_layer(rs.extract(model, padded(), "encoder")), expected)
    assert_close(last_layer(rs.extract(model, padded())), expected)
    assert "forward" not in vars(model)


def test_a_causal_model_leaves_out_its_first_token():
    model = gpt2(transformers.GPT2LMHeadModel)
    body = model.transformer
    assert_close(last_layer(rs.extract(model, padded())), means(body, 1))
    assert_close(last_layer(rs.extract(model, padded(), pool="mean")), means(body))
    assert_close(last_layer(rs.extract(model, padded(TEXTS[:2]).input_ids)), means(body, 1)[:2])
    embedded = {"inputs_embeds": body.wte(padded().input_ids), "attention_mask": padded().attention_mask}
    assert_close(last_layer(rs.extract(model, embedded)), means(body, 1))
    words = torch.stack([body.wte(ids)[0, 1:].mean(0) for ids in each_text()])
    assert_close(last_layer(rs.extract(model, padded(), "*.wte")), words)
    layers = rs.extract(model, padded(), pool={"layer.1": "last"})
    assert list(layers.extraction.pooling.values()) == ["mean-without-first", "last", "mean-without-first"]
    assert_close(layers["layer.2"], means(body, 1))


def test_causality_is_told_by_behaviour():
    decoder = bert(is_decoder=True)
    assert_close(last_layer(rs.extract(decoder, padded())), means(decoder, 1))
    faint = bert(initializer_range=0.002)
    assert_close(last_layer(rs.extract(faint, padded())), means(faint))
    assert_close(last_layer(rs.extract(faint, padded(), pool="mean-without-first")), means(faint, 1))
    recurrent = nn.Sequential(nn.Embedding(len(WORDS), 5), nn.LSTM(5, 6, batch_first=True))
    assert_close(
        rs.extract(recurrent, padded())["1"], torch.stack([recurrent(ids)[0][0, 1:].mean(0) for ids in each_text()])
    )


@pytest.mark.parametrize(
    ("kind", "start"), [("llama", 1), ("opt", 1), ("mamba", 1), ("deberta-v2", 0), ("mpnet", 0), ("fnet", 0)]
)
def test_other_architectures(kind, start):
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(WORDS), pad_token_id=0, **SIZES)
    model = transformers.AutoModel.from_config(config).eval()
    states = [model(ids, output_hidden_states=True).hidden_states[-1] for ids in each_text()]
    assert_close(last_layer(rs.extract(model, padded())), torch.cat([state[:, start:].mean(1) for state in states]))


@pytest.mark.parametrize("mask", [[[1], [1]], [[1, 0, 0], [1, 0, 0]], [[1, 1, 1], [1, 0, 0]]])
def test_a_single_token_has_no_mean_without_the_first(mask):
    inputs = {"input_ids": 5 * torch.tensor(mask), "attention_mask": torch.tensor(mask)}
    model = gpt2()
    with pytest.raises(ValueError, match="just one token"):
        rs.extract(model, inputs)
    assert_close(
        last_layer(rs.extract(model, inputs, pool="mean"))[1], model(torch.tensor([[5]])).last_hidden_state[0, 0]
    )


def test_labels_are_told_from_masks():
    model = bert()
    ids, mask = padded().values()
    tags = torch.randint(2, ids.shape)
    for items in [(ids, tags, mask), (ids, mask.bool(), tags), (ids, torch.zeros_like(ids), mask)]:
        assert_close(last_layer(rs.extract(model, data.TensorDataset(*items))), means(model))
    full = torch.randint(5, len(WORDS), ids.shape)
    assert_close(last_layer(rs.extract(model, data.TensorDataset(full, tags))), model(full).last_hidden_state.mean(1))
    with pytest.raises(ValueError, match="item 1 of each tuple may be attention_mask or labels"):
        rs.extract(model, data.TensorDataset(full, mask))
    pairs = tokenizer()(TEXTS, TEXTS, padding=True, return_tensors="pt", return_token_type_ids=True)
    with pytest.raises(ValueError, match="may be token_type_ids or labels"):
        rs.extract(model, data.TensorDataset(pairs.input_ids, pairs.token_type_ids, pairs.attention_mask))


def test_padded_ids_need_a_mask():
    with pytest.raises(ValueError, match="padded with 0 and have no mask"):
        rs.extract(bert(), padded().input_ids)


class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Tanh()
        self.rnn = nn.GRU(3, 4, batch_first=True, bidirectional=True)

    def forward(self, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return self.out(nn.utils.rnn.pad_packed_sequence(self.rnn(packed)[0], batch_first=True)[0])


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_lengths_and_masks_of_the_padding():
    x = torch.randn(4, 7, 3)
    lengths = torch.tensor([7, 2, 6, 3])
    clips = [clip[None, :length] for clip, length in zip(x, lengths, strict=True)]
    model = Packing()
    expected = torch.cat([model(clip, [clip.shape[1]]).mean(1) for clip in clips])
    assert_close(last_layer(rs.extract(model, data.TensorDataset(x, lengths), "out", batch_size=2)), expected)
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(3, 1, 8, batch_first=True), 2, enable_nested_tensor=False)
    inputs = {"src": x, "src_key_padding_mask": torch.arange(7) >= lengths[:, None]}
    assert_close(last_layer(rs.extract(model.eval(), inputs)), torch.cat([model(clip).mean(1) for clip in clips]))


class MarkingPadding(Wrapper):
    def forward(self, ids, mask):
        return self.inner(ids, attention_mask=~mask)


def test_a_mask_that_marks_the_padding():
    model = bert()
    ids = padded().input_ids
    inputs = data.TensorDataset(ids, ids == 0)
    assert_close(last_layer(rs.extract(MarkingPadding(model), inputs, "inner", batch_size=2)), means(model))


@pytest.mark.parametrize("batch_size", [2, 32])
def test_a_model_that_ignores_its_mask_stops(batch_size):
    """The first two texts are equally long."""
    model = bert()
    with pytest.raises(ValueError, match="inner differs by .* so it depends on the padding.*batch_size=1"):
        rs.extract(IgnoringMask(model), TEXTS, "inner", preprocess=tokenizer(), batch_size=batch_size)
    assert_close(last_layer(rs.extract(IgnoringMask(model), padded(), "inner", batch_size=1)), means(model))


def test_a_random_model_stops():
    model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**VISION_TOWER | {"image_size": 16}))
    for batch_size in (1, 32):
        with pytest.raises(ValueError, match="the model is random.*mask_ratio=0"):
            rs.extract(model, torch.randn(5, 3, 16, 16), batch_size=batch_size)
    model.config.mask_ratio = 0.0
    images = torch.randn(5, 3, 16, 16)
    assert_close(rs.extract(model, images)["layer.0"], model.embeddings(images)[0].mean(1))


class Autocast(Wrapper):
    def forward(self, **kwargs):
        with torch.autocast("cpu", torch.bfloat16):
            return self.inner(**kwargs)


def test_rounding_stops_nothing():
    for dtype in ("float16", "bfloat16"):
        assert rs.extract(bert().to(getattr(torch, dtype)), padded()).extraction.dtype == dtype
    assert rs.extract(Autocast(bert()), padded(), "*.encoder").extraction.dtype == "bfloat16"
    centred = rs.extract(nn.Sequential(nn.Conv2d(3, 32, 3), nn.InstanceNorm2d(32)), torch.randn(20, 3, 16, 16))
    assert np.abs(centred["1"]).max() < 1e-5


def test_xlnet():
    config = transformers.XLNetConfig(vocab_size=len(WORDS), d_model=16, n_layer=2, n_head=2, d_inner=16)
    model = transformers.XLNetModel(config).eval()
    for layers in (None, "layer.1"):
        assert_close(last_layer(rs.extract(model, TEXTS, layers, preprocess=tokenizer())), means(model))


def test_clip_gives_its_embeddings():
    config = transformers.CLIPConfig(text_config=TEXT_TOWER, vision_config=VISION_TOWER, projection_dim=6)
    model = transformers.CLIPModel(config).eval()
    expected = torch.cat([model.text_projection(model.text_model(ids).pooler_output) for ids in each_text()])
    for inputs in (TEXTS, padded(), data.TensorDataset(*padded().values())):
        layers = rs.extract(model, inputs, preprocess=tokenizer())
        assert list(layers) == ["layer.0", "layer.1", "layer.2", "text_projection"]
        assert_close(last_layer(layers), expected)
    assert_close(last_layer(rs.extract(model, padded(TEXTS[:2]).input_ids)), expected[:2])
    images = torch.randn(3, 3, 8, 8)
    expected = model.visual_projection(model.vision_model(images).pooler_output)
    for layers in (None, "visual_projection"):
        assert_close(rs.extract(model, images, layers)["visual_projection"], expected)


@pytest.mark.parametrize("names", [["input_ids"], ["input_ids", "attention_mask"]])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_siglip_pads_texts_to_its_full_length(names, batch_size):
    model = transformers.SiglipModel(transformers.SiglipConfig(text_config=TEXT_TOWER, vision_config=VISION_TOWER))
    tokens = tokenizer(names)(TEXTS, padding="max_length", max_length=12, return_tensors="pt")
    output = model.eval().text_model(**tokens, output_hidden_states=True)
    layers = rs.extract(model, TEXTS, preprocess=tokenizer(names), batch_size=batch_size)
    assert_close(layers["text_model.head"], output.pooler_output)
    states = zip(output.hidden_states[2], tokens.input_ids, strict=True)
    assert_close(layers["layer.2"], torch.stack([state[ids > 0].mean(0) for state, ids in states]))
    assert_close(last_layer(rs.extract(model, tokens, batch_size=batch_size)), output.pooler_output)
    with pytest.raises(ValueError, match='padding="max_length"'):
        rs.extract(model, padded())


def pictures():
    random = np.random.default_rng(0)
    return [
        Image.fromarray(random.integers(256, size=(*size, 3), dtype=np.uint8)) for size in [(64, 64), (40, 120)] * 2
    ]


def test_siglip_2_leaves_out_padded_patches():
    model = transformers.Siglip2VisionModel(transformers.Siglip2VisionConfig(**SIZES, patch_size=4, num_patches=16))
    prepare = transformers.Siglip2ImageProcessor(patch_size=4, max_num_patches=20)
    inputs = prepare(images=pictures(), return_tensors="pt")
    assert len(inputs.pixel_attention_mask.sum(1).unique()) == 2
    hidden_states = model.eval()(**inputs, output_hidden_states=True).hidden_states
    states = zip(hidden_states[2], inputs.pixel_attention_mask, strict=True)
    expected = torch.stack([state[mask > 0].mean(0) for state, mask in states])
    assert_close(rs.extract(model, pictures(), preprocess=prepare)["layer.2"], expected)


def test_detr_runs_each_size_of_image_apart():
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_indices=[2])
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    model = transformers.DetrModel(transformers.DetrConfig(backbone_config=backbone, init_std=0.5, **sizes)).eval()
    prepare = transformers.DetrImageProcessor(size={"shortest_edge": 48, "longest_edge": 96})
    alone = [model(**prepare(images=image, return_tensors="pt")) for image in pictures()]
    expected = torch.cat([output.encoder_last_hidden_state.mean(1) for output in alone])
    assert_close(last_layer(rs.extract(model, pictures(), preprocess=prepare)), expected)
    inputs = prepare(images=pictures(), return_tensors="pt")
    assert_close(last_layer(rs.extract(model, data.TensorDataset(inputs.pixel_values, inputs.pixel_mask))), expected)
    assert_close(
        last_layer(rs.extract(model, inputs, "decoder")),
        torch.cat([output.last_hidden_state.mean(1) for output in alone]),
    )

    for classes in (2, 5):
        segmentation_maps = torch.randint(classes, inputs.pixel_mask.shape)
        with pytest.raises(ValueError, match="item 1 of each tuple may be pixel_mask or labels"):
            rs.extract(model, data.TensorDataset(inputs.pixel_values, segmentation_maps))


def test_a_mask_with_1_for_padding_reaches_the_model_the_right_way_round():
    model = bert()
    inputs = padded()
    expected = torch.cat([model(ids).last_hidden_state.mean(1) for ids in each_text()])
    inverted = {"input_ids": inputs.input_ids, "mask": 1 - inputs.attention_mask}
    assert_close(last_layer(rs.extract(model, inverted)), expected)


def clips():
    return [np.random.default_rng(0).normal(size=length).astype("f4") for length in (4000, 4000, 1700, 2900)]


def test_wav2vec2_runs_each_length_apart():
    convolutions = {"conv_dim": (8, 8), "conv_stride": (5, 4), "conv_kernel": (10, 4), "num_conv_pos_embeddings": 16}
    model = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**SIZES, **convolutions)).eval()
    prepare = transformers.Wav2Vec2FeatureExtractor(do_normalize=False, return_attention_mask=True)
    inputs = prepare(clips(), sampling_rate=16_000, padding=True, return_tensors="pt")
    expected = torch.cat([model(torch.tensor(clip)[None]).last_hidden_state.mean(1) for clip in clips()])
    for batch_size in (2, 32):
        assert_close(last_layer(rs.extract(model, inputs, batch_size=batch_size)), expected)
    with pytest.raises(ValueError, match="audio ends in padding and has no mask"):
        rs.extract(model, inputs.input_values)
    with pytest.raises(ValueError, match="say with axes which axis has the tokens"):
        rs.extract(model, inputs, "feature_extractor", axes="sample,token,feature")
    expected = torch.cat([model.feature_extractor(torch.tensor(clip)[None]).mean(2) for clip in clips()])
    assert_close(last_layer(rs.extract(model, inputs, "feature_extractor")), expected)


def test_whisper_pools_the_frames_of_the_sound():
    sizes = {"d_model": 12, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    model = transformers.WhisperModel(transformers.WhisperConfig(max_source_positions=50, **sizes)).eval()
    prepare = transformers.WhisperFeatureExtractor(chunk_length=1)
    inputs = prepare(clips(), sampling_rate=16_000, return_attention_mask=True, return_tensors="pt")
    states = zip(model.encoder(inputs.input_features).last_hidden_state, [13, 13, 6, 10], strict=True)
    expected = torch.stack([state[:frames].mean(0) for state, frames in states])
    for given in (inputs, data.TensorDataset(inputs.input_features, inputs.attention_mask)):
        assert_close(last_layer(rs.extract(model, given)), expected)
    with pytest.raises(ValueError, match="return_attention_mask=True"):
        rs.extract(model, inputs.input_features)


def test_a_model_of_one_size_stops_where_the_mask_does_not_fit():
    model = nn.Sequential(nn.Linear(8, 12), nn.Unflatten(1, (4, 3)))
    inputs = {"input": torch.randn(3, 8), "attention_mask": torch.arange(8) < torch.tensor([[8], [4], [6]])}
    with pytest.raises(ValueError, match="padding would be pooled"):
        rs.extract(model, inputs, "1")


def test_a_convolution_in_one_dimension_is_pooled_over_time():
    model = nn.Sequential(nn.Conv1d(4, 16, 3), nn.ReLU(), nn.MaxPool1d(2))
    signals = torch.randn(10, 4, 100)
    layers = rs.extract(model, signals)
    assert [rows.shape for rows in layers.values()] == [(10, 16)] * 3
    assert_close(last_layer(layers), model(signals).mean(2))
    assert_close(last_layer(rs.extract(model, signals, axes="sample,token,feature")), model(signals).mean(1))
    with pytest.raises(ValueError, match="convolution's channels"):
        rs.extract(model, signals[:, :, :18])


@pytest.mark.parametrize("padding", [1, 9])
def test_an_embedding_names_its_padding(padding):
    ids = torch.tensor([[2, 3, 4, 5], [6, 7, padding, padding]])
    with pytest.raises(ValueError, match=f"padded with {padding}"):
        rs.extract(nn.Sequential(nn.Embedding(10, 4, padding_idx=padding), nn.Tanh()), ids)


def test_sequences_that_end_in_zeros_need_a_mask():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
    steps = torch.randn(2, 5, 3)
    steps[1, 3:] = 0
    with pytest.raises(ValueError, match="padded with zeros"):
        rs.extract(model, steps)
    layers = rs.extract(model, {"input": steps, "attention_mask": (steps != 0).any(2)})
    assert_close(last_layer(layers)[1], model(steps[1, :3]).mean(0))
