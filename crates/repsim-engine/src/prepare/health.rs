//! Signs that a layer's scores may mislead. They come from its survey, so they cost no pass of their own.

use repsim_core::{Survey, Undefined, Warning, WarningKind};
use repsim_io::{LayerName, listed};
use serde::{Deserialize, Serialize};

use crate::request::Shape;

/// One layer's checks. With non-finite values, the others are not made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Health {
    /// Whether it holds a NaN or an infinity.
    pub non_finite: bool,
    /// Its columns with one value throughout.
    pub constant_columns: Option<usize>,
    /// Its rows that repeat an earlier one.
    pub duplicate_rows: Option<usize>,
    /// The largest column's share of the variance.
    pub top_column_share: Option<f64>,
    /// The largest row's share of the variance.
    pub top_row_share: Option<f64>,
}

impl Health {
    /// The fields' names, in order.
    pub(crate) const COLUMNS: [&str; 5] = [
        "non_finite",
        "constant_columns",
        "duplicate_rows",
        "top_column_share",
        "top_row_share",
    ];

    pub(crate) fn of(survey: Option<&Survey>) -> Self {
        let Some(survey) = survey else {
            return Self {
                non_finite: true,
                ..Self::default()
            };
        };
        let samples = survey.norms.len();
        let mean_square = survey.mean.iter().map(|mean| mean * mean).sum::<f64>();
        let columns = survey
            .squares
            .iter()
            .zip(&survey.mean)
            .map(|(squares, mean)| squares - samples as f64 * mean * mean);
        let rows = survey
            .norms
            .iter()
            .zip(&survey.dots)
            .map(|(norm, dot)| norm - 2.0 * dot + mean_square);
        let share =
            |largest: f64| (survey.peak() > 0.0).then(|| (1e4 * largest / survey.variation()).round() / 1e4);
        let firsts = survey.first_equal_rows().into_iter().enumerate();
        Self {
            non_finite: false,
            constant_columns: Some(survey.peaks.iter().filter(|&&peak| peak == 0.0).count()),
            duplicate_rows: Some(firsts.filter(|(row, first)| row != first).count()),
            top_column_share: share(columns.fold(0.0, f64::max)),
            top_row_share: share(rows.fold(0.0, f64::max)),
        }
    }

    /// A precomputed RDM has neither rows nor columns of activations to check.
    pub(crate) fn of_rdm(fault: Option<Undefined>) -> Self {
        Self {
            non_finite: fault == Some(Undefined::NonFinite),
            ..Self::default()
        }
    }

    /// One warning for each check that some layers fail.
    pub(crate) fn warnings(shape: &Shape, names: &[LayerName], layers: &[Self]) -> Vec<Warning> {
        // Among few columns or rows, one holds a large share by itself.
        let dominant = |share: Option<f64>, least: f64, among: usize| {
            share
                .filter(|&share| share > least && share * among as f64 > 8.0)
                .map(|share| format!("{:.0}%", 100.0 * share))
        };
        let counted = |count: Option<usize>, among: usize| {
            count
                .filter(|&count| count > 0)
                .map(|count| format!("{count} of {among}"))
        };
        type Finding<'a> = &'a dyn Fn(&Health, usize) -> Option<String>;
        let checks: [(&str, Finding); 3] = [
            (
                "one column holds most of the variance, and so decides the scores; try ⟦standardize true⟧",
                &|health, width| dominant(health.top_column_share, 0.5, width),
            ),
            (
                "one sample holds much of the variance, and so decides the scores",
                &|health, _| dominant(health.top_row_share, 0.25, shape.samples),
            ),
            ("duplicate rows, which can inflate scores", &|health, _| {
                counted(health.duplicate_rows, shape.samples)
            }),
        ];
        let warning = |(text, finding): (&str, Finding)| {
            let each = names.iter().zip(layers).zip(&shape.features);
            let found = listed(each.filter_map(|((name, health), &width)| {
                Some(format!("{name} ({})", finding(health, width)?))
            }));
            (!found.is_empty()).then(|| Warning::new(WarningKind::Health, format!("{text}: {found}")))
        };
        checks.into_iter().filter_map(warning).collect()
    }
}
