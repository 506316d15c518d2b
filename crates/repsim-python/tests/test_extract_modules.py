"""The traps of extraction, on small modules."""

import subprocess
import sys

import numpy as np
import pytest
import repsim_rs as rs
from helpers import need

torch = need("torch")
nn = torch.nn
data = torch.utils.data
pytestmark = pytest.mark.filterwarnings("error", "ignore:.*keeps only one corner")


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def assert_close(rows, expected):
    np.testing.assert_allclose(rows, expected.detach().numpy(), rtol=1e-5, atol=1e-6)


class Module(nn.Module):
    """A module with these children, whose forward pass is a function of itself and its input."""

    def __init__(self, forward, **children):
        super().__init__()
        self.body = forward
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, x):
        return self.body(self, x)


def test_a_later_operation_in_place_changes_nothing():
    model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 5), nn.ReLU(inplace=True))
    x = noise(9, 4)
    layers = rs.extract(model, x, batch_size=4)
    assert_close(layers["1"], model[1](x.relu()))
    assert layers["1"].min() < 0 and torch.equal(x, noise(9, 4))


def test_each_call_of_a_module_is_a_layer():
    model = Module(lambda self, x: self.relu(self.fc(self.relu(x))), fc=nn.Linear(4, 5), relu=nn.ReLU())
    x = noise(9, 4)
    layers = rs.extract(model, x)
    assert list(layers) == ["relu#1", "fc", "relu#2"]
    assert_close(layers["relu#2"], model(x))
    fickle = Module(lambda self, x: self.relu(self.relu(x)) if len(x) > 4 else self.relu(x), relu=nn.ReLU())
    with pytest.raises(ValueError, match="relu runs more often"):
        rs.extract(fickle, x)


def test_tuples_dicts_and_a_batch_on_another_axis():
    named = Module(lambda _, x: {"a": x, "b": 2 * x})
    model = Module(lambda self, x: self.named(self.rnn(x.transpose(0, 1))[0]), rnn=nn.LSTM(4, 5), named=named)
    # As many steps as stimuli in a batch, and a last batch of one.
    x = noise(7, 3, 4)
    layers = rs.extract(model, x, pool="last", batch_size=3)
    expected = model(x)
    assert list(layers) == ["rnn", "named.a", "named.b"]
    assert_close(layers["rnn"], expected["a"][-1])
    assert_close(layers["named.b"], expected["b"][-1])


def test_the_model_is_evaluated_and_left_as_it_was():
    model = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(4), nn.Linear(4, 3))
    x = noise(9, 4)
    model[2].eval()
    state = {name: value.clone() for name, value in model.state_dict().items()}
    layers = rs.extract(model, x)
    with pytest.raises(RuntimeError):
        rs.extract(model, noise(9, 5))
    assert [module.training for module in model.modules()] == [True, True, True, False]
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert not any(module._forward_hooks for module in model.modules())
    assert_close(layers["2"], model.eval()(x))


@pytest.mark.parametrize("mix", [lambda x: x - x.mean(0), lambda x: x.cumsum(0), lambda x: x + 0.01 * x.roll(1, 0)])
def test_a_layer_that_depends_on_its_batch_stops(mix):
    with pytest.raises(ValueError, match="out differs by .* so it depends on the other stimuli"):
        rs.extract(Module(lambda self, x: self.out(mix(x)), out=nn.Tanh()), noise(9, 4))


def test_a_hook_of_the_users_still_gets_its_argument():
    model = nn.Sequential(nn.Tanh())
    model.register_forward_pre_hook(lambda _, arguments: 2 * arguments[0])
    assert_close(rs.extract(model, noise(5, 4))["0"], model(noise(5, 4)))


def test_a_model_that_takes_something_else_is_told_what_it_got():
    with pytest.raises(ValueError, match=r"fails when it is given x of shape \(5, 4\).*wrap it in a module"):
        rs.extract(Module(lambda self, x: self.out(x["pixels"]), out=nn.Tanh()), {"pixels": noise(5, 4)})


def test_a_model_that_names_no_parameter_is_told_what_it_got():
    class Sum(nn.Module):
        def forward(self, *terms):
            return terms[0] + terms[1]

    with pytest.raises(ValueError, match=r"fails when it is given input of shape \(5, 4\)"):
        rs.extract(Sum(), noise(5, 4))


@pytest.mark.parametrize("layers", [None, "*", ["hidden", "output"]])
def test_a_submodule_may_be_called_output(layers):
    model = Module(lambda self, x: 2 * self.output(self.hidden(x)), hidden=nn.Linear(4, 3), output=nn.Linear(3, 2))
    x = noise(5, 4)
    rows = rs.extract(model, x, layers=layers)
    assert list(rows) == ["hidden", "output"]
    assert_close(rows["output"], model.output(model.hidden(x)))


def test_a_model_that_squeezes_a_lone_stimulus():
    x = noise(5, 1, 4)
    assert_close(
        rs.extract(Module(lambda self, x: self.out(x.squeeze()), out=nn.Tanh()), x, batch_size=4)["out"],
        x.squeeze().tanh(),
    )


class Positional(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.mix = nn.Embedding(9, 4), nn.Linear(4, 4)

    def forward(self, input_ids, attention_mask):
        return self.mix(self.words(input_ids) + torch.arange(input_ids.shape[1])[:, None])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("pool", ["mean", "first", "last"])
def test_padding_changes_nothing(side, pool):
    model = Positional()
    texts = [[1, 2, 3, 4, 5], [6], [7, 8], [3, 1, 4]]
    if side == "left":
        ids = torch.tensor([[0] * (5 - len(text)) + text for text in texts])
    else:
        ids = torch.tensor([text + [0] * (5 - len(text)) for text in texts])
    inputs = {"input_ids": ids, "attention_mask": ids > 0, "labels": torch.zeros(4)}
    alone = [model(torch.tensor([text]), None)[0] for text in texts]
    expected = [{"mean": states.mean(0), "first": states[0], "last": states[-1]}[pool] for states in alone]
    assert_close(rs.extract(model, inputs, "mix", pool)["mix"], torch.stack(expected))
    with pytest.raises(ValueError, match="flattened with its padding"):
        rs.extract(model, inputs, "mix", "flatten")


@pytest.mark.parametrize("pool", ["mean", "first", "last", "flatten"])
@pytest.mark.parametrize(
    ("shape", "channels_last"), [((30, 3, 4), False), ((30, 5, 3, 4), False), ((30, 3, 4, 5), True)]
)
def test_pooling_is_the_librarys(pool, shape, channels_last):
    x = noise(*shape)
    reading = {"pool": pool, "channels_last": channels_last}
    if len(shape) == 4 and pool in ("first", "last"):
        with pytest.raises(ValueError, match="one corner"):
            rs.extract(nn.Tanh(), x, **reading)
        reading = {
            "pool": pool,
            "axes": "sample,position,position,feature" if channels_last else "sample,feature,position,position",
        }
    (pooled,) = rs.extract(nn.Tanh(), x, **reading).values()
    score = rs.compare(pooled, x.tanh(), "procrustes", **reading)
    assert score == pytest.approx(1, abs=1e-5)


def test_the_library_checks_the_pooling():
    maps = noise(4, 7, 7, 96)
    with pytest.raises(ValueError, match="channels_last.*axes="):
        rs.extract(nn.Tanh(), maps)
    assert_close(rs.extract(nn.Tanh(), maps, channels_last=True)["output"], maps.tanh().mean((1, 2)))
    assert_close(
        rs.extract(nn.Tanh(), maps, axes="sample,feature,position,position")["output"], maps.tanh().mean((2, 3))
    )
    assert_close(
        rs.extract(nn.Tanh(), maps, axes="sample,feature,token,feature")["output"], maps.tanh().mean(2).flatten(1)
    )
    with pytest.raises(ValueError, match="give sample, and then feature"):
        rs.extract(nn.Tanh(), maps, axes="sample,layer,token,feature")
    for pool in ["median", {"absent*": "last"}]:
        with pytest.raises(ValueError, match="median|absent"):
            rs.extract(nn.Tanh(), noise(4, 7, 9), pool=pool)


def test_a_loader_gives_every_stimulus_in_order():
    x = noise(10, 4)
    dataset = data.TensorDataset(x, torch.arange(10))
    assert_close(rs.extract(nn.Tanh(), dataset, batch_size=3)["output"], x.tanh())
    with pytest.warns(UserWarning, match="shuffles|drops") as issued:
        assert_close(
            rs.extract(nn.Tanh(), data.DataLoader(dataset, 4, shuffle=True, drop_last=True))["output"], x.tanh()
        )
    assert len(issued) == 2
    with pytest.warns(UserWarning, match="shuffles"):
        loader = data.DataLoader(dataset, 2, sampler=data.SubsetRandomSampler([7, 1, 4]))
        assert_close(rs.extract(nn.Tanh(), loader)["output"], x[[1, 4, 7]].tanh())


def test_what_is_left_out_is_said(tmp_path):
    model = Module(
        lambda self, x: self.used(x) + self.fixed(torch.ones(4)), used=nn.Tanh(), fixed=nn.Tanh(), idle=nn.Tanh()
    )
    with pytest.raises(ValueError, match="'block.*' matches no module; the model has used, fixed, idle"):
        rs.extract(model, noise(5, 4), ["used", "block*"])
    with pytest.warns(UserWarning, match="left out: (idle|fixed)") as issued:
        assert list(rs.extract(model, noise(5, 4))) == ["used"]
    assert len(issued) == 2
    with pytest.raises(ValueError, match="2 ids for 5 stimuli"):
        rs.extract(nn.Tanh(), noise(5, 4), ids="ab")
    (tmp_path / "cut.png").write_bytes(b"\x89PNG\r\n")
    with pytest.raises(ValueError, match="cut.png: it cannot be read"):
        rs.extract(nn.Tanh(), [tmp_path / "cut.png"], preprocess=np.asarray, out=tmp_path / "out.safetensors")
    assert [file.name for file in tmp_path.iterdir()] == ["cut.png"]


def test_a_file_has_the_order_and_the_ids(tmp_path):
    model = Module(lambda self, x: self.a(self.z(x)), a=nn.Tanh(), z=nn.Linear(4, 6))
    x = noise(40, 4)
    ids = [f"stimulus {number}" for number in range(40)]
    file = tmp_path / "zoo/net.safetensors"
    in_memory = rs.extract(model, x, ids=ids)
    stored = rs.extract(model, (row for row in x.flip(0)), ids=ids[::-1], out=file, batch_size=7)
    np.testing.assert_allclose(stored["a"][::-1], in_memory["a"], atol=1e-6)
    assert rs.score({"in_memory": in_memory, "stored": stored}, "cka")["cka"][0, 2] == pytest.approx(1)
    assert rs.score(file).depth == {("net", "a"): 1, ("net", "z"): 0}
    file.write_bytes(b"someone else's")
    with pytest.raises(FileExistsError, match="will not overwrite"):
        rs.extract(model, x, out=file)


def test_ten_times_the_stimuli_take_no_more_memory(tmp_path):
    program = """
import sys, torch, repsim_rs as rs
model = torch.nn.Linear(8, 2048)
for count in (2_000, 20_000):
    rs.extract(model, (torch.ones(8) for _ in range(count)), out=sys.argv[1])
    print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    few, many = map(int, subprocess.check_output([sys.executable, "-c", program, tmp_path / "a.safetensors"]).split())
    # The further stimuli's layers are 140 MiB.
    assert many - few < 8 << 10
