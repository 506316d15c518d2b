//! How an RDM is stored, whether it is sound, and the signs that some activations are one.

use repsim_core::{Dtype, Error, Layer, Result, Source, probe_weight};

use super::found::{Form, Found, RdmForm, RdmLayout};
use super::pair_order;
use super::reading::Reading;
use super::words::words;
use crate::array::Array;
use crate::manifest::Axis;

/// The RDMs of a stack whose order of pairs is looked at.
const MOST_ORDERS: usize = 4;

/// What some entries of a matrix span.
#[derive(Clone, Copy)]
struct Span {
    least: f64,
    most: f64,
    missing: usize,
}

impl Span {
    const EMPTY: Self = Self {
        least: f64::INFINITY,
        most: f64::NEG_INFINITY,
        missing: 0,
    };

    fn add(&mut self, value: f64) {
        *self = Self {
            least: self.least.min(value),
            most: self.most.max(value),
            missing: self.missing + usize::from(value.is_nan()),
        };
    }

    fn peak(self) -> f64 {
        self.least.abs().max(self.most.abs())
    }

    /// Whether it has nothing but zeros, or nothing at all.
    fn is_blank(self) -> bool {
        self.least > self.most || (self.least, self.most, self.missing) == (0.0, 0.0, 0)
    }
}

/// What a square matrix holds.
struct Scan {
    upper: Span,
    lower: Span,
    diagonal: Span,
    /// The row that departs most from its column.
    suspect: usize,
}

/// What a look at all of an RDM shows.
struct Survey {
    layout: RdmLayout,
    pairs: Span,
    diagonal: Span,
}

/// Settles an RDM's form. It gives `false` for a faulty one that is passed over.
pub fn check(found: &mut Found, reading: &mut Reading) -> Result<bool> {
    let options = reading.options;
    let is_of_side = found.side.is_among(options.similarity_side);
    let is_similarity = options.similarity || is_of_side;
    let stored = found.pieces[0].layer();
    let survey = survey(found, &stored, is_similarity).map_err(|error| error.about(found.label()));
    let Some(Survey {
        layout,
        pairs,
        diagonal,
    }) = reading.excuse(survey)?
    else {
        return Ok(false);
    };
    if is_similarity && !is_of_side && diagonal.most < pairs.least && diagonal.least <= diagonal.most {
        let text = "its diagonal holds its least values, as with distances; give ⟦similarity⟧ the side that holds \
                    similarities, or no ⟦similarity⟧ if none does";
        return Err(Error::input(text).about(found.label()));
    }
    let is_early = found
        .coordinates
        .iter()
        .filter_map(|place| place.index)
        .sum::<usize>()
        < MOST_ORDERS;
    if layout == RdmLayout::Pairs
        && !found.stored.is_declared
        && is_early
        && pair_order::looks_lower(&stored, found.samples())?
    {
        let lower = found.declaration(&[Axis::LowerPair]);
        let upper = found.declaration(&[Axis::Pair]);
        let text = format!(
            "its pairs seem to be in the order of tril_indices; if so, give {lower}, and for that of pdist, {upper}"
        );
        return Err(Error::input(text).about(found.label()));
    }
    if pairs.missing > 0 {
        let all = found.samples() * (found.samples() - 1) / 2;
        let fate = if found.is_fragment() {
            "its mean over repeats"
        } else {
            "both sides of each score"
        };
        reading.notices.skip(
            found.label(),
            format!(
                "{} of {all} pairs are missing, and are left out of {fate}",
                pairs.missing
            ),
        );
    }
    found.form = Form::Rdm(RdmForm {
        stored,
        layout,
        is_similarity,
        missing_pairs: pairs.missing,
    });
    Ok(true)
}

fn survey(found: &Found, stored: &Layer, is_similarity: bool) -> Result<Survey> {
    if found.pieces.len() > 1 {
        return Err(Error::input("an RDM cannot be joined from pieces"));
    }
    if found.axes[0].is_condensed() {
        let mut pairs = Span::EMPTY;
        stored.each_row(|value| pairs.add(value[0]))?;
        let layout = if found.axes[0] == Axis::Pair {
            RdmLayout::Pairs
        } else {
            RdmLayout::LowerPairs
        };
        return Ok(Survey {
            layout,
            pairs,
            diagonal: Span::EMPTY,
        });
    }
    let Scan {
        upper,
        lower,
        diagonal,
        suspect,
    } = scan(stored)?;
    let layout = match (upper.is_blank(), lower.is_blank()) {
        (false, true) => RdmLayout::UpperTriangle,
        (true, false) => RdmLayout::LowerTriangle,
        _ => RdmLayout::Symmetric,
    };
    let pairs = if layout == RdmLayout::LowerTriangle {
        lower
    } else {
        upper
    };
    if layout == RdmLayout::Symmetric {
        check_symmetry(stored, suspect, pairs.peak())?;
    }
    if !is_similarity {
        check_diagonal(diagonal, pairs).map_err(Error::input)?;
    }
    Ok(Survey {
        layout,
        pairs,
        diagonal,
    })
}

/// The suspect row is found by each row's product with a probe, less its column's. So only O(n) values are in memory.
fn scan(square: &Layer) -> Result<Scan> {
    let n = square.samples();
    let probe = Vec::from_iter((0..n).map(|column| 1.0 + probe_weight(column)));
    let mut scan = Scan {
        upper: Span::EMPTY,
        lower: Span::EMPTY,
        diagonal: Span::EMPTY,
        suspect: 0,
    };
    let mut gaps = vec![0.0; n];
    let mut holes = vec![0i64; n];
    let mut i = 0;
    square.each_row(|row| {
        scan.diagonal.add(row[i]);
        for (j, &value) in row.iter().enumerate().filter(|&(j, _)| j != i) {
            if j < i { &mut scan.lower } else { &mut scan.upper }.add(value);
            if value.is_finite() {
                gaps[i] += value * probe[j];
                gaps[j] -= value * probe[i];
            } else {
                holes[i] += j as i64 + 1;
                holes[j] -= i as i64 + 1;
            }
        }
        i += 1;
    })?;
    let departure = |&a: &usize, &b: &usize| {
        holes[a]
            .abs()
            .cmp(&holes[b].abs())
            .then(gaps[a].abs().total_cmp(&gaps[b].abs()))
    };
    Ok(Scan {
        suspect: (0..n).max_by(departure).unwrap_or(0),
        ..scan
    })
}

/// Fails unless row `i` is its column, to within rounding.
fn check_symmetry(square: &Layer, i: usize, peak: f64) -> Result<()> {
    let row = square.read_f64(i..i + 1)?;
    let mut column = Vec::new();
    square.each_row(|row| column.push(row[i]))?;
    let rounding = match square.dtype() {
        Dtype::Bf16 => 8e-3,
        Dtype::F16 => 1e-3,
        Dtype::F32 | Dtype::F64 => 1e-5,
    };
    let differ = |a: f64, b: f64| a.is_nan() != b.is_nan() || (a - b).abs() > rounding * peak;
    (0..row.len()).find(|&j| differ(row[j], column[j])).map_or(Ok(()), |j| {
        Err(Error::input(format!(
            "the RDM is not symmetric: entry ({i}, {j}) is {}, and ({j}, {i}) is {}; average it with its transpose",
            row[j] as f32, column[j] as f32
        )))
    })
}

/// The diagonal is not data, but it shows whether the rest is distances.
fn check_diagonal(diagonal: Span, pairs: Span) -> Result<(), String> {
    let Span { least, most, .. } = diagonal;
    let hint = "if larger values mean closer samples, give ⟦similarity true⟧";
    if least > most || pairs.least >= pairs.most {
        Ok(())
    } else if least >= pairs.most - 1e-6 * pairs.peak() {
        Err(format!(
            "its diagonal holds its largest values; {hint}, and if not, fill the diagonal with NaN"
        ))
    } else if most - least > 2e-2 * pairs.peak() {
        // A Euclidean distance of 0 that comes from a product has only half the digits, hence the wide margin.
        Err(format!(
            "its diagonal runs from {} to {}, where an RDM has one value; {hint}",
            least as f32, most as f32
        ))
    } else {
        Ok(())
    }
}

/// Whether a square matrix is symmetric or a triangle in its first rows and columns.
fn starts_as_an_rdm(square: &Array) -> bool {
    let n = square.samples();
    let corner = n.min(8);
    let Ok(values) = square.read_f64(0..corner) else {
        return false;
    };
    let values = &values;
    let pairs = || (0..corner).flat_map(|i| (0..i).map(move |j| (values[i * n + j], values[j * n + i])));
    let is_blank = |value: f64| value == 0.0 || value.is_nan();
    let is_triangle = pairs().all(|(a, b)| is_blank(a) && !is_blank(b))
        || pairs().all(|(a, b)| is_blank(b) && !is_blank(a));
    let is_symmetric = pairs().all(|(a, b)| a.is_nan() && b.is_nan() || (a - b).abs() <= 1e-5 * a.abs());
    is_triangle || is_symmetric && pairs().any(|(a, _)| a.abs() > 1e-3)
}

/// A doubt about activations that have the name of an RDM, or start as one does, or as a stack of them.
pub fn if_it_looks_like_one(found: &Found) -> Option<String> {
    let first = &found.pieces[0];
    let is_named = words(&found.name)
        .last()
        .is_some_and(|word| ["rdm", "rdms", "dissimilarities"].contains(&&**word));
    let starts_so = || match *first.shape() {
        [rows, columns] if rows == columns && rows > 2 => starts_as_an_rdm(first),
        [rows, columns, _] if rows == columns && rows > 3 => starts_as_an_rdm(&first.along(2, 0)),
        [_, rows, columns] if rows == columns && rows > 3 => {
            let square = first.along(0, 0);
            starts_as_an_rdm(&square)
                && square
                    .read_f64(0..1)
                    .is_ok_and(|row| row[0] == 0.0 || row[0].is_nan())
        }
        _ => false,
    };
    (!found.stored.is_declared && (is_named || starts_so())).then(|| {
        let as_read = found.declaration(&found.axes);
        format!("it looks like an RDM; if it is one, give ⟦rdm⟧ with its side, and if it is activations, {as_read}")
    })
}
