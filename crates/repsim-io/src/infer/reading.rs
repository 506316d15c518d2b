//! What every step of opening a zoo has at hand.

use std::path::Path;

use repsim_core::{Error, ErrorKind, Result};

use super::columns::Purpose;
use super::declared::Declarations;
use super::item::{Origin, Side};
use super::label_file::LabelFile;
use crate::budget;
use crate::labels::Labels;
use crate::notices::Notices;
use crate::options::{RdmSide, ReadOptions};

pub struct Reading<'a> {
    pub options: &'a ReadOptions,
    pub declarations: Declarations,
    pub notices: Notices,
    /// Reads a file of labels or a mask.
    pub open: fn(&Path) -> Result<LabelFile>,
    has_against: bool,
    /// Whether some rows were moved or left out to match their ids.
    pub is_reordered: bool,
    /// The first error that `skip_bad` has passed over.
    pub first_fault: Option<Error>,
}

impl Side {
    pub(super) fn is_among(self, sides: Option<RdmSide>) -> bool {
        let alone = if self == Self::Zoo {
            RdmSide::Zoo
        } else {
            RdmSide::Against
        };
        sides == Some(alone) || sides == Some(RdmSide::Both)
    }
}

/// A lack of memory or disk does not, and may differ from one shard to the next.
fn blames_a_file(error: &Error) -> bool {
    error.kind() == ErrorKind::Input && !budget::is_refusal(error)
}

impl<'a> Reading<'a> {
    pub fn new(
        options: &'a ReadOptions,
        has_against: bool,
        open: fn(&Path) -> Result<LabelFile>,
    ) -> Result<Self> {
        options.check(has_against)?;
        Ok(Self {
            options,
            declarations: Declarations::parse(&options.axes)?,
            notices: Notices::default(),
            open,
            has_against,
            is_reordered: false,
            first_fault: None,
        })
    }

    pub fn has_rdms(&self, side: Side) -> bool {
        side.is_among(self.options.rdm)
    }

    /// Whether a side holds the result's columns.
    pub(super) fn holds_targets(&self, side: Side) -> bool {
        side == Side::Against || !self.has_against
    }

    /// What a table of this origin and name is read for.
    pub fn purpose(&self, origin: &Origin, name: &str) -> Purpose<'a> {
        let matching = self.declarations.matching(origin, name);
        let for_all = matching
            .iter()
            .any(|declared| declared.is_for_all() && declared.makes_rdms());
        Purpose {
            is_rdm: origin.is_rdm || for_all && self.holds_targets(origin.side),
            is_declared: matching
                .iter()
                .any(|declared| !declared.is_for_all() || declared.axes.len() == 2),
            ids: self.options.ids.as_deref(),
            groups: self.options.groups.as_ref().and_then(Labels::name),
            test: self.options.test.as_ref().and_then(Labels::name),
        }
    }

    /// Under `skip_bad`, turns an error into a warning.
    pub fn excuse<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if self.options.skip_bad && blames_a_file(&error) => {
                let (subject, cause) = error.marked().split_once(": ").unwrap_or((error.marked(), ""));
                self.notices.lose(subject, format!("skipped, since {cause}"));
                self.first_fault.get_or_insert(error);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}
