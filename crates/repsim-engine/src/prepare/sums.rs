//! Sums along rows of f64 values, in a form that vectorises.

/// A sum is split into this many partial sums. Its bits do not depend on the instructions.
pub const LANES: usize = 8;

/// Σ `term`(uᵢ, vᵢ).
#[inline(always)]
pub fn sum_of(u: &[f64], v: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let (u_chunks, u_rest) = u.as_chunks::<LANES>();
    let (v_chunks, v_rest) = v.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (x, y) in u_chunks.iter().zip(v_chunks) {
        for lane in 0..LANES {
            sums[lane] += term(x[lane], y[lane]);
        }
    }
    let last_terms = u_rest.iter().zip(v_rest).map(|(&x, &y)| term(x, y));
    let [a, b, c, d, e, f, g, h] = sums;
    last_terms.fold(((a + e) + (c + g)) + ((b + f) + (d + h)), |sum, term| sum + term)
}

#[inline(always)]
pub fn dot(u: &[f64], v: &[f64]) -> f64 {
    sum_of(u, v, |x, y| x * y)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_takes_the_terms_beyond_the_last_chunk() {
        let values: Vec<f64> = (1..=11).map(f64::from).collect();
        assert_eq!(dot(&values, &values), 506.0);
    }

    #[test]
    fn a_sum_has_every_term_whatever_its_length() {
        for len in 0..20 {
            let values = Vec::from_iter((1..=len).map(f64::from));
            assert_eq!(
                dot(&values, &values),
                f64::from(len * (len + 1) * (2 * len + 1) / 6)
            );
        }
    }
}
