"""Debiased CKA between all layers of three language models."""

import matplotlib.pyplot as plt
import repsim_rs as rs

results = rs.score("examples/zoo", "cka-debiased")
results.plot()
plt.savefig("layer_map.png")
