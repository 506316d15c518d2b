//! Reads an RDM once, to find how it is stored and whether it is sound. A part is one RDM, and a stack is an array
//! of several. A triangle is blank if it is all 0 or all NaN.

use repsim_core::{Dtype, Error, Layer, Result, probe_weight};

use super::layer_part::{Form, LayerPart, RdmForm, RdmLayout};
use super::pair_order;
use super::reading::ReadContext;
use crate::manifest::Axis;

/// The order of pairs is checked only in this many of a stack's first RDMs. If several axes stack them, an RDM is
/// checked if its indices on those axes add up to less than this.
const MOST_CHECKED_RDMS: usize = 4;
/// A diagonal holds the largest values if it falls short of them by no more than this share of the peak, which is
/// the largest absolute value off the diagonal.
const DIAGONAL_TOLERANCE: f64 = 1e-6;
/// The share of the peak by which a diagonal may vary. It is wide, since the Euclidean distance between equal vectors x
/// and y, if computed as √(‖x‖² + ‖y‖² − 2x·y), is 0 only to within the square root of the rounding error.
const MOST_DIAGONAL_SPREAD: f64 = 2e-2;

/// The range of some entries of a matrix, and how many of them are NaN.
#[derive(Clone, Copy)]
struct ValueRange {
    min: f64,
    max: f64,
    missing: usize,
}

impl ValueRange {
    const EMPTY: Self = Self {
        min: f64::INFINITY,
        max: f64::NEG_INFINITY,
        missing: 0,
    };

    fn add(&mut self, value: f64) {
        self.min = self.min.min(value);
        self.max = self.max.max(value);
        self.missing += usize::from(value.is_nan());
    }

    /// The largest absolute value.
    fn peak(self) -> f64 {
        self.min.abs().max(self.max.abs())
    }

    /// Whether there are no entries, or all are NaN.
    fn is_empty(self) -> bool {
        self.min > self.max
    }

    /// Whether the range is empty, or all entries are 0.
    fn is_blank(self) -> bool {
        self.is_empty() || (self.min == 0.0 && self.max == 0.0 && self.missing == 0)
    }
}

/// What one pass over a square matrix shows.
struct SquareScan {
    upper: ValueRange,
    lower: ValueRange,
    diagonal: ValueRange,
    /// The row that differs most from its column.
    least_symmetric_row: usize,
}

/// What one pass over an RDM of any layout shows.
struct RdmSummary {
    layout: RdmLayout,
    pairs: ValueRange,
    /// Empty for a condensed RDM.
    diagonal: ValueRange,
}

/// Settles the form of a part that is an RDM, and returns whether to keep the part. The answer is `false` for a faulty
/// part that the option `skip_bad` passes over.
pub fn settle_form(part: &mut LayerPart, reading: &mut ReadContext) -> Result<bool> {
    let options = reading.options;
    let is_on_similarity_side = part.side.is_among(options.similarity_side);
    let is_similarity = options.similarity || is_on_similarity_side;
    let stored = part.pieces[0].layer();
    let outcome = summarise(part, &stored, is_similarity).map_err(|error| error.about(part.display_name()));
    let Some(RdmSummary {
        layout,
        pairs,
        diagonal,
    }) = reading.skip_if_bad(outcome)?
    else {
        return Ok(false);
    };

    // `similarity` without a side is for all RDMs, and the user may have meant only those of the other side.
    let looks_like_distances = !diagonal.is_empty() && diagonal.max < pairs.min;
    if is_similarity && !is_on_similarity_side && looks_like_distances {
        let text = "its diagonal holds its least values, as with distances; give ⟦similarity⟧ the side that \
                    holds similarities, or no ⟦similarity⟧ if none does";
        return Err(Error::input(text).about(part.display_name()));
    }
    if layout == RdmLayout::Pairs && !part.stored.is_declared {
        check_pair_order(part, &stored)?;
    }
    if pairs.missing > 0 {
        note_missing_pairs(part, pairs.missing, reading);
    }

    part.form = Form::Rdm(RdmForm {
        stored,
        layout,
        is_similarity,
        missing_pairs: pairs.missing,
    });
    Ok(true)
}

/// Fails if a condensed RDM, which is taken to be in the order of `pdist`, seems to be in that of `tril_indices`.
fn check_pair_order(part: &LayerPart, condensed: &Layer) -> Result<()> {
    let index_sum: usize = part
        .coordinates
        .iter()
        .filter_map(|coordinate| coordinate.index)
        .sum();
    if index_sum >= MOST_CHECKED_RDMS || !pair_order::seems_in_tril_order(condensed, part.samples())? {
        return Ok(());
    }
    let lower = part.axes_flag(&[Axis::LowerPair]);
    let upper = part.axes_flag(&[Axis::Pair]);
    let text = format!(
        "its pairs seem to be in the order of tril_indices; if so, give {lower}, and for that of pdist, \
         {upper}"
    );
    Err(Error::input(text).about(part.display_name()))
}

fn note_missing_pairs(part: &LayerPart, missing: usize, reading: &mut ReadContext) {
    let pairs = part.samples() * (part.samples() - 1) / 2;
    let is_repeat = part.is_fragment();
    let affected = if is_repeat {
        "its mean over repeats"
    } else {
        "both sides of each score"
    };
    let text = format!("{missing} of {pairs} pairs are missing, and are left out of {affected}");
    reading.notices.skip(part.display_name(), text);
}

fn summarise(part: &LayerPart, stored: &Layer, is_similarity: bool) -> Result<RdmSummary> {
    if part.pieces.len() > 1 {
        return Err(Error::input("an RDM cannot be joined from pieces"));
    }
    match part.axes[0] {
        Axis::Pair => summarise_condensed(stored, RdmLayout::Pairs),
        Axis::LowerPair => summarise_condensed(stored, RdmLayout::LowerPairs),
        _ => summarise_square(stored, is_similarity),
    }
}

fn summarise_condensed(condensed: &Layer, layout: RdmLayout) -> Result<RdmSummary> {
    let mut pairs = ValueRange::EMPTY;
    condensed.each_row(|row| pairs.add(row[0]))?;
    Ok(RdmSummary {
        layout,
        pairs,
        diagonal: ValueRange::EMPTY,
    })
}

fn summarise_square(square: &Layer, is_similarity: bool) -> Result<RdmSummary> {
    let scan = scan_square(square)?;
    let layout = match (scan.upper.is_blank(), scan.lower.is_blank()) {
        (false, true) => RdmLayout::UpperTriangle,
        (true, false) => RdmLayout::LowerTriangle,
        _ => RdmLayout::Symmetric,
    };
    let pairs = if layout == RdmLayout::LowerTriangle {
        scan.lower
    } else {
        scan.upper
    };

    if layout == RdmLayout::Symmetric {
        check_symmetry(square, scan.least_symmetric_row, pairs.peak())?;
    }
    if !is_similarity {
        check_diagonal(scan.diagonal, pairs).map_err(Error::input)?;
    }
    Ok(RdmSummary {
        layout,
        pairs,
        diagonal: scan.diagonal,
    })
}

/// Reads an n × n matrix D row by row, with only O(n) values in memory.
///
/// Rows cannot be compared with columns in one such pass. So this computes `asymmetry` = (D − Dᵀ)p for a fixed
/// pseudo-random vector p, the probe. Entry i of that is 0 if row i equals column i, so the largest absolute entry
/// marks the least symmetric row.
///
/// Entries of D that are not finite would spoil those sums. They go into `non_finite_asymmetry` instead, which is the
/// same product with 1 for each such entry, 0 for the others, and the probe (1, 2, …, n). A row that is asymmetric in
/// this way is chosen before any other.
fn scan_square(square: &Layer) -> Result<SquareScan> {
    let n = square.samples();
    let probe: Vec<f64> = (0..n).map(|column| 1.0 + probe_weight(column)).collect();
    let mut upper = ValueRange::EMPTY;
    let mut lower = ValueRange::EMPTY;
    let mut diagonal = ValueRange::EMPTY;
    let mut asymmetry = vec![0.0; n];
    let mut non_finite_asymmetry = vec![0i64; n];

    let mut i = 0;
    square.each_row(|row| {
        diagonal.add(row[i]);
        for (j, &value) in row.iter().enumerate() {
            if j == i {
                continue;
            }
            let triangle = if j < i { &mut lower } else { &mut upper };
            triangle.add(value);
            if value.is_finite() {
                asymmetry[i] += value * probe[j];
                asymmetry[j] -= value * probe[i];
            } else {
                non_finite_asymmetry[i] += j as i64 + 1;
                non_finite_asymmetry[j] -= i as i64 + 1;
            }
        }
        i += 1;
    })?;

    let least_symmetric_row = (0..n).max_by(|&a, &b| {
        let by_non_finite = non_finite_asymmetry[a].abs().cmp(&non_finite_asymmetry[b].abs());
        by_non_finite.then(asymmetry[a].abs().total_cmp(&asymmetry[b].abs()))
    });
    Ok(SquareScan {
        upper,
        lower,
        diagonal,
        least_symmetric_row: least_symmetric_row.unwrap_or(0),
    })
}

/// Fails unless row `i` equals column `i`, to within the rounding of a value as large as `peak`.
fn check_symmetry(square: &Layer, i: usize, peak: f64) -> Result<()> {
    let row = square.read_f64(i..i + 1)?;
    let mut column = Vec::new();
    square.each_row(|other_row| column.push(other_row[i]))?;
    let relative_rounding = match square.dtype() {
        Dtype::Bf16 => 8e-3,
        Dtype::F16 => 1e-3,
        Dtype::F32 | Dtype::F64 => 1e-5,
    };

    for (j, (&entry, &mirrored)) in row.iter().zip(&column).enumerate() {
        if entry.is_nan() != mirrored.is_nan() || (entry - mirrored).abs() > relative_rounding * peak {
            return Err(Error::input(format!(
                "the RDM is not symmetric: entry ({i}, {j}) is {}, and ({j}, {i}) is {}; average it with its \
                 transpose",
                entry as f32, mirrored as f32
            )));
        }
    }
    Ok(())
}

/// Fails if the diagonal varies, or holds the largest values. The diagonal is not scored, but it shows whether the
/// matrix holds distances.
fn check_diagonal(diagonal: ValueRange, pairs: ValueRange) -> Result<(), String> {
    let hint = "if larger values mean closer samples, give ⟦similarity true⟧";
    let are_pairs_constant = pairs.min >= pairs.max;
    if diagonal.is_empty() || are_pairs_constant {
        Ok(())
    } else if diagonal.min >= pairs.max - DIAGONAL_TOLERANCE * pairs.peak() {
        Err(format!(
            "its diagonal holds its largest values; {hint}, and if not, fill the diagonal with NaN"
        ))
    } else if diagonal.max - diagonal.min > MOST_DIAGONAL_SPREAD * pairs.peak() {
        Err(format!(
            "its diagonal runs from {} to {}, where an RDM has one value; {hint}",
            diagonal.min as f32, diagonal.max as f32
        ))
    } else {
        Ok(())
    }
}
