//! The Householder reflection that zeroes all of a vector but its first entry.

/// The reflection I − uuᵀ that takes a vector x to −`length`·e₁, where u = `scale`·(x + `length`·e₁).
///
/// x₁ is the first entry of x, and e₁ = (1, 0, …, 0).
/// u·u = 2, unless x is too short to reflect. Then u = 0, and the reflection is the identity.
pub struct Householder {
    /// ‖x‖ with the sign of x₁, so that x₁ + `length` does not cancel.
    pub length: f64,
    pub scale: f64,
}

impl Householder {
    #[inline(always)]
    pub fn new(first_entry: f64, squared_norm: f64) -> Self {
        let length = squared_norm.sqrt().copysign(first_entry);
        let scale = if squared_norm > f64::MIN_POSITIVE {
            (squared_norm + length * first_entry).sqrt().recip()
        } else {
            0.0
        };
        Self { length, scale }
    }
}
