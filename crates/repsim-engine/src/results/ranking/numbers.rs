//! How scores and p-values are shown, and which p-values count as significant.

/// A test is marked as significant up to this p-value.
pub const SIGNIFICANCE_LEVEL: f64 = 0.05;

/// A score with three decimals, and no sign on a zero. NaN is a dash.
pub fn rounded(score: f64) -> String {
    match &*format!("{score:.3}") {
        "NaN" => "-".into(),
        "-0.000" => "0.000".into(),
        text => text.into(),
    }
}

/// A p-value with three significant digits. The least value that this many `permutations` can give is marked as a bound.
/// For a p-value that does not come from permutations, give 0.
pub fn as_p_value(p: f64, permutations: usize) -> String {
    // No test is exact so far out in its tail.
    if p < 1e-12 {
        return "< 1e-12".into();
    }

    let digits = if p < 1e-4 {
        format!("{p:.2e}")
    } else {
        let decimals = (2.0 - p.log10().floor()) as usize;
        format!("{p:.decimals$}")
    };
    let is_least_possible = permutations > 0 && p <= 1.0 / (1 + permutations) as f64;
    if is_least_possible {
        format!("≤ {digits}")
    } else {
        digits
    }
}

/// [`as_p_value`] for a p-value that is never marked as a bound.
pub fn as_plain_p_value(p: f64) -> String {
    as_p_value(p, 0)
}

/// Rising ranks with consecutive ones joined, such as "3, 5–9".
pub fn as_rank_ranges(ranks: &[usize]) -> String {
    let mut ranges = Vec::new();
    for consecutive in ranks.chunk_by(|a, b| a + 1 == *b) {
        ranges.push(match consecutive {
            [first, .., last] => format!("{first}–{last}"),
            single => single[0].to_string(),
        });
    }
    ranges.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_score_has_three_decimals() {
        assert_eq!(rounded(0.12351), "0.124");
        assert_eq!(rounded(-0.25), "-0.250");
        assert_eq!(rounded(-0.0001), "0.000");
        assert_eq!(rounded(f64::NAN), "-");
    }

    #[test]
    fn a_p_value_has_three_significant_digits() {
        assert_eq!(as_plain_p_value(1.0), "1.00");
        assert_eq!(as_plain_p_value(0.5), "0.500");
        assert_eq!(as_plain_p_value(0.01234), "0.0123");
        assert_eq!(as_plain_p_value(0.0002), "0.000200");
        assert_eq!(as_plain_p_value(0.00001234), "1.23e-5");
        assert_eq!(as_plain_p_value(0.0), "< 1e-12");
    }

    #[test]
    fn the_least_p_value_of_some_permutations_is_a_bound() {
        assert_eq!(as_p_value(1.0 / 200.0, 199), "≤ 0.00500");
        assert_eq!(as_p_value(4.0 / 200.0, 199), "0.0200");
    }

    #[test]
    fn consecutive_ranks_are_joined() {
        assert_eq!(as_rank_ranges(&[]), "");
        assert_eq!(as_rank_ranges(&[3, 5, 6, 7, 8, 9]), "3, 5–9");
    }
}
