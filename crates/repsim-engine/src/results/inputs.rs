//! Knows a run's inputs again. A file with the same path, size, time and sampled blocks is taken as it is. Any other
//! must prove itself by its contents.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::path::Path;

use rayon::prelude::*;
use repsim_core::{Error, Result};
use repsim_io::{Contents, Dataset, Fingerprint, hash_of_file};

use super::frozen::FrozenPlan;
use super::upgrade;

/// A plan reads inputs of up to this size for their whole hashes. Larger ones wait for the prepare stage.
const MOST_HASHED_BYTES: u64 = 4 << 30;

/// The [hashes](Contents) of the layers that have been read, by their places.
pub type Hashes = BTreeMap<usize, u64>;

/// What has become of a run's inputs.
pub enum Verdict {
    Untouched,
    /// They were moved, copied or touched, and hold what they did.
    Moved,
    /// Says which one differs.
    Changed(String),
}

impl FrozenPlan {
    pub(crate) fn fingerprint(&self, path: &Path) -> Option<&Fingerprint> {
        let at = self
            .fingerprints
            .binary_search_by(|own| own.path.as_path().cmp(path));
        at.ok().map(|at| &self.fingerprints[at])
    }

    /// For a plan that may wait long before its inputs are read.
    pub(crate) fn hash_small_inputs(&mut self) -> Result<()> {
        if self.fingerprints.iter().map(|file| file.stamp.bytes).sum::<u64>() > MOST_HASHED_BYTES {
            return Ok(());
        }
        self.fingerprints
            .iter_mut()
            .try_for_each(|file| hash_of_file(&file.path).map(|hash| file.hash = Some(hash)))
    }

    /// Whether one of the layers that `now` has comes from files that this run has, untouched.
    pub(crate) fn has_files_of(&self, now: &Self, zoo: &Dataset, layer: usize) -> bool {
        let is_same = |path: &Path| {
            self.fingerprint(path)
                .zip(now.fingerprint(path))
                .is_some_and(|(old, new)| old.is_same_file(new))
        };
        upgrade::reads_alike(self.first_format)
            && !zoo.entries[layer].files.is_empty()
            && zoo.entries[layer].files.iter().all(|path| is_same(path))
    }

    /// Finds each of its files among those of `now`, which get their hashes, or says which one is not there. With `strictly`,
    /// no layer's hash will follow, so the file itself must settle it.
    fn pair_files(&self, now: &mut Self, strictly: bool) -> Result<Option<String>> {
        let mut strangers = HashMap::<_, Vec<usize>>::new();
        for (at, new) in now
            .fingerprints
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, new)| self.fingerprint(&new.path).is_none())
        {
            strangers.entry(new.sample_hash.clone()).or_default().push(at);
        }
        for old in &self.fingerprints {
            let in_place = now
                .fingerprints
                .binary_search_by(|new| new.path.cmp(&old.path))
                .ok();
            let Some(at) = in_place.or_else(|| strangers.get_mut(&old.sample_hash)?.pop()) else {
                let is_namesake = |new: &&Fingerprint| {
                    new.path.file_name() == old.path.file_name()
                        && !self.fingerprints.iter().any(|own| own.looks_like(new))
                };
                return Ok(Some(match now.fingerprints.iter().find(is_namesake) {
                    Some(new) => format!("{} has changed since the plan", new.path.display()),
                    None => format!("{} is no longer among the inputs", old.path.display()),
                }));
            };
            let new = &mut now.fingerprints[at];
            let is_proven = match &old.hash {
                _ if !old.looks_like(new) => false,
                Some(hash) if !old.is_same_file(new) => hash_of_file(&new.path)? == *hash,
                _ => !strictly || old.is_a_copy_of(new),
            };
            if !is_proven {
                return Ok(Some(format!("{} has changed since the plan", new.path.display())));
            }
            new.hash.clone_from(&old.hash);
        }
        let first = strangers.values().flatten().min();
        Ok(first.map(|&at| format!("{} is new since the plan", now.fingerprints[at].path.display())))
    }

    /// Sets the planned inputs against those of `now`, which describes `zoo`. `hashes` is asked only if they are not untouched.
    /// It gives `None` for a finished run of a release that recorded none.
    pub(crate) fn judge(
        &self,
        now: &mut Self,
        zoo: &Dataset,
        hashes: impl FnOnce() -> Result<Option<Hashes>>,
    ) -> Result<Verdict> {
        let pairs = self.fingerprints.iter().zip(&now.fingerprints);
        let is_untouched = upgrade::reads_alike(self.first_format)
            && (self.fingerprints.len(), self.arrays.len()) == (now.fingerprints.len(), now.arrays.len())
            && pairs.into_iter().all(|(old, new)| old.is_same_file(new));
        let hashes = if is_untouched {
            Some(Hashes::new())
        } else {
            hashes()?
        };
        // Results that were saved from memory know their inputs by the layers' hashes alone.
        let is_saved = self.fingerprints.is_empty() && self.arrays.is_empty();
        if is_saved
            && hashes
                .as_ref()
                .is_none_or(|hashes| hashes.len() < self.layers.len())
        {
            return Ok(Verdict::Changed(
                "it was saved from arrays that cannot be known again".into(),
            ));
        } else if !is_saved && let Some(change) = self.pair_files(now, hashes.is_none())? {
            return Ok(Verdict::Changed(change));
        }
        // A model that is named after its folder has another name once that folder has.
        let may_be_renamed = !is_untouched && hashes.is_some();
        let mut names = self.layers.iter().zip(&now.layers);
        if self.plan.shape != now.plan.shape
            || !names.all(|(old, new)| old == new || may_be_renamed && old.layer == new.layer)
        {
            return Ok(Verdict::Changed("its layers are others".into()));
        }
        if let Some(at) = self
            .arrays
            .iter()
            .zip(&now.arrays)
            .position(|(old, new)| old != new)
        {
            return Ok(Verdict::Changed(format!(
                "the array {} has changed since the plan",
                self.layers[at]
            )));
        }
        let moved = hashes.into_iter().flatten().filter(|&(layer, _)| {
            self.layers[layer] != now.layers[layer] || !self.has_files_of(now, zoo, layer)
        });
        Ok(match first_changed(zoo, moved.collect())? {
            Some(input) => Verdict::Changed(format!("{input} has changed since the plan")),
            None if is_untouched => Verdict::Untouched,
            None => Verdict::Moved,
        })
    }

    /// Fails if a file of some of the planned zoo's layers has changed.
    pub(crate) fn check_untouched(&self, zoo: &Dataset, layers: Range<usize>) -> Result<()> {
        let files = BTreeSet::from_iter(zoo.entries[layers].iter().flat_map(|entry| &entry.files));
        match files
            .into_iter()
            .filter_map(|file| self.fingerprint(file))
            .find(|file| !file.is_untouched())
        {
            Some(file) => Err(Error::input(format!(
                "{} has changed during the run. If it was only touched, run the same command again; else put it back, or \
                 plan again with another ⟦out⟧",
                file.path.display()
            ))),
            None => Ok(()),
        }
    }
}

/// Reads some of a zoo's layers, and names the input of the first whose hash is not the one that is given with it.
pub fn first_changed(zoo: &Dataset, expected: Vec<(usize, u64)>) -> Result<Option<String>> {
    let check = |(layer, hash): (usize, u64)| {
        let entry = &zoo.entries[layer];
        let name = || match &entry.files[..] {
            [only] => only.display().to_string(),
            [] => format!("the array {}", entry.full_name()),
            [first, ..] => {
                format!(
                    "{} (from {} and the files beside it)",
                    entry.full_name(),
                    first.display()
                )
            }
        };
        Contents::of(&entry.layer)
            .map(|found| (found != Some(hash)).then(name))
            .transpose()
    };
    expected.into_par_iter().find_map_first(check).transpose()
}
