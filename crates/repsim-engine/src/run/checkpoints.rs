//! Checkpoints. The file `STAGE-START-END.part` holds the combined result of those units, so a worker
//! keeps one file however long it runs.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};
use std::marker::PhantomData;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use repsim_core::{Error, Result, Warning, WarningKind};
use repsim_io::store::{Store, afresh, read_if_there, staged, sync_folder, write_failure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::prepare::Surveys;
use crate::request::Control;
use crate::routes::Partial;

/// The two stages of work. Every shard of the first comes before any of the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Per-layer work.
    Prepare,
    /// Tiles, layer pairs and resamples.
    Score,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Prepare {
            "prepare"
        } else {
            "score"
        })
    }
}

/// The combined result of some units.
pub trait Payload: Default + Serialize + DeserializeOwned + Send {
    const STAGE: Stage;

    fn absorb(&mut self, other: Self);
}

impl Payload for Surveys {
    const STAGE: Stage = Stage::Prepare;

    fn absorb(&mut self, other: Self) {
        Self::absorb(self, other);
    }
}

/// By the number of their group.
pub type Partials = BTreeMap<usize, Partial>;

impl Payload for Partials {
    const STAGE: Stage = Stage::Score;

    fn absorb(&mut self, other: Self) {
        other
            .into_iter()
            .for_each(|(group, partial)| self.entry(group).or_default().absorb(partial));
    }
}

pub struct Checkpoints<'a, P> {
    store: &'a Store,
    control: &'a Control,
    /// Runs before every save, and can forbid it.
    before_save: &'a (dyn Fn() -> Result<()> + Sync),
    payload: PhantomData<fn() -> P>,
}

/// The result of consecutive units, while it grows.
pub struct Entry<P> {
    pub units: Range<usize>,
    pub payload: P,
    /// The end of the part of it that is on disk.
    saved: usize,
    began: Instant,
    due: Instant,
}

impl<'a, P: Payload> Checkpoints<'a, P> {
    pub fn new(
        store: &'a Store,
        control: &'a Control,
        before_save: &'a (dyn Fn() -> Result<()> + Sync),
    ) -> Self {
        Self {
            store,
            control,
            before_save,
            payload: PhantomData,
        }
    }

    fn name(&self, units: &Range<usize>) -> String {
        format!("{}-{}-{}.part", P::STAGE, units.start, units.end)
    }

    fn listed(&self) -> Result<Vec<Range<usize>>> {
        let Store::Lasting { folder, .. } = self.store else {
            return Ok(Vec::new());
        };
        let parse = |name: &str| {
            let (start, end) = name
                .strip_prefix(&format!("{}-", P::STAGE))?
                .strip_suffix(".part")?
                .split_once('-')?;
            Some(start.parse().ok()?..end.parse().ok()?)
                .filter(|units| !units.is_empty() && self.name(units) == name)
        };
        let names = afresh(|| folder.read_dir()?.collect::<io::Result<Vec<_>>>());
        let names = names.map_err(|cause| Error::failure(cause).about(folder.display()))?;
        Ok(names
            .iter()
            .filter_map(|entry| parse(entry.file_name().to_str()?))
            .collect())
    }

    /// The file's payload, or `None` if it is gone, damaged or another plan's.
    fn load(&self, units: &Range<usize>) -> Result<Option<P>> {
        let name = self.name(units);
        let path = self.store.folder()?.join(&name);
        let read = read_if_there(&path).map_err(|cause| Error::failure(cause).about(path.display()))?;
        let Some(bytes) = read else { return Ok(None) };
        let payload = bytes
            .split_last_chunk()
            .filter(|(body, sum)| {
                xxh3_64_with_seed(body, self.store.seed(&name)) == u64::from_le_bytes(**sum)
            })
            .and_then(|(body, _)| postcard::from_bytes(body).ok());
        if payload.is_none() {
            let text = format!(
                "{}: damaged, or from another plan; its work counts as not done",
                path.display()
            );
            self.control.warn([Warning::new(WarningKind::Checkpoint, text)]);
        }
        Ok(payload)
    }

    /// Visits the sound, disjoint parts that cover most of the work and touch `within`, and returns what
    /// of `within` they leave undone. `start` makes the visitor's state, anew if a part turns out bad.
    fn gather<S>(
        &self,
        within: &Range<usize>,
        start: impl Fn() -> S,
        visit: impl Fn(&mut S, Range<usize>, P),
    ) -> Result<(S, Vec<Range<usize>>)> {
        let mut bad = Vec::new();
        'again: loop {
            let mut listed = self.listed()?;
            listed.retain(|units| !bad.contains(units));
            let mut state = start();
            let mut gaps = Vec::new();
            let mut next = within.start;
            for units in widest_cover(listed)
                .into_iter()
                .filter(|units| units.start < within.end && within.start < units.end)
            {
                let Some(payload) = self.load(&units)? else {
                    bad.push(units);
                    continue 'again;
                };
                gaps.push(next..units.start);
                next = units.end;
                visit(&mut state, units, payload);
            }
            gaps.push(next..within.end);
            gaps.retain(|gap| !gap.is_empty());
            return Ok((state, gaps));
        }
    }

    /// The units of `within` that are not done.
    pub fn gaps(&self, within: &Range<usize>) -> Result<Vec<Range<usize>>> {
        Ok(self.gather(within, || (), |(), _, _| ())?.1)
    }

    /// All that is saved of `within`, and the units that are not.
    pub fn collect(&self, within: &Range<usize>) -> Result<(P, Vec<Range<usize>>)> {
        self.gather(within, P::default, |all, _, payload| all.absorb(payload))
    }

    /// An entry that goes on from `unit`. It takes over a part that ends there, and starts at `from` or later.
    pub fn resume(&self, unit: usize, from: usize) -> Result<Entry<P>> {
        let began = Instant::now();
        let due = began + self.control.checkpoint_every.unwrap_or(Duration::from_secs(2));
        let mut entry = Entry {
            units: unit..unit,
            payload: P::default(),
            saved: unit,
            began,
            due,
        };
        if let Some(units) = widest_cover(self.listed()?)
            .into_iter()
            .find(|units| units.end == unit && units.start >= from)
            && let Some(payload) = self.load(&units)?
        {
            (entry.units, entry.payload) = (units, payload);
        }
        Ok(entry)
    }

    /// Adds the next `count` units to `entry`, and saves it if that is due.
    pub fn record(&self, entry: &mut Entry<P>, count: usize, payload: P) -> Result<()> {
        entry.payload.absorb(payload);
        entry.units.end += count;
        let start = Instant::now();
        if start >= entry.due {
            self.save(entry)?;
            // Saving takes at most a fortieth of the time, and grows rarer up to once a minute.
            let usual = (40 * start.elapsed()).max((entry.began.elapsed() / 2).min(Duration::from_secs(60)));
            entry.due = Instant::now() + self.control.checkpoint_every.unwrap_or(usual);
        }
        Ok(())
    }

    pub fn save(&self, entry: &mut Entry<P>) -> Result<()> {
        if entry.saved < entry.units.end {
            self.write(&entry.units, &entry.payload)?;
            if let Store::Lasting { folder, .. } = self.store {
                // The new part holds all that this one did. If it stays, it is only passed over.
                let _ = std::fs::remove_file(folder.join(self.name(&(entry.units.start..entry.saved))));
            }
            entry.saved = entry.units.end;
        }
        Ok(())
    }

    /// The result of all of `within`. `fill_gaps` does the units that are not saved, and gives the entries that it
    /// worked on last.
    ///
    /// Another process on the same units may replace a part that `fill_gaps` relied on by a longer one, which overlaps
    /// this process's own. That leaves a gap, and `fill_gaps` is called again.
    pub fn complete(
        &self,
        within: &Range<usize>,
        fill_gaps: impl Fn() -> Result<Vec<Entry<P>>>,
    ) -> Result<P> {
        const ATTEMPTS: usize = 5;
        for _ in 0..ATTEMPTS {
            let mut entries = fill_gaps()?;
            if entries.iter().map(|entry| entry.units.len()).sum::<usize>() == within.len() {
                return Ok(entries
                    .into_iter()
                    .map(|entry| entry.payload)
                    .reduce(|mut all, part| (all.absorb(part), all).1)
                    .unwrap_or_default());
            }
            entries
                .drain(..)
                .try_for_each(|mut entry| self.save(&mut entry))?;
            let (payload, gaps) = self.collect(within)?;
            if gaps.is_empty() {
                return Ok(payload);
            }
        }
        Err(Error::failure(
            "another process keeps changing the checkpoints; run the same command again",
        ))
    }

    /// Whether the names of the saved parts cover so many units.
    pub fn covers(&self, units: usize) -> Result<bool> {
        Ok(widest_cover(self.listed()?).iter().map(Range::len).sum::<usize>() == units)
    }

    /// Writes `payload` as the result of `units`.
    pub fn write(&self, units: &Range<usize>, payload: &P) -> Result<()> {
        let Store::Lasting { folder, .. } = self.store else {
            return Ok(());
        };
        (self.before_save)()?;
        let name = self.name(units);
        write_part(folder, &name, self.store.seed(&name), payload)
            .map_err(|cause| write_failure(&folder.join(name), cause))?;
        self.control.saved();
        Ok(())
    }
}

fn write_part(folder: &Path, name: &str, seed: u64, payload: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(payload).map_err(io::Error::other)?;
    let write = |file: &mut dyn Write| {
        file.write_all(&body)
            .and_then(|()| file.write_all(&xxh3_64_with_seed(&body, seed).to_le_bytes()))
    };
    staged(folder, write)?.persist(folder.join(name))?;
    sync_folder(folder);
    Ok(())
}

/// The disjoint ranges that cover most units, in order. Parts overlap when two workers share a shard, or
/// when the number of shards changes.
fn widest_cover(mut parts: Vec<Range<usize>>) -> Vec<Range<usize>> {
    parts.sort_by_key(|part| (part.end, part.start));
    let before = |part: &Range<usize>| parts.partition_point(|other| other.end <= part.start);
    let mut best = vec![0];
    for (index, part) in parts.iter().enumerate() {
        best.push(best[index].max(best[before(part)] + part.len()));
    }
    let mut cover = Vec::new();
    let mut count = parts.len();
    while count > 0 {
        if best[count] == best[count - 1] {
            count -= 1;
        } else {
            cover.push(parts[count - 1].clone());
            count = before(&parts[count - 1]);
        }
    }
    cover.reverse();
    cover
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The units that have been done.
    impl Payload for Vec<usize> {
        const STAGE: Stage = Stage::Score;

        fn absorb(&mut self, other: Self) {
            self.extend(other);
        }
    }

    #[test]
    fn a_part_that_another_process_has_grown_meanwhile_is_made_again() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::Lasting {
            folder: folder.path().to_owned(),
            plan: 0,
        };
        let control = Control::default();
        let checkpoints = Checkpoints::<Vec<usize>>::new(&store, &control, &|| Ok(()));
        let do_units = |units: Range<usize>| {
            let mut entry = checkpoints.resume(units.start, 0)?;
            checkpoints
                .record(&mut entry, units.len(), units.collect())
                .map(|()| entry)
        };
        checkpoints.save(&mut do_units(0..2).unwrap()).unwrap();
        let overtaken = std::sync::Once::new();
        let all = checkpoints.complete(&(0..10), || {
            let gaps = checkpoints.gaps(&(0..10))?;
            overtaken.call_once(|| checkpoints.save(&mut do_units(2..3).unwrap()).unwrap());
            gaps.into_iter().map(do_units).collect()
        });
        assert_eq!(all.unwrap(), Vec::from_iter(0..10));
    }

    #[test]
    fn the_cover_counts_no_unit_twice_and_is_not_greedy() {
        assert_eq!(widest_cover(vec![0..5, 0..9, 9..12]), [0..9, 9..12]);
        assert_eq!(widest_cover(vec![2..9, 0..5, 5..10]), [0..5, 5..10]);
        assert!(widest_cover(vec![]).is_empty());
    }
}
