"""CKA of distilgpt2 and DistilBERT at each depth, on raw and standardised columns."""

import matplotlib.pyplot as plt
import numpy as np
import repsim_rs as rs

gpt = "examples/zoo/distilgpt2.safetensors"
bert = "examples/zoo/distilbert-base-uncased.safetensors"
figure, axes = plt.subplots(figsize=(6.5, 3.5), layout="constrained")

for label, standardize in [("raw columns", False), ("standardised columns", True)]:
    results = rs.score(
        gpt,
        "cka-debiased",
        against=bert,
        standardize=standardize,
        bootstrap=200,
        seed=0,
    )
    interval = results.details["cka-debiased"]
    # The diagonal pairs each layer with the other model's of the same depth.
    scores = np.diag(results["cka-debiased"])
    depths = np.arange(len(scores))
    axes.plot(depths, scores, marker="o", label=label)
    axes.fill_between(
        depths, np.diag(interval["ci_low"]), np.diag(interval["ci_high"]), alpha=0.2
    )

axes.set(xlabel="layer", ylabel="debiased CKA, with 95% interval", ylim=(0, 1))
axes.legend()
figure.savefig("standardized_columns.png")
