//! Packs numbers for the page: as little-endian integers, in base 64. `figures/data.js` unpacks them.

use base64::prelude::*;
use repsim_engine::results::rounded;
use serde_json::{Value, json};

/// A score in units of 1e-4. The page rounds it again, to three decimals, and must get the same digits as the terminal.
/// For example, 0.12349 becomes 1234 and not 1235, which the page would show as 0.124.
pub fn ten_thousandths(score: f64) -> f64 {
    if score.is_nan() {
        return score;
    }

    // Near a tie such as 0.1235, the error of 1e3 × score could flip the rounding, so the printed digits decide.
    let is_near_half = ((1e3 * score).fract().abs() - 0.5).abs() < 1e-6;
    let score_without_tie = if is_near_half {
        rounded(score).parse().unwrap_or(score)
    } else {
        score
    };
    let thousandths = (1e3 * score_without_tie).round();

    // Within 4 units of 10 × thousandths, the page rounds to `thousandths`.
    let units = (1e4 * score).round();
    units.clamp(10.0 * thousandths - 4.0, 10.0 * thousandths + 4.0)
}

/// Rounds numbers to `i16`, or to `i32` if any needs that. NaN becomes the type's least value.
pub fn integers(numbers: impl Iterator<Item = f64> + Clone) -> Value {
    let is_wide = numbers.clone().any(|number| number.abs() > i16::MAX.into());

    let mut bytes = Vec::new();
    for number in numbers {
        // The casts saturate, so `f64::MIN` becomes the integer type's least value.
        let integer = if number.is_nan() { f64::MIN } else { number.round() };
        if is_wide {
            bytes.extend((integer as i32).to_le_bytes());
        } else {
            bytes.extend((integer as i16).to_le_bytes());
        }
    }
    json!({"isWide": is_wide, "bytes": BASE64_STANDARD.encode(bytes)})
}

/// Packs scores, to four decimals.
pub fn scores(scores: impl Iterator<Item = f64> + Clone) -> Value {
    integers(scores.map(ten_thousandths))
}
