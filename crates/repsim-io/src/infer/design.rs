//! The samples' groups and split. Their labels follow the rows through averaging, matching and selection.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use repsim_core::{Design, Error, Result, counted, numbered};

use super::found::Found;
use super::label_file::{LabelColumn, LabelFile, titles};
use super::reading::Reading;
use super::words::{IdNameConfidence, name_confidence};
use crate::labels::{Ids, LabelKind, Labels, is_missing, normalised};
use crate::manifest::SampleManifest;
use crate::notices::shown;

const TEST: [&str; 3] = ["test", "true", "1"];

#[derive(Default)]
pub struct SampleLabels {
    pub samples: SampleManifest,
    pub design: Design,
    /// Those that the groups and the split come from.
    pub files: Vec<PathBuf>,
    /// As [`Dataset::other_orders`](crate::Dataset::other_orders).
    pub other_orders: Vec<Arc<[usize]>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Groups,
    Test,
}

impl Kind {
    fn setting(self) -> &'static str {
        if self == Self::Groups {
            "⟦groups⟧"
        } else {
            "⟦test⟧"
        }
    }

    /// A label as it is compared. Those of a split say no more than whether a sample is in the test set.
    fn normalised(self, label: &str) -> String {
        let label = label.trim().trim_matches('"');
        let whole = label
            .parse::<f64>()
            .ok()
            .filter(|number| number.fract() == 0.0 && number.abs() < 1e15);
        let label = whole.map_or_else(|| normalised(label), |number| (number + 0.0).to_string());
        if self == Self::Groups {
            label
        } else {
            TEST.contains(&&*label.to_lowercase()).to_string()
        }
    }

    /// Whether two lists make the same design.
    fn agree(self, a: &[String], b: &[String]) -> bool {
        if self == Self::Groups {
            numbered(a) == numbered(b)
        } else {
            a == b
        }
    }
}

/// The rows that are scored, and the layers that they come from.
struct Scored<'s, 'a> {
    all: &'s [Found<'a>],
    /// Their places among the matched rows.
    rows: Vec<usize>,
    ids: Option<Vec<String>>,
}

/// The scored rows' labels, if a list is in the order of one input.
struct Candidate {
    input: String,
    labels: Vec<String>,
}

impl<'a> Scored<'_, 'a> {
    /// `labels` has one for each stored row of `found`.
    fn follow(&self, found: &Found, labels: &[String], kind: Kind) -> Result<Candidate> {
        let label = |&row: &usize| {
            let distinct =
                BTreeSet::from_iter(found.rows.stored(row).into_iter().map(|stored| &labels[stored]));
            if distinct.len() == 1 {
                return Ok(distinct.into_iter().cloned().collect());
            }
            let id = found.ids().map_or("", |ids| &ids.values[found.rows.place(row)]);
            Err(Error::input(format!(
                "the rows of the id '{id}' in {} are averaged, and have different labels; give them one label, or ⟦ids none⟧ to \
                 keep them apart",
                found.label()
            )))
        };
        let labels = self
            .rows
            .iter()
            .map(label)
            .collect::<Result<_>>()
            .map_err(|error| error.about(kind.setting()))?;
        Ok(Candidate {
            input: found.label().into(),
            labels,
        })
    }

    /// One layer for each way in which stored rows become scored ones.
    fn distinct_orders<'f>(layers: impl Iterator<Item = &'f Found<'a>>) -> Vec<&'f Found<'a>>
    where
        'a: 'f,
    {
        let mut distinct = Vec::<&Found>::new();
        for found in layers {
            if !distinct.iter().any(|known| known.rows == found.rows) {
                distinct.push(found);
            }
        }
        distinct
    }

    /// The scored rows as each input lists them, unless that is the order in which they are scored.
    fn other_orders(&self) -> Vec<Arc<[usize]>> {
        let moved = self.all.iter().filter_map(|found| found.rows.order.as_ref());
        let as_listed = |places: &Arc<[usize]>| {
            let mut order = Vec::from_iter(0..self.rows.len());
            order.sort_by_key(|&scored| places[self.rows[scored]]);
            (!order.is_sorted()).then(|| Arc::from(order))
        };
        BTreeSet::from_iter(moved)
            .into_iter()
            .filter_map(as_listed)
            .collect()
    }

    /// A list with a label for each stored row of some input, or else for each scored row. `file` is where it lies.
    fn by_position(&self, labels: &[String], file: Option<&Path>, kind: Kind) -> Result<Vec<String>> {
        let labels = checked(labels, kind)?;
        let fitting = || self.all.iter().filter(|found| found.samples() == labels.len());
        let lies_in =
            |found: &&Found| file.is_some_and(|file| found.origin.files.iter().any(|input| input == file));
        let is_beside_data = fitting().any(|found| lies_in(&found));
        let inputs = Self::distinct_orders(fitting().filter(|found| !is_beside_data || lies_in(found)));
        let candidates = inputs
            .into_iter()
            .map(|found| self.follow(found, &labels, kind))
            .collect::<Result<Vec<_>>>()?;
        let Some(first) = candidates.first() else {
            let matched = self.all[0].matched_samples();
            return match labels.len() {
                len if len == matched => Ok(self.rows.iter().map(|&row| labels[row].clone()).collect()),
                len if len == self.rows.len() => Ok(labels),
                len => Err(Error::input(format!(
                    "{} has {}, and {} has {} rows; give one label for each row",
                    kind.setting(),
                    counted(len, "label"),
                    self.all[0].label(),
                    self.all[0].samples()
                ))),
            };
        };
        match candidates
            .iter()
            .find(|other| !kind.agree(&first.labels, &other.labels))
        {
            None => Ok(first.labels.clone()),
            Some(other) => Err(Error::input(format!(
                "{} and {} list the stimuli in different orders, and the labels may follow either; give {} the name of a column \
                 or an array beside one of them, or a table of ids and labels",
                first.input,
                other.input,
                kind.setting()
            ))),
        }
    }

    /// Labels that come with ids. If none of those is among the inputs' ids, they go by position.
    fn by_id(&self, ids: &[String], labels: &[String], kind: Kind) -> Result<Vec<String>> {
        let ids = Ids::new(ids, String::new(), true);
        let by_id: HashMap<&String, &String> = ids.values.iter().zip(labels).collect();
        let scored = self.ids.as_deref().unwrap_or_default();
        if ids.kind != LabelKind::Naming || !scored.iter().any(|id| by_id.contains_key(id)) {
            return self.by_position(labels, None, kind);
        }
        let lacks = |id: &String| {
            Error::input(format!(
                "{} has labels by id, and none for '{id}'",
                kind.setting()
            ))
        };
        let label = |id| by_id.get(id).map(|&label| label.clone()).ok_or_else(|| lacks(id));
        checked(&scored.iter().map(label).collect::<Result<Vec<_>>>()?, kind)
    }

    /// A column or an array beside some of the inputs.
    fn by_name(&self, name: &str, kind: Kind, files: &mut Vec<PathBuf>) -> Result<Vec<String>> {
        let mut first: Option<Candidate> = None;
        let mut seen = Vec::<(&Found, &Ids)>::new();
        let mut misfit = None;
        for found in self.all {
            let Some(list) = found.design_lists.iter().find(|list| list.name == name) else {
                continue;
            };
            if list.ids.values.len() != found.samples() {
                let Ids { source, values, .. } = &*list.ids;
                misfit = Some(format!(
                    "{} has {} rows, and {source} has {} labels",
                    found.label(),
                    found.samples(),
                    values.len()
                ));
                continue;
            }
            if seen
                .iter()
                .any(|(known, ids)| known.rows == found.rows && ids.values == list.ids.values)
            {
                continue;
            }
            seen.push((found, &list.ids));
            files.extend(list.files.iter().cloned());
            let candidate = self.follow(found, &checked(&list.ids.values, kind)?, kind)?;
            let first = first.get_or_insert_with(|| Candidate {
                input: candidate.input.clone(),
                labels: candidate.labels.clone(),
            });
            if !kind.agree(&first.labels, &candidate.labels) {
                return Err(Error::input(format!(
                    "{}: '{name}' labels the samples of {} and of {} differently; match their rows with ⟦ids⟧, or keep it beside one of them",
                    kind.setting(),
                    first.input,
                    candidate.input
                )));
            }
        }
        let nowhere =
            || format!("there is no file '{name}', and no input has a column or an array of that name");
        first
            .map(|first| first.labels)
            .ok_or_else(|| Error::input(misfit.unwrap_or_else(nowhere)).about(kind.setting()))
    }

    /// Takes the column of ids out of a table, and gives each scored row's place in it.
    fn take_ids(&self, columns: &mut Vec<LabelColumn>) -> Result<Option<Vec<usize>>, String> {
        let Some(scored) = &self.ids else { return Ok(None) };
        for (place, column) in columns.iter().enumerate() {
            let name = column.title().unwrap_or_default();
            let ids = Ids::new(&column.values, String::new(), true);
            let rows: HashMap<&String, usize> = ids.values.iter().zip(0..).collect();
            let shared = scored.iter().filter(|id| rows.contains_key(id)).count();
            if ids.kind != LabelKind::Naming
                || 2 * shared < scored.len()
                || counts_rows(column) && name_confidence(name) < IdNameConfidence::Likely
            {
                continue;
            }
            let row = |id: &String| {
                rows.get(id)
                    .copied()
                    .ok_or_else(|| format!("its column of ids lacks '{id}'"))
            };
            let rows = scored.iter().map(row).collect::<Result<_, _>>()?;
            columns.remove(place);
            return Ok(Some(rows));
        }
        Ok(None)
    }

    /// A list, or a table in which one column may hold the ids.
    fn by_file(
        &self,
        spec: &Path,
        kind: Kind,
        reading: &Reading,
        files: &mut Vec<PathBuf>,
    ) -> Result<Vec<String>> {
        let file = (reading.open)(spec)?;
        files.push(file.path.clone());
        let fail = |cause: &dyn std::fmt::Display| Error::input(cause).about(shown(&file.path));
        let mut columns = file.columns().map_err(|cause| fail(&cause))?;
        if columns.iter().all(|column| column.values.is_empty()) {
            return Err(fail(&format!(
                "it holds no list of labels for {}",
                kind.setting()
            )));
        }
        let all_titles = titles(&columns);
        let named = file
            .part
            .as_ref()
            .and_then(|part| columns.iter().position(|column| column.is_named(part)));
        let named = named.map(|place| columns.remove(place));
        let has_choice = named.is_some() || columns.len() > 1;
        let places = if has_choice {
            self.take_ids(&mut columns).map_err(|cause| fail(&cause))?
        } else {
            None
        };
        if columns.len() > 1 {
            columns.retain(|column| !counts_rows(column));
        }
        let only = columns
            .pop()
            .filter(|_| columns.is_empty() && file.part.is_none());
        let Some(column) = named.or(only) else {
            let setting = kind.setting();
            return Err(fail(&format!(
                "{setting} needs one list of labels; pick one as FILE:NAME, from {all_titles}"
            )));
        };
        let labels = match places {
            Some(places) => checked(
                &Vec::from_iter(places.iter().map(|&place| column.values[place].clone())),
                kind,
            ),
            None => self.by_position(self.without_header(&column, &file), Some(&file.path), kind),
        };
        labels.map_err(|error| error.about(shown(&file.path)))
    }

    /// The first line of a text is a header if it is a word above numbers, or above a list that has the right length
    /// without it. No other line may be the same.
    fn without_header<'c>(&self, column: &'c LabelColumn, file: &LabelFile) -> &'c [String] {
        let Some((first, rest)) = column.values.split_first().filter(|_| column.name.is_none()) else {
            return &column.values;
        };
        let is_number = |label: &String| label.parse::<f64>().is_ok();
        let fits = |len: usize| len == self.rows.len() || self.all.iter().any(|found| found.samples() == len);
        let is_one_too_many = fits(rest.len()) && !fits(column.values.len());
        let is_a_name = !is_number(first) && !rest.contains(first) && !is_missing(first);
        let is_plainly_a_name =
            is_a_name && (rest.iter().all(is_number) || name_confidence(first) > IdNameConfidence::None);
        // pandas names a column without a name 0.
        let may_be_a_name = is_a_name || first == "0" && file.ending == "csv";
        if file.part.is_some() || is_plainly_a_name || may_be_a_name && is_one_too_many {
            rest
        } else {
            &column.values
        }
    }

    fn labels(
        &self,
        labels: &Labels,
        kind: Kind,
        reading: &Reading,
        files: &mut Vec<PathBuf>,
    ) -> Result<Vec<String>> {
        match labels {
            Labels::Values(values) => self.by_position(values, None, kind),
            Labels::ById { ids, labels } => self.by_id(ids, labels, kind),
            Labels::Name(name) => self.by_name(name, kind, files),
            Labels::File(spec) => self.by_file(spec, kind, reading, files),
        }
    }
}

/// Whether a column counts the rows, with or without a header.
fn counts_rows(column: &LabelColumn) -> bool {
    let counts = |values: &[String]| Ids::new(values, String::new(), false).kind == LabelKind::Counting;
    counts(&column.values) || column.values.split_first().is_some_and(|(_, rest)| counts(rest))
}

fn checked(labels: &[String], kind: Kind) -> Result<Vec<String>> {
    let distinct = || BTreeSet::from_iter(labels.iter().map(|label| Kind::Groups.normalised(label)));
    if kind == Kind::Test && distinct().iter().eq(["1", "2"]) {
        return Err(Error::input(
            "⟦test⟧ has the labels 1 and 2, and either may be the test set; write train and test",
        ));
    }
    match labels.iter().position(|label| is_missing(label)) {
        Some(place) => Err(Error::input(format!(
            "label {} of {} is missing; give every sample one",
            place + 1,
            kind.setting()
        ))),
        None => Ok(labels.iter().map(|label| kind.normalised(label)).collect()),
    }
}

/// `subset` has the matched rows that are scored, if not all are.
pub fn of_samples(all: &[Found], subset: Option<&[usize]>, reading: &mut Reading) -> Result<SampleLabels> {
    let Some(first) = all.first() else {
        return Ok(SampleLabels::default());
    };
    let rows = subset.map_or_else(|| (0..first.matched_samples()).collect(), <[_]>::to_vec);
    let with_ids = all.iter().find_map(|found| Some((found, found.naming_ids()?)));
    let ids = with_ids.map(|(found, ids)| {
        rows.iter()
            .map(|&row| ids.values[found.rows.place(row)].clone())
            .collect()
    });
    let scored = Scored { all, rows, ids };
    let options = reading.options;
    let mut files = Vec::new();
    let mut labels = |labels: &Option<Labels>, kind| {
        labels
            .as_ref()
            .map(|labels| scored.labels(labels, kind, reading, &mut files))
            .transpose()
    };
    let groups = labels(&options.groups, Kind::Groups)?;
    let test = labels(&options.test, Kind::Test)?
        .map(|labels| Vec::from_iter(labels.iter().map(|label| label == "true")));
    let design = Design {
        groups: groups.as_deref().map(numbered),
        order: options.row_order()?,
        test: test.clone(),
    };
    let other_orders = scored.other_orders();
    if options.time_series && !other_orders.is_empty() {
        return Err(Error::input(
            "the inputs list the stimuli in different orders, and either may be that of time; for ⟦time_series true⟧, save \
             them all in the order of time",
        ));
    }
    let samples = scored.rows.len();
    if let Some(last) = design.groups.iter().flatten().max() {
        reading.notices.note(
            "⟦groups⟧",
            format!("{samples} samples are in {}", counted(last + 1, "group")),
        );
    }
    if let Some(test) = &test {
        let count = test.iter().filter(|&&is_test| is_test).count();
        if count == 0 || count == samples {
            return Err(Error::input(format!(
                "⟦test⟧ marks {count} of the {samples} samples; mark some of them test, true or 1, and the others otherwise"
            )));
        }
        reading
            .notices
            .note("⟦test⟧", format!("{count} of {samples} samples are the test set"));
    }
    Ok(SampleLabels {
        samples: SampleManifest {
            ids: scored.ids,
            groups,
            test,
        },
        design,
        files,
        other_orders,
    })
}
