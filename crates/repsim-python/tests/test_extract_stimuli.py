"""Images that would come out blank, and stimuli that change each time they are read."""

import random

import numpy as np
import pytest
import repsim_rs as rs
from helpers import need

torch = need("torch")
Image = need("PIL.Image")
data = torch.utils.data
pytestmark = pytest.mark.filterwarnings("error")
RAMP = np.arange(256).reshape(16, 16)


def grey_levels(images, **options):
    """What a model gets of each image's red channel."""

    def red(image):
        return torch.tensor(np.array(image)[..., 0], dtype=torch.float32).flatten()

    return rs.extract(torch.nn.ReLU(), images, preprocess=red, **options)["output"]


def saved(images, folder, suffix):
    paths = [folder / f"{index}{suffix}" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    return paths


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_transparency_lies_on_white(mode, tmp_path):
    image = Image.new(mode, (16, 16))
    image.putalpha(Image.fromarray(RAMP.astype("u1")))
    for images in ([image], saved([image], tmp_path, ".png")):
        np.testing.assert_array_equal(grey_levels(images)[0], 255 - RAMP.flatten())


@pytest.mark.parametrize(("mode", "colour"), [("P", 0), ("L", 0), ("RGB", (0, 0, 0)), ("I;16", 0)])
def test_a_transparent_colour_is_white(mode, colour, tmp_path):
    image = Image.fromarray((RAMP * 257).astype("u2") if mode == "I;16" else RAMP.astype("u1")).convert(mode)
    image.save(tmp_path / "a.png", transparency=colour)
    np.testing.assert_array_equal(grey_levels([tmp_path / "a.png"])[0], [255, *range(1, 256)])


def test_white_on_nothing_stops():
    image = Image.new("RGBA", (16, 16), "white")
    image.putalpha(Image.fromarray(RAMP.astype("u1")))
    with pytest.raises(ValueError, match="white on a transparent ground"):
        grey_levels([image])


@pytest.mark.parametrize(
    ("suffix", "dtype", "step", "black"),
    [
        (".pgm", "u2", 257, 0),
        (".png", "u2", 257, 0),
        (".tif", ">u2", 257, 0),
        (".png", "u2", 16, 0),
        (".pgm", "u2", 16, 0),
        (".tif", "i4", 2**23, 0),
        (".tif", "i4", 8, -1024),
        (".tif", "f4", 1 / 255, 0),
        (".tif", "f4", 1, 0),
        (".tif", "f4", 1e-6, 0),
        (".tif", "f4", 0.01, 0),
        (".tif", "f4", 40, -3000),
    ],
)
def test_deep_images_share_one_scale(suffix, dtype, step, black, tmp_path):
    """The dim image has a batch to itself, and comes first."""
    levels = np.stack([RAMP // 4, RAMP])
    images = [Image.fromarray((black + step * values).astype(dtype)) for values in levels]
    for stimuli in (images, saved(images, tmp_path, suffix)):
        np.testing.assert_array_equal(grey_levels(stimuli, batch_size=1), levels.reshape(2, -1))


def test_deep_images_without_an_evident_scale_stop():
    dim, bright, gap = (Image.fromarray(values.astype("f4")) for values in (RAMP / 255, RAMP, RAMP * np.nan))
    with pytest.raises(ValueError, match="would be blank on the scale from 0 to 255"):
        grey_levels([dim, bright])
    with pytest.raises(ValueError, match="NaN or infinite"):
        grey_levels([dim, gap])
    with pytest.raises(ValueError, match="outside those of the first batch"):
        grey_levels(iter([dim, bright]), batch_size=1)


def test_twelve_bits_in_deep_colour_stop(tmp_path):
    """Pillow cannot write 16-bit colour, so the TIFF files are put together here."""
    for name, step in [("full", 257), ("dim", 16)]:
        pixels = (step * RAMP).repeat(3).astype(">u2").tobytes()
        header = b"II*\0\x08\0\0\0"
        # Width, height, bits, RGB, the pixels' offset, channels and the pixels' bytes.
        tags = {256: 16, 257: 16, 258: 16, 262: 2, 273: 98, 277: 3, 279: len(pixels)}
        entries = np.array([[tag, 3, 1, 0, value, 0] for tag, value in tags.items()], "<u2").tobytes()
        swapped = np.frombuffer(pixels, ">u2").astype("<u2").tobytes()
        (tmp_path / f"{name}.tif").write_bytes(header + b"\x07\0" + entries + bytes(4) + swapped)
    np.testing.assert_array_equal(grey_levels([tmp_path / "full.tif"])[0], RAMP.flatten())
    with pytest.raises(ValueError, match="use at most 12 bits"):
        grey_levels([tmp_path / "dim.tif"])


class Flipping(data.Dataset):
    """It flips an item when `draw` gives less than `chance`. Its labels are always random."""

    def __init__(self, count, chance=0, draw=lambda: 1):
        self.count = count
        self.chance = chance
        self.draw = draw
        self.labels = np.random.default_rng(1)
        self.reads = 0

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.reads += 1
        item = torch.arange(4.0) + index
        return item.flip(0) if self.draw() < self.chance else item, self.labels.random()


class Stream(data.IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return (self.items[index] for index in range(len(self.items)))


def random_states():
    _, numpy_keys, numpy_position, *_ = np.random.get_state()
    return random.getstate(), numpy_keys.tolist(), numpy_position, torch.get_rng_state().tolist()


@pytest.mark.parametrize("draw", [random.random, np.random.random, lambda: torch.rand(()).item()])
@pytest.mark.parametrize("chance", [0.5, 0.01])
def test_a_data_set_that_augments_stops(draw, chance):
    before = random_states()
    with pytest.raises(ValueError, match="differs between two readings"):
        rs.extract(torch.nn.Tanh(), Flipping(3, chance, draw))
    assert random_states() == before


@pytest.mark.parametrize("form", [lambda items: items, Stream, lambda items: data.DataLoader(items, 4, num_workers=1)])
def test_a_private_generator_is_no_escape(form):
    with pytest.raises(ValueError, match="differs between two readings"):
        rs.extract(torch.nn.Tanh(), form(Flipping(10, 0.1, np.random.default_rng(0).random)))
    rows = rs.extract(torch.nn.ReLU(), form(Flipping(10)))["output"]
    np.testing.assert_array_equal(rows[:, 0], range(10))


def test_random_collation_and_preprocessing_stop():
    def mix(items):
        batch = torch.stack(items)
        return batch.lerp(batch.roll(1, 0), random.random())

    def flip(image):
        pixels = torch.tensor(np.array(image)).float().flatten()
        return pixels.flip(0) if random.random() < 0.05 else pixels

    with pytest.raises(ValueError, match="differs between two readings"):
        rs.extract(torch.nn.Tanh(), data.DataLoader(list(torch.eye(6)), 3, collate_fn=mix))
    for form in (list, iter):
        with pytest.raises(ValueError, match="differs between two readings"):
            rs.extract(torch.nn.Tanh(), form([Image.fromarray(RAMP.astype("u1"))] * 2), preprocess=flip)


def test_a_large_set_is_not_read_twice():
    items = Flipping(30_000, 0, random.random)
    before = random_states()
    rs.extract(torch.nn.Tanh(), items, batch_size=1000)
    assert items.reads < 1.1 * len(items) and random_states() == before


def test_a_stream_that_runs_once_loses_nothing():
    class Once(data.IterableDataset):
        items = iter(torch.eye(5))

        def __iter__(self):
            return self.items

    np.testing.assert_array_equal(rs.extract(torch.nn.ReLU(), Once(), batch_size=2)["output"], np.eye(5))
