//! The Householder reflection that zeroes all of a vector but its first entry.

/// The reflection I − uuᵀ that takes a vector x to −`signed_norm`·e₁, where u = `scale`·(x + `signed_norm`·e₁).
///
/// x₁ is the first entry of x, and e₁ = (1, 0, …, 0).
/// u·u = 2, unless ‖x‖² is 0 or has underflowed. Then u = 0, and the reflection is the identity.
pub struct Householder {
    /// ‖x‖ with the sign of x₁, so that x₁ + `signed_norm` does not cancel.
    pub signed_norm: f64,
    pub scale: f64,
}

impl Householder {
    #[inline(always)]
    pub fn new(first_entry: f64, squared_norm: f64) -> Self {
        let signed_norm = squared_norm.sqrt().copysign(first_entry);
        let scale = if squared_norm > f64::MIN_POSITIVE {
            // ‖x + signed_norm·e₁‖² is twice this sum, which makes u·u = 2.
            (squared_norm + signed_norm * first_entry).sqrt().recip()
        } else {
            0.0
        };
        Self { signed_norm, scale }
    }
}
