//! Keys that order the cosine distances between rows of length [`UNIT`].
//!
//! A squared distance keeps the digits of close pairs, and loses those of far ones: orthogonal rows no longer tie, and
//! cosines of 1e-10 and 1e-20 do. The product keeps just the other digits. So a key is made from the squared distance
//! s where the cosine is over 1/2, and otherwise from the product g. It is a wide value that is not negative, and its
//! bits run through s, then down through g > 0, then through g < 0. Each gives up its last bit to make room.

/// The length of the rows.
pub const UNIT: f64 = 8192.0;

macro_rules! keys {
    ($key:ident, $squared:ident, $real:ty) => {
        /// The key of a pair.
        #[inline(always)]
        pub fn $key(g: $real, s: $real) -> $real {
            let (orthogonal, size) = (
                ((2.0 * UNIT * UNIT) as $real).to_bits(),
                g.abs().to_bits() >> 1,
            );
            let far = if g < 0.0 {
                orthogonal + size
            } else {
                orthogonal.wrapping_sub(size)
            };
            <$real>::from_bits(if g > (UNIT * UNIT / 2.0) as $real {
                s.to_bits() >> 1
            } else {
                far
            })
        }

        /// The squared distance that a key stands for.
        pub fn $squared(key: $real) -> f64 {
            let (orthogonal, bits) = (((2.0 * UNIT * UNIT) as $real).to_bits(), key.to_bits());
            let value = |bits| f64::from(<$real>::from_bits(bits << 1));
            match () {
                () if bits >= orthogonal => 2.0 * (UNIT * UNIT + value(bits - orthogonal)),
                () if bits > orthogonal / 2 => 2.0 * (UNIT * UNIT - value(orthogonal - bits)),
                () => value(bits),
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
