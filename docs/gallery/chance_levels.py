"""What five measures give for two layers of independent noise, as they grow wider."""

import matplotlib.pyplot as plt
import numpy as np
import repsim_rs as rs

samples = 100
widths = [4, 16, 64, 256, 1024]
rng = np.random.default_rng(0)
pairs = [rng.normal(size=(2, samples, width)) for width in widths]

figure, axes = plt.subplots(figsize=(6.5, 3.5), layout="constrained")
for measure in ["procrustes", "cka", "mutual-knn", "cka-debiased", "rsa"]:
    scores = np.array([rs.compare(x, y, measure) for x, y in pairs])
    axes.plot(widths, scores, marker="o", label=measure)

axes.set(xlabel=f"features, for {samples} samples", ylabel="score of unrelated layers")
axes.set_xscale("log")
axes.legend()
figure.savefig("chance_levels.png")
