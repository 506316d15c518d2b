"""Rank three models against simulated subjects: noisy copies of one layer's RDM."""

import matplotlib.pyplot as plt
import numpy as np
import repsim_rs as rs
from safetensors.numpy import load_file

names = ["all-MiniLM-L6-v2", "distilbert-base-uncased", "distilgpt2"]
zoo = {
    name: dict(sorted(load_file(f"examples/zoo/{name}.safetensors").items()))
    for name in names
}

true_layer = zoo["distilbert-base-uncased"]["layer.4"]
true_rdm = 1 - np.corrcoef(true_layer)[np.triu_indices(len(true_layer), 1)]
rng = np.random.default_rng(0)
noise_levels = rng.uniform(4, 8, size=(12, 1)) * true_rdm.std()
subject_rdms = true_rdm + noise_levels * rng.random((12, len(true_rdm)))

results = rs.score(
    zoo,
    "rsa-correlation-spearman",
    against={"region": subject_rdms},
    rdm="against",
    subjects=True,
)

figure, (top, bottom) = plt.subplots(
    2, figsize=(8, 8), height_ratios=[1, 2], layout="constrained"
)
results.plot(kind="ranking", ax=top)
results.plot(kind="depth", ax=bottom)
figure.savefig("model_ranking.png")
