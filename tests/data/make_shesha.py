"""Write shesha.json. It needs `pip install shesha-geometry==0.2.27`."""

import json
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from shesha import sim

Layer = NDArray[np.float64]


class Case(NamedTuple):
    name: str
    x: Layer
    y: Layer
    #: A measure that is left out.
    unstable_measure: str = ""


def scores(x: Layer, y: Layer) -> dict[str, float | None]:
    by_name = {"cka": sim.cka_linear(x, y), "cka-debiased": sim.cka_debiased(x, y)}
    for flags in ["", " --no-center", " --no-scale", " --no-center --no-scale"]:
        center = "center" not in flags
        scale = "scale" not in flags
        by_name["procrustes" + flags] = sim.procrustes_similarity(x, y, center=center, scale=scale)
    for metric in ["cosine", "correlation", "euclidean"]:
        for method in ["spearman", "pearson"]:
            by_name[f"rsa-{metric}-{method}"] = sim.rdm_similarity(x, y, metric=metric, method=method)
    return {name: None if np.isnan(score) else score for name, score in by_name.items()}


def main() -> None:
    if version("shesha-geometry") != "0.2.27":
        raise SystemExit(__doc__)
    warnings.simplefilter("ignore")
    random = np.random.default_rng(0)
    x, y, wide = (random.normal(size=shape).round(4) for shape in [(14, 4), (14, 4), (14, 20)])
    constant_column = x.copy()
    constant_column[:, 1] = 2.0
    zero_row = x.copy()
    zero_row[3] = 0.0

    # Below full rank the rotation is not unique, so neither is shesha's Procrustes score.
    cases = [
        Case("independent", x, y),
        Case("related", x, 0.5 * (x + y) + 1.0),
        Case("rotated", x, x @ np.linalg.qr(random.normal(size=(4, 4)))[0]),
        Case("tiny values", 1e-7 * x, 1e-7 * x),
        Case("unequal widths", x, wide),
        Case("three samples", x[:3], y[:3], unstable_measure="procrustes"),
        Case("constant column", constant_column, y, unstable_measure="procrustes"),
        Case("constant layer", np.ones((14, 4)), y, unstable_measure="procrustes"),
        Case("row of zeros", zero_row, y),
    ]
    lines = []
    for case in cases:
        kept = {key: score for key, score in scores(case.x, case.y).items() if key.split()[0] != case.unstable_measure}
        lines.append(json.dumps({"name": case.name, "x": case.x.tolist(), "y": case.y.tolist(), "scores": kept}))
    Path(__file__).with_name("shesha.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
