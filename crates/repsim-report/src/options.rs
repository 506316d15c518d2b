//! The options of a report.

use repsim_engine::results::Over;

/// How a report is drawn.
#[derive(Clone, Debug, Default)]
pub struct ReportOptions {
    pub(crate) range: Option<[f64; 2]>,
    pub(crate) over: Option<Over>,
}

impl ReportOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what the rankings' tests and intervals generalise to. The default is that of `RankOptions::over`.
    pub fn over(mut self, over: impl Into<Option<Over>>) -> Self {
        self.over = over.into();
        self
    }

    /// Fixes the least and the greatest score that the colours span. By default they follow each map's data.
    pub fn range(mut self, ends: [f64; 2]) -> Self {
        self.range = Some(ends);
        self
    }
}
