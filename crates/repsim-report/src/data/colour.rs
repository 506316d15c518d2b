//! The colours of the heat maps and of the curves.

/// The number of colours for scores, from the farthest to the closest.
const STEPS: usize = 255;
const NO_SCORE_GREY: [u8; 3] = [200; 3];

/// Viridis, which is perceptually uniform and has no grey, and then a grey for an undefined score.
pub fn palette() -> Vec<[u8; 3]> {
    let viridis = (0..STEPS).map(|step| colorous::VIRIDIS.eval_rational(step, STEPS).as_array());
    viridis.chain([NO_SCORE_GREY]).collect()
}

/// The curves' colours: the palette of Okabe and Ito, which readers with any colour vision can tell apart.
pub const CURVE_COLOURS: [&str; 7] = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000",
];
