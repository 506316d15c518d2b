"""Arrays and tensors of any type and layout are read right, and floats without a copy."""

import tracemalloc

import numpy as np
import pytest
import repsim_rs as rs
from helpers import need, plain_cka, related_layers


@pytest.mark.parametrize(
    "change",
    [
        np.asfortranarray,
        lambda x: x[:, ::-2],
        lambda x: x.reshape(-1, 3, 4).astype(np.float16),
        lambda x: x.astype(">f4"),
        lambda x: (9 * x).astype(np.int16),
        lambda x: x > 0,
        lambda x: x.tolist(),
    ],
)
def test_any_array_is_read_right(change):
    x, y = related_layers()
    assert rs.cka(change(x), y) == pytest.approx(plain_cka(change(x), y), abs=1e-5)


def test_bfloat16_is_read_right():
    x, y = related_layers()
    x = x.astype(pytest.importorskip("ml_dtypes").bfloat16)
    assert rs.cka(x, y) == pytest.approx(plain_cka(x, y), abs=1e-5)


def test_tensors_are_read_right():
    torch = need("torch")
    x, y = (torch.tensor(layer, requires_grad=True) for layer in related_layers())
    x = x.bfloat16().T.contiguous().T
    assert rs.cka(x, y) == pytest.approx(plain_cka(x.detach().double().numpy(), y.detach().numpy()), abs=1e-5)


def test_tensors_are_read_through_the_host_under_rocm(monkeypatch):
    torch = need("torch")

    class OnAmd(torch.Tensor):
        is_cuda = True

        @property
        def __cuda_array_interface__(self):
            return {"shape": tuple(self.shape), "typestr": "<f8", "data": (self.data_ptr(), False), "version": 2}

    x, y = related_layers()
    tensors = [torch.tensor(layer).as_subclass(OnAmd) for layer in (x, y)]
    monkeypatch.setattr(torch.version, "hip", None)
    with pytest.raises((RuntimeError, ValueError), match=r"NVIDIA|CUDA"):
        rs.cka(*tensors)
    monkeypatch.setattr(torch.version, "hip", "6.4")
    assert rs.cka(*tensors) == pytest.approx(plain_cka(x, y), abs=1e-5)
    assert rs.score(dict(zip("xy", tensors, strict=True)), "cka")["cka"][0, 1] == pytest.approx(rs.cka(x, y))


def test_floats_are_not_copied():
    x = np.random.default_rng(0).normal(size=(4000, 200)).astype(np.float32)[:, ::2]
    tracemalloc.start()
    rs.cka(x, x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10
