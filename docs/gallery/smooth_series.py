"""Ridge between two unrelated time series, declared as such and as independent."""

import matplotlib.pyplot as plt
import numpy as np
import repsim_rs as rs
from numpy.lib.stride_tricks import sliding_window_view

windows = [1, 2, 4, 6, 8]
noise = np.random.default_rng(0).normal(size=(607, 90))
as_independent = []
as_time_series = []

for window in windows:
    smooth = sliding_window_view(noise, window, axis=0).mean(axis=-1)
    features = smooth[:, :40]
    voxels = smooth[:, 40:]
    as_independent.append(rs.compare(features, voxels, "ridge", independent=True))
    as_time_series.append(rs.compare(features, voxels, "ridge", time_series=True))

figure, axes = plt.subplots(figsize=(6.5, 3.5), layout="constrained")
axes.plot(windows, np.array(as_independent), marker="o", label="independent=True")
axes.plot(windows, np.array(as_time_series), marker="o", label="time_series=True")
axes.set(xlabel="rows in the moving average", ylabel="ridge score of unrelated series")
axes.legend()
figure.savefig("smooth_series.png")
