"""Time `rank` beside the same tests in NumPy, on seeded scores of models against subjects.

Usage: ranking.py, with `repsim_rs` on the path.
"""

import statistics
from functools import partial
from itertools import combinations

import numpy as np
import repsim_rs as rs
from numpy.typing import NDArray
from peer import timed
from scipy import stats

Values = NDArray[np.float64]

DRAWS = 8192
FEWEST_DRAWS = 20
BERGER_BOOS_BETA = 1e-5
STIMULI = 40
REPEATS = 5
#: Models, layers of each, and subjects.
SIZES = [(3, 7, 10), (20, 12, 15), (100, 12, 15), (30, 50, 30)]


def study(models: int, layers: int, subjects: int) -> rs.Results:
    """The models are about equally close, so that most comparisons need their draws."""
    random = np.random.default_rng(0)
    shape = (STIMULI, 8)
    signal = random.normal(size=shape)
    drifts = 1.5 * random.normal(size=(models, 1, *shape)) + 0.3 * random.normal(size=(models, layers, *shape)).cumsum(
        1
    )
    zoo = {
        f"m{model}": {f"l{layer}": signal + drift for layer, drift in enumerate(of_model)}
        for model, of_model in enumerate(drifts)
    }
    brain = {f"s{subject}": signal + 1.5 * random.normal(size=shape) for subject in range(subjects)}
    return rs.score(zoo, "cka-debiased", against={"IT": brain}, subjects=True)


def comparisons_in_numpy(scores: Values) -> Values:
    """Each pair's p, in the order of the ranking. `scores` are models × layers × subjects."""
    _, layers, subjects = scores.shape
    scores = scores[np.argsort(-scores.mean(2).max(1))]
    means = scores.mean(2)
    deviations = (scores - means[..., None]) / np.sqrt(subjects * (subjects - 1))
    directions = np.random.default_rng(0).standard_normal((subjects, DRAWS), np.float32)
    draws = deviations.astype(np.float32) @ (directions / np.linalg.norm(directions, axis=0))
    pairs = list(combinations(range(len(scores)), 2))
    errors = [np.linalg.norm(deviations[a, :, None] - deviations[b], axis=2) for a, b in pairs]
    leads = np.array(
        [((means[a, :, None] - means[b]) / error).min(1).max() for (a, b), error in zip(pairs, errors, strict=True)]
    )
    # Layers that are far below their model's best cannot be its truly best one.
    ruled_out_at = stats.t.isf(BERGER_BOOS_BETA / layers, subjects - 1)
    contenders = [
        np.flatnonzero(
            means[model, best] - means[model]
            <= ruled_out_at * np.linalg.norm(deviations[model, best] - deviations[model], axis=1)
        )
        for model, best in enumerate(means.argmax(1))
    ]
    unadjusted = stats.t.sf(leads, subjects - 1)
    p_values: Values = layers * unadjusted
    for place in np.flatnonzero(p_values * DRAWS >= FEWEST_DRAWS):
        a, b = pairs[place]
        cosine = leads[place] / np.sqrt(leads[place] ** 2 + subjects - 1)
        thresholds = (cosine * errors[place]).astype(np.float32)
        reached = max((draws[a] > draws[b, rival] + thresholds[:, rival, None]).any(0).sum() for rival in contenders[b])
        share = (reached if reached >= FEWEST_DRAWS else 2 * FEWEST_DRAWS) / DRAWS
        p_values[place] = np.clip(share, unadjusted[place], p_values[place])
    return np.minimum(2 * p_values, 1)


def main() -> None:
    print("| Models × layers × subjects | repsim | NumPy | Times faster | Largest difference in p |")
    print("|---|---|---|---|---|")
    for size in SIZES:
        results = study(*size)
        peer = partial(comparisons_in_numpy, results["cka-debiased"].reshape(size))
        ours = statistics.median(timed(results.rank) for _ in range(REPEATS))
        theirs = statistics.median(timed(peer) for _ in range(REPEATS))
        difference = np.abs(results.rank().to_frame("comparisons").p - peer()).max()
        name = " × ".join(map(str, size))
        print(f"| {name} | {ours:.3g} s | {theirs:.3g} s | {theirs / ours:.1f} | {difference:.3f} |")


if __name__ == "__main__":
    main()
