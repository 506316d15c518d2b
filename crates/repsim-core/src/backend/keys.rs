//! Keys that order the cosine distances between rows of length [`UNIT`].
//!
//! The squared distance s of two rows is precise for close pairs, but not for far ones: rounding makes orthogonal pairs
//! differ, and makes cosines of 1e-10 and 1e-20 tie. Their dot product g is precise for far pairs, but not for close
//! ones. So a key is made from s where the cosine is over 1/2, and otherwise from g.
//!
//! A key is a float that is not negative, so it sorts as its bits do. Those grow with the distance, in three ranges:
//!
//! | Cosine | The key's bits |
//! |---|---|
//! | Over 1/2 | bits(s)/2 |
//! | From 1/2 down to 0 | `orthogonal` − bits(g)/2 |
//! | Below 0 | `orthogonal` + bits(−g)/2 |
//!
//! Halving costs s and g their last bit, and lets all three ranges fit.

/// The Euclidean norm that every row has been scaled to. So g is UNIT² times the cosine, and s = 2·(UNIT² − g).
pub const UNIT: f64 = 8192.0;

/// For the float type `$real`, defines `$key`, which makes a key, and `$squared`, which decodes one.
macro_rules! keys {
    ($key:ident, $squared:ident, $real:ty) => {
        /// The key of a pair with the product `g` and the squared distance `s`.
        #[inline(always)]
        pub fn $key(g: $real, s: $real) -> $real {
            // The bits of the key for g = 0, where s = 2·UNIT².
            let orthogonal = ((2.0 * UNIT * UNIT) as $real).to_bits();
            let product_bits = g.abs().to_bits() >> 1;
            let far_key = if g < 0.0 {
                orthogonal + product_bits
            } else {
                orthogonal.wrapping_sub(product_bits)
            };
            let close_key = s.to_bits() >> 1;
            let is_close = g > (UNIT * UNIT / 2.0) as $real;
            <$real>::from_bits(if is_close { close_key } else { far_key })
        }

        /// The squared distance that a key stands for.
        pub fn $squared(key: $real) -> f64 {
            // The bits of the key for g = 0, where s = 2·UNIT².
            let orthogonal = ((2.0 * UNIT * UNIT) as $real).to_bits();
            let bits = key.to_bits();
            let from_halved_bits = |bits| f64::from(<$real>::from_bits(bits << 1));
            // s < 2·UNIT² in a close pair, so its halved bits are at most half of `orthogonal`.
            let is_far = bits > orthogonal / 2;
            if bits >= orthogonal {
                let minus_g = from_halved_bits(bits - orthogonal);
                2.0 * (UNIT * UNIT + minus_g)
            } else if is_far {
                let g = from_halved_bits(orthogonal - bits);
                2.0 * (UNIT * UNIT - g)
            } else {
                from_halved_bits(bits)
            }
        }
    };
}
keys!(key_f32, squared_f32, f32);
keys!(key_f64, squared_f64, f64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_rise_with_the_distance_and_give_it_back() {
        let cosines = [
            1.0, 0.999_999, 0.51, 0.5, 0.49, 1e-10, 1e-20, 0.0, -1e-20, -0.3, -1.0,
        ];
        let pairs = cosines.map(|cosine: f64| (cosine * UNIT * UNIT, 2.0 * (1.0 - cosine) * UNIT * UNIT));
        let narrow = pairs.map(|(g, s)| key_f32(g as f32, s as f32));
        let wide = pairs.map(|(g, s)| key_f64(g, s));
        assert!(narrow.is_sorted_by(|a, b| a < b) && wide.is_sorted_by(|a, b| a < b));
        assert!(narrow[0] == 0.0 && narrow[10].is_finite() && key_f32(-0.0, 1.0) == narrow[7]);
        for ((_, s), (narrow, wide)) in pairs.into_iter().zip(narrow.into_iter().zip(wide)) {
            assert!(
                (squared_f32(narrow) - s).abs() <= 1e-6 * s && (squared_f64(wide) - s).abs() <= 1e-14 * s
            );
        }
    }
}
