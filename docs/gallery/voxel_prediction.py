"""Predict simulated voxels from each layer, to see which layer predicts which."""

import matplotlib.pyplot as plt
import numpy as np
import repsim_rs as rs
from safetensors.numpy import load_file

layers = dict(sorted(load_file("examples/zoo/all-MiniLM-L6-v2.safetensors").items()))
rng = np.random.default_rng(0)

# Each block of 40 voxels reads out one layer, with random weights and some noise.
blocks = []
for name in ["layer.0", "layer.3", "layer.6"]:
    signal = layers[name] @ rng.normal(size=(layers[name].shape[1], 40))
    blocks.append(signal / signal.std(axis=0) + 0.3 * rng.normal(size=signal.shape))
voxels = np.hstack(blocks)

results = rs.score(
    {"MiniLM": layers}, "ridge", against={"voxels": voxels}, per_target=True
)
score_by_layer_and_voxel = results.details["ridge"]["targets"]

figure, axes = plt.subplots(figsize=(6.5, 3), layout="constrained")
image = axes.imshow(
    score_by_layer_and_voxel, aspect="auto", origin="lower", interpolation="nearest"
)
axes.set(xlabel="voxel", ylabel="layer")
figure.colorbar(image, label="held-out correlation")
figure.savefig("voxel_prediction.png")
