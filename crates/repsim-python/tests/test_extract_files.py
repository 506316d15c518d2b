"""What an extracted file records, and that none is lost."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import repsim_rs as rs
from helpers import need
from repsim_rs._extraction import command

torch = need("torch")
transformers = need("transformers")
safetensors = need("safetensors")
ROWS = torch.randn(12, 5, 4, generator=torch.Generator().manual_seed(0))


def network(seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Tanh(), torch.nn.Flatten())


def metadata(path):
    with safetensors.safe_open(path, "np") as file:
        return file.metadata()


def test_the_record_is_the_same_from_a_file_and_from_memory(tmp_path):
    file = tmp_path / "net.safetensors"
    layers = rs.extract(network(0).double(), ROWS, pool={"1": "last"}, out=file)
    assert layers.extraction.revision.startswith("weights-")
    shared = {"model": "Sequential", "revision": layers.extraction.revision, "dtype": "float64"}
    for name, zoo in {"file": file, "memory": {"net": layers}}.items():
        results = rs.score(zoo, "cka", out=tmp_path / name)
        arrays = json.loads((tmp_path / name / "run.json").read_text())["manifest"]["arrays"]
        assert [array["extraction"] for array in arrays] == [
            shared | {"pooling": rule} for rule in ("mean", "last", "none")
        ]
        results.report(tmp_path / "report.html")
        assert f"We ran Sequential (revision {shared['revision']}) in float64" in (tmp_path / "report.html").read_text()


def test_only_the_same_model_replaces_a_file(tmp_path):
    file = tmp_path / "net.safetensors"
    first = rs.extract(network(0), ROWS, out=file)
    rs.extract(torch.nn.DataParallel(network(0)), ROWS, out=file)
    np.testing.assert_array_equal(rs.extract(network(0), ROWS, out=file)["0"], first["0"])
    kept = file.read_bytes()
    lesioned = network(0)
    lesioned[0].weight.data[3, 1] = 0
    for other in (network(1), lesioned):
        with pytest.raises(FileExistsError, match="holds Sequential .* would be overwritten .* overwrite=True"):
            rs.extract(other, ROWS, out=file)
    assert file.read_bytes() == kept
    assert rs.extract(lesioned, ROWS, out=file, overwrite=True).extraction.revision == metadata(file)["revision"]


def test_a_model_that_gives_the_same_rows_replaces_a_file(tmp_path):
    for seed in (1, 2):
        model = torch.nn.Sequential(network(0), torch.nn.Linear(30, 2))
        model[1].bias.data += seed
        layers = rs.extract(model, ROWS, "0", out=tmp_path / "net.safetensors")
    assert metadata(tmp_path / "net.safetensors")["revision"] == layers.extraction.revision


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_meanwhile_is_kept(has_links, tmp_path, monkeypatch):
    file = tmp_path / "net.safetensors"
    rival = []

    def stimuli():
        yield from ROWS
        rival.append(rs.extract(network(1), ROWS, out=file))

    def refuse(*_):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(FileExistsError, match="would be overwritten"):
        rs.extract(network(0), stimuli(), out=file, batch_size=4)
    assert metadata(file)["revision"] == rival[0].extraction.revision
    assert list(tmp_path.iterdir()) == [file]


def test_the_draft_of_a_killed_extraction_is_removed(tmp_path):
    program = """
import os, sys, torch, repsim_rs as rs
os.fsync = lambda _: (print(flush=True), sys.stdin.read())
rs.extract(torch.nn.Tanh(), torch.ones(3, 4), out=sys.argv[1])
"""
    arguments = [sys.executable, "-c", program, tmp_path / "killed.safetensors"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        rs.extract(network(0), ROWS, out=tmp_path / "net.safetensors")
        assert len(list(tmp_path.glob(".killed*"))) == 1
        writer.send_signal(signal.SIGKILL)
    rs.extract(network(0), ROWS, out=tmp_path / "net.safetensors")
    assert [file.name for file in tmp_path.iterdir()] == ["net.safetensors"]


def test_the_draft_of_another_machine_stays_until_it_is_old(tmp_path):
    draft = tmp_path / ".other.safetensors.00000000-12345678.tmp"
    draft.write_bytes(b"rows")
    rs.extract(network(0), ROWS, out=tmp_path / "net.safetensors")
    assert draft.exists()
    os.utime(draft, (0, 0))
    rs.extract(network(0), ROWS, out=tmp_path / "net.safetensors")
    assert not draft.exists()


def test_checkpoints_of_one_name_get_a_file_each(tmp_path, capsys):
    folders = [str(tmp_path / seed / "checkpoint-500") for seed in ("seed0", "seed1")]
    config = transformers.BertConfig(vocab_size=7, hidden_size=4, num_hidden_layers=1, num_attention_heads=1)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"]
    for folder in folders:
        # It lacks the pooler, which each loading therefore makes anew.
        transformers.BertForMaskedLM(config).save_pretrained(folder)
        transformers.BertTokenizer(vocab={word: token for token, word in enumerate(words)}).save_pretrained(folder)
    (tmp_path / "texts.txt").write_text("a\nb a\n")
    flags = ["--text", str(tmp_path / "texts.txt"), "--out", str(tmp_path / "zoo")]
    command.main([*folders, *flags])
    files = sorted((tmp_path / "zoo").iterdir())
    assert [file.stem for file in files] == ["seed0-checkpoint-500", "seed1-checkpoint-500"]
    assert metadata(files[0])["model"] == "checkpoint-500"
    assert metadata(files[0])["revision"] != metadata(files[1])["revision"]
    torch.manual_seed(5)
    rs.extract(folders[0], ["a", "b"], out=files[0])
    with pytest.raises(SystemExit, match="2"):
        command.main([folders[0], folders[0], *flags])
    assert "given twice" in capsys.readouterr().err
