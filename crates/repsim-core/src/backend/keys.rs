//! Keys that order the cosine distances between rows of length [`UNIT`].
//!
//! A squared distance keeps the digits of close pairs, and loses those of far ones: orthogonal rows no longer tie, and
//! cosines of 1e-10 and 1e-20 do. The dot product does the opposite. So a key is made from the squared distance
//! s where the cosine is over 1/2, and otherwise from the product g. A key is a wide value that is not negative. As the
//! distance grows, so do the key's bits, through three ranges: growing s, then shrinking g > 0, then growing |g| for
//! g < 0. s and g each lose their last bit, so that all three ranges fit.

/// The length of the rows.
pub const UNIT: f64 = 8192.0;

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
            let value = |bits| f64::from(<$real>::from_bits(bits << 1));
            if bits >= orthogonal {
                2.0 * (UNIT * UNIT + value(bits - orthogonal))
            } else if bits > orthogonal / 2 {
                2.0 * (UNIT * UNIT - value(orthogonal - bits))
            } else {
                value(bits)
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
