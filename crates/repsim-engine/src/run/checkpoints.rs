//! Checkpoints. A stage's work is a list of *units*. Here a *part* is the combined result of the units START..END,
//! saved as `STAGE-START-END.part`. A worker adds each unit that it finishes to its part, and each save replaces the
//! part's shorter file. So a worker keeps one file however long it runs.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};
use std::marker::PhantomData;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use repsim_core::{Error, Result, Warning, WarningKind};
use repsim_io::store::{Store, read_if_there, retry_if_stale, staged, sync_folder, write_failure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::prepare::Surveys;
use crate::request::Control;
use crate::routes::Partial;

/// How long a new part grows before it is first saved, unless the user says otherwise.
const FIRST_SAVE_INTERVAL: Duration = Duration::from_secs(2);

/// Later intervals are half of the time that the part has grown for, up to this.
const LONGEST_SAVE_INTERVAL: Duration = Duration::from_secs(60);

/// Even so, a part grows at least this many times as long as its last save took, before it is saved again.
const WORK_PER_SAVE: u32 = 40;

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
        f.pad(match self {
            Self::Prepare => "prepare",
            Self::Score => "score",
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

/// The results of the score stage, by the number of their group of measures.
pub type Partials = BTreeMap<usize, Partial>;

impl Payload for Partials {
    const STAGE: Stage = Stage::Score;

    fn absorb(&mut self, other: Self) {
        for (group, partial) in other {
            self.entry(group).or_default().absorb(partial);
        }
    }
}

/// The saved parts of one stage.
pub struct Checkpoints<'a, P> {
    store: &'a Store,
    control: &'a Control,
    /// Runs before every save. If it fails, nothing is written.
    before_save: &'a (dyn Fn() -> Result<()> + Sync),
    payload: PhantomData<fn() -> P>,
}

/// The result of consecutive units, while it grows.
pub struct GrowingPart<P> {
    pub units: Range<usize>,
    pub payload: P,
    /// The units before this one are on disk.
    saved_until: usize,
    began: Instant,
    /// When it is next saved.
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

    fn file_name(&self, units: &Range<usize>) -> String {
        format!("{}-{}-{}.part", P::STAGE, units.start, units.end)
    }

    /// The units of each part in the folder.
    fn saved_parts(&self) -> Result<Vec<Range<usize>>> {
        let Store::Resumable { folder, .. } = self.store else {
            return Ok(Vec::new());
        };
        let parse = |name: &str| {
            let (start, end) = name
                .strip_prefix(&format!("{}-", P::STAGE))?
                .strip_suffix(".part")?
                .split_once('-')?;
            let units = start.parse().ok()?..end.parse().ok()?;
            // `parse` also accepts spellings that `load` would not find, such as "007".
            let is_canonical = self.file_name(&units) == name;
            (!units.is_empty() && is_canonical).then_some(units)
        };
        let names = retry_if_stale(|| folder.read_dir()?.collect::<io::Result<Vec<_>>>());
        let names = names.map_err(|cause| Error::failure(cause).about(folder.display()))?;
        Ok(names
            .iter()
            .filter_map(|file| parse(file.file_name().to_str()?))
            .collect())
    }

    /// The file's payload, or `None` if it is gone, damaged or another plan's.
    fn load(&self, units: &Range<usize>) -> Result<Option<P>> {
        let name = self.file_name(units);
        let path = self.store.folder()?.join(&name);
        let read = read_if_there(&path).map_err(|cause| Error::failure(cause).about(path.display()))?;
        let Some(bytes) = read else { return Ok(None) };
        let payload = decode_part(&bytes, self.store.seed(&name));
        if payload.is_none() {
            let text = format!(
                "{}: damaged, or from another plan; its work counts as not done",
                path.display()
            );
            self.control.warn([Warning::new(WarningKind::Checkpoint, text)]);
        }
        Ok(payload)
    }

    /// Folds the saved parts that overlap `within` into one value by `add`. It also returns the *gaps*: the ranges of
    /// `within` that those parts leave undone.
    ///
    /// Saved parts may overlap each other, so it takes the disjoint ones that cover the most units. If one of them
    /// cannot be loaded, it starts again without that one.
    fn combine<S: Default>(
        &self,
        within: &Range<usize>,
        add: impl Fn(&mut S, P),
    ) -> Result<(S, Vec<Range<usize>>)> {
        let mut bad_parts = Vec::new();
        'again: loop {
            let mut parts = self.saved_parts()?;
            parts.retain(|units| !bad_parts.contains(units));
            let mut cover = widest_cover(parts);
            cover.retain(|units| units.start < within.end && within.start < units.end);

            let mut combined = S::default();
            let mut gaps = Vec::new();
            let mut next_unit = within.start;
            for units in cover {
                let Some(payload) = self.load(&units)? else {
                    bad_parts.push(units);
                    continue 'again;
                };
                gaps.push(next_unit..units.start);
                next_unit = units.end;
                add(&mut combined, payload);
            }
            gaps.push(next_unit..within.end);
            gaps.retain(|gap| !gap.is_empty());
            return Ok((combined, gaps));
        }
    }

    /// The units of `within` that are not done. Each part is read, to check it, and dropped.
    pub fn gaps(&self, within: &Range<usize>) -> Result<Vec<Range<usize>>> {
        let ((), gaps) = self.combine(within, |(), _| ())?;
        Ok(gaps)
    }

    /// All that is saved of `within`, and the units that are not.
    pub fn collect(&self, within: &Range<usize>) -> Result<(P, Vec<Range<usize>>)> {
        self.combine(within, P::absorb)
    }

    /// A part that grows from `unit` on. It takes over a saved part that ends at `unit`, if there is one that
    /// starts at `earliest_start` or later.
    pub fn resume(&self, unit: usize, earliest_start: usize) -> Result<GrowingPart<P>> {
        let began = Instant::now();
        let due = began + self.control.checkpoint_every.unwrap_or(FIRST_SAVE_INTERVAL);
        let mut part = GrowingPart {
            units: unit..unit,
            payload: P::default(),
            saved_until: unit,
            began,
            due,
        };
        let preceding_part = widest_cover(self.saved_parts()?)
            .into_iter()
            .find(|units| units.end == unit && units.start >= earliest_start);
        if let Some(units) = preceding_part
            && let Some(payload) = self.load(&units)?
        {
            part.units = units;
            part.payload = payload;
        }
        Ok(part)
    }

    /// Adds the next `count` units to `part`, and saves it if that is due.
    pub fn record(&self, part: &mut GrowingPart<P>, count: usize, payload: P) -> Result<()> {
        part.payload.absorb(payload);
        part.units.end += count;
        let save_start = Instant::now();
        if save_start >= part.due {
            self.save(part)?;
            let least_interval = WORK_PER_SAVE * save_start.elapsed();
            let growing_interval = (part.began.elapsed() / 2).min(LONGEST_SAVE_INTERVAL);
            let default_interval = least_interval.max(growing_interval);
            part.due = Instant::now() + self.control.checkpoint_every.unwrap_or(default_interval);
        }
        Ok(())
    }

    /// Writes a part if it has grown, and removes the shorter file that it replaces.
    pub fn save(&self, part: &mut GrowingPart<P>) -> Result<()> {
        if part.saved_until < part.units.end {
            self.write(&part.units, &part.payload)?;
            if let Store::Resumable { folder, .. } = self.store {
                // The new part includes the old one. If the removal fails, `widest_cover` passes the old part over.
                let old_units = part.units.start..part.saved_until;
                let _ = std::fs::remove_file(folder.join(self.file_name(&old_units)));
            }
            part.saved_until = part.units.end;
        }
        Ok(())
    }

    pub fn save_all(&self, parts: &mut [GrowingPart<P>]) -> Result<()> {
        for part in parts {
            self.save(part)?;
        }
        Ok(())
    }

    /// The result of all of `within`. `fill_gaps` does the units that are not saved, and gives the parts that it
    /// worked on last.
    ///
    /// Another process may be working on the same units. Suppose that 0..2 is saved, and the other process extends it to
    /// 0..3 while this one does 2..10. Those two parts overlap, so only one can be used, which leaves a gap.
    /// `fill_gaps` is then called again.
    pub fn complete(
        &self,
        within: &Range<usize>,
        fill_gaps: impl Fn() -> Result<Vec<GrowingPart<P>>>,
    ) -> Result<P> {
        const ATTEMPTS: usize = 5;
        for _ in 0..ATTEMPTS {
            let mut parts = fill_gaps()?;
            let units_in_memory: usize = parts.iter().map(|part| part.units.len()).sum();
            let is_all_in_memory = units_in_memory == within.len();
            if is_all_in_memory {
                let mut payloads = parts.into_iter().map(|part| part.payload);
                let mut total = payloads.next().unwrap_or_default();
                for payload in payloads {
                    total.absorb(payload);
                }
                return Ok(total);
            }
            self.save_all(&mut parts)?;
            drop(parts);
            let (payload, gaps) = self.collect(within)?;
            if gaps.is_empty() {
                return Ok(payload);
            }
        }
        Err(Error::failure(
            "another process keeps changing the checkpoints; run the same command again",
        ))
    }

    /// Whether the saved parts cover all units of a stage that has `unit_count`, judging by their file names alone.
    pub fn covers(&self, unit_count: usize) -> Result<bool> {
        let cover = widest_cover(self.saved_parts()?);
        let covered_units: usize = cover.iter().map(Range::len).sum();
        Ok(covered_units == unit_count)
    }

    /// Writes `payload` as the result of `units`.
    pub fn write(&self, units: &Range<usize>, payload: &P) -> Result<()> {
        let Store::Resumable { folder, .. } = self.store else {
            return Ok(());
        };
        (self.before_save)()?;
        let name = self.file_name(units);
        write_part(folder, &name, self.store.seed(&name), payload)
            .map_err(|cause| write_failure(&folder.join(name), cause))?;
        self.control.saved();
        Ok(())
    }
}

/// A part's payload, if it has the right checksum under this seed.
fn decode_part<P: DeserializeOwned>(bytes: &[u8], seed: u64) -> Option<P> {
    let (body, checksum) = bytes.split_last_chunk()?;
    if xxh3_64_with_seed(body, seed) != u64::from_le_bytes(*checksum) {
        return None;
    }
    postcard::from_bytes(body).ok()
}

fn write_part(folder: &Path, name: &str, seed: u64, payload: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(payload).map_err(io::Error::other)?;
    let write = |file: &mut dyn Write| {
        file.write_all(&body)?;
        file.write_all(&xxh3_64_with_seed(&body, seed).to_le_bytes())
    };
    staged(folder, write)?.persist(folder.join(name))?;
    sync_folder(folder);
    Ok(())
}

/// The disjoint ranges that cover most units, in order. Parts overlap when two workers share a shard, or
/// when the number of shards changes.
fn widest_cover(mut parts: Vec<Range<usize>>) -> Vec<Range<usize>> {
    parts.sort_by_key(|part| (part.end, part.start));
    let count_ending_before = |part: &Range<usize>| parts.partition_point(|other| other.end <= part.start);

    // Weighted interval scheduling: `most_covered[k]` is the most units that the first k parts can cover.
    let mut most_covered = vec![0];
    for (index, part) in parts.iter().enumerate() {
        let with_part = most_covered[count_ending_before(part)] + part.len();
        most_covered.push(most_covered[index].max(with_part));
    }

    // Backtrack: a part is in the cover if the parts before it cannot cover as much without it.
    let mut cover = Vec::new();
    let mut count = parts.len();
    while count > 0 {
        let last = &parts[count - 1];
        if most_covered[count] == most_covered[count - 1] {
            count -= 1;
        } else {
            cover.push(last.clone());
            count = count_ending_before(last);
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
        let store = Store::Resumable {
            folder: folder.path().to_owned(),
            plan: 0,
        };
        let control = Control::default();
        let checkpoints = Checkpoints::<Vec<usize>>::new(&store, &control, &|| Ok(()));
        let do_units = |units: Range<usize>| {
            let mut part = checkpoints.resume(units.start, 0)?;
            checkpoints
                .record(&mut part, units.len(), units.collect())
                .map(|()| part)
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
