"""The benchmark's data."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from works import Work

Values = NDArray[np.float32]


def make_data(work: Work, root: Path) -> None:
    make_layers(work, root)
    if work.targets and not work.target_file(root).exists():
        # Targets are mixtures of the first layer's features, with noise of one to four times the signal's strength.
        random = np.random.default_rng(0)
        layer = np.load(work.files(root)[0])
        signal = layer @ random.standard_normal((work.features, work.targets), dtype=np.float32)
        noise = random.standard_normal(signal.shape) * signal.std() * np.linspace(1, 4, work.targets)
        np.save(work.target_file(root), (signal + noise).astype(np.float32))


def make_layers(work: Work, root: Path) -> None:
    """Layers mix a shared signal with their own noise. Component k has variance 1/k."""
    shape = (work.samples * (work.count if work.is_matrix else 1), work.features)
    missing = [(seed, file) for seed, file in enumerate(work.files(root), 1) if not file.exists()]
    if not missing:
        return
    work.folder(root).mkdir(parents=True, exist_ok=True)

    random = np.random.default_rng(0)
    shared = random.standard_normal(shape, dtype=np.float32)
    rotation = np.linalg.qr(random.standard_normal((work.features, work.features)))[0]
    mixing = (np.arange(1, work.features + 1)[:, None] ** -0.5 * rotation).astype(np.float32)

    def write(seed: int, file: Path) -> None:
        noise = np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)
        layer = (shared + np.float32(0.3 + 0.1 * (seed % 7)) * noise) @ mixing + np.float32(0.05)
        with file.with_suffix(".tmp").open("wb") as staged:
            np.save(staged, layer.reshape(work.count, work.samples, -1) if work.is_matrix else layer)
        file.with_suffix(".tmp").rename(file)

    with ThreadPoolExecutor() as pool:
        writes = [pool.submit(write, seed, file) for seed, file in missing]
        for future in writes:
            future.result()
