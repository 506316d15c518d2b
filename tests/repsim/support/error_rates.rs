//! Estimates how often a statistical test makes a finding, from seeded trials.

/// The distance between the seeds of two trials. A trial may draw from the seeds that follow its first.
const SEEDS_PER_TRIAL: u64 = 1000;

/// For each of `N` findings, the share of trials that make it. `run_trial` takes a seed, and says which findings it made.
pub fn shares_of_trials<const N: usize>(trials: u64, run_trial: impl Fn(u64) -> [bool; N]) -> [f64; N] {
    let mut counts = [0u64; N];
    for trial in 1..=trials {
        let findings = run_trial(SEEDS_PER_TRIAL * trial);
        for (count, is_found) in counts.iter_mut().zip(findings) {
            if is_found {
                *count += 1;
            }
        }
    }
    counts.map(|count| count as f64 / trials as f64)
}

/// The share of trials that make a single finding.
pub fn share_of_trials(trials: u64, run_trial: impl Fn(u64) -> bool) -> f64 {
    let [share] = shares_of_trials(trials, |seed| [run_trial(seed)]);
    share
}
