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

# The next three are as in repsim-engine's best_layer.rs. DRAWS simulated errors estimate a p-value, if FEWEST_DRAWS of
# them reach the observed lead. BERGER_BOOS_BETA is the probability of wrongly ruling out a model's truly best layer.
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
    model_drifts = 1.5 * random.normal(size=(models, 1, *shape))
    layer_drifts = 0.3 * random.normal(size=(models, layers, *shape)).cumsum(1)
    drifts = model_drifts + layer_drifts
    zoo = {
        f"m{model}": {f"l{layer}": signal + drift for layer, drift in enumerate(of_model)}
        for model, of_model in enumerate(drifts)
    }
    brain = {f"s{subject}": signal + 1.5 * random.normal(size=shape) for subject in range(subjects)}
    return rs.score(zoo, "cka-debiased", against={"IT": brain}, subjects=True)


def contending_layers(means: Values, deviations: Values, ruled_out_t: float) -> NDArray[np.intp]:
    """The layers of one model that may truly be its best: those that are not far below its best mean."""
    best = means.argmax()
    standard_errors = np.linalg.norm(deviations[best] - deviations, axis=1)
    return np.flatnonzero(means[best] - means <= ruled_out_t * standard_errors)


def comparisons_in_numpy(scores: Values) -> Values:
    """Each pair's p, in the order of the ranking. `scores` are models × layers × subjects."""
    _, layers, subjects = scores.shape
    scores = scores[np.argsort(-scores.mean(2).max(1))]
    means = scores.mean(2)
    # These are scaled so that their norm over the subjects is the standard error of the mean.
    deviations = (scores - means[..., None]) / np.sqrt(subjects * (subjects - 1))

    # Simulated errors of the means, with the layers' correlations.
    directions = np.random.default_rng(0).standard_normal((subjects, DRAWS), np.float32)
    draws = deviations.astype(np.float32) @ (directions / np.linalg.norm(directions, axis=0))

    # A pair of models has a paired t for each pair of their layers. Each layer of the first model takes its least t
    # against the second's layers, and the pair's lead is the largest of those.
    pairs = list(combinations(range(len(scores)), 2))
    standard_errors = [np.linalg.norm(deviations[a, :, None] - deviations[b], axis=2) for a, b in pairs]
    leads = np.array(
        [
            ((means[a, :, None] - means[b]) / error).min(1).max()
            for (a, b), error in zip(pairs, standard_errors, strict=True)
        ]
    )

    ruled_out_t = stats.t.isf(BERGER_BOOS_BETA / layers, subjects - 1)
    contenders = [contending_layers(means[model], deviations[model], ruled_out_t) for model in range(len(scores))]

    # Bonferroni's bound stands where the p is too small for the draws to resolve.
    unadjusted = stats.t.sf(leads, subjects - 1)
    p_values: Values = layers * unadjusted
    for pair in np.flatnonzero(p_values * DRAWS >= FEWEST_DRAWS):
        a, b = pairs[pair]
        # The draws come from unit directions, so the lead is turned from a t into a cosine with such a direction.
        cosine = leads[pair] / np.sqrt(leads[pair] ** 2 + subjects - 1)
        thresholds = (cosine * standard_errors[pair]).astype(np.float32)
        reached = max((draws[a] > draws[b, rival] + thresholds[:, rival, None]).any(0).sum() for rival in contenders[b])
        # Too few draws give no estimate, so twice their limit serves as an upper bound.
        share = (reached if reached >= FEWEST_DRAWS else 2 * FEWEST_DRAWS) / DRAWS
        p_values[pair] = np.clip(share, unadjusted[pair], p_values[pair])
    # The test is two-sided.
    return np.minimum(2 * p_values, 1)


def main() -> None:
    print("| Models × layers × subjects | repsim | NumPy | Times faster | Largest difference in p |")
    print("|---|---|---|---|---|")
    for size in SIZES:
        results = study(*size)
        peer = partial(comparisons_in_numpy, results["cka-debiased"].reshape(size))
        repsim_time = statistics.median(timed(results.rank) for _ in range(REPEATS))
        numpy_time = statistics.median(timed(peer) for _ in range(REPEATS))
        difference = np.abs(results.rank().to_frame("comparisons").p - peer()).max()
        name = " × ".join(map(str, size))
        speedup = numpy_time / repsim_time
        print(f"| {name} | {repsim_time:.3g} s | {numpy_time:.3g} s | {speedup:.1f} | {difference:.3f} |")


if __name__ == "__main__":
    main()
