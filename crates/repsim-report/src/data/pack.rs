//! Numbers as the page holds them.

use base64::prelude::*;
use repsim_engine::results::rounded;
use serde_json::{Value, json};

/// A score in units of 1e-4. It stays clear of the halves between thousandths, so that the page's rounding to three
/// decimals gives the digits of the score itself.
pub fn units(score: f64) -> f64 {
    let near_half = ((1e3 * score).fract().abs() - 0.5).abs() < 1e-6;
    let thousandths = if near_half {
        1e3 * rounded(score).parse().unwrap_or(score)
    } else {
        1e3 * score
    }
    .round();
    if score.is_nan() {
        score
    } else {
        (1e4 * score)
            .round()
            .clamp(10.0 * thousandths - 4.0, 10.0 * thousandths + 4.0)
    }
}

/// Whole numbers in 16 bits each, or in 32 if one needs them. NaN is the least that those can hold.
pub fn whole(numbers: impl Iterator<Item = f64> + Clone) -> Value {
    let is_wide = numbers.clone().any(|number| number.abs() > i16::MAX.into());
    let mut bytes = Vec::new();
    for number in numbers.map(|number| if number.is_nan() { f64::MIN } else { number.round() }) {
        if is_wide {
            bytes.extend((number as i32).to_le_bytes())
        } else {
            bytes.extend((number as i16).to_le_bytes())
        }
    }
    json!({"isWide": is_wide, "bytes": BASE64_STANDARD.encode(bytes)})
}

pub fn scores(scores: impl Iterator<Item = f64> + Clone) -> Value {
    whole(scores.map(units))
}
