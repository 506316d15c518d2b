//! From files or arrays to layers whose rows are the same stimuli: `files`, then `infer`, then `load`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;
use repsim_core::{Control, Design, Error, Layer, Result, Warning, as_flag};

use crate::entry::{Entry, LayerName};
use crate::files;
use crate::infer::{self, Found, Inferred, NamedNode, Reading, SampleLabels, Side, SubjectDoubts};
use crate::labels::Labels;
use crate::load::{self, Loaded};
use crate::manifest::{ArrayManifest, Manifest};
use crate::node::Node;
use crate::notices::Notices;
use crate::options::{Inputs, RdmSide, ReadOptions};

/// Layers with the same number of samples.
#[derive(Clone, Default)]
pub struct Dataset<'a> {
    /// The layers, followed by those that they are scored against.
    pub entries: Vec<Entry<'a>>,
    /// How many of the entries are scored against. With none, the layers are scored against each other.
    pub against: usize,
    /// Whether each model of the second side is a target, whose layers are subjects.
    pub subjects: bool,
    /// How the samples depend on each other.
    pub design: Design,
    /// Each entry's array and axes, and the samples' labels.
    pub manifest: Manifest,
    /// The files that the groups and the split come from.
    pub label_files: Vec<PathBuf>,
    /// Whether some RDM lacks a distance.
    pub has_gaps: bool,
    /// Whether some layers' rows were moved or left out to match their ids.
    pub is_reordered: bool,
    /// Where an input lists the stimuli in another order than they are scored in, the scored rows in that order.
    pub other_orders: Vec<Arc<[usize]>>,
    /// What may go wrong if the second side's layers are subjects, or if they are not.
    #[doc(hidden)]
    pub subject_doubts: SubjectDoubts,
    /// What was left out.
    pub notices: Notices,
    /// What was read, and how.
    pub read: Vec<String>,
    /// With absolute paths.
    pub inputs: Inputs,
}

/// What a program holds of one side of a zoo.
#[derive(Clone)]
pub enum InMemory<'a> {
    /// A layer, or a list or dict of them, in a model.
    Named(NamedNode<'a>),
    /// Dicts and lists of arrays, of which some are models.
    Tree(Node<'a>),
}

/// Both sides' layers as they are stored.
fn in_files(inputs: &Inputs, reading: &mut Reading) -> Result<Vec<Found<'static>>> {
    let zoo = files::find(&inputs.zoo, reading)?;
    let against = files::find(&inputs.against, reading)?;
    let mut whole = zoo.iter().filter(|(_, given)| given.tensors.is_empty());
    let on_both = whole.find(|(file, _)| against.get(*file).is_some_and(|given| given.tensors.is_empty()));
    if let Some((file, _)) =
        on_both.filter(|_| reading.has_rdms(Side::Zoo) != reading.has_rdms(Side::Against))
    {
        return Err(Error::bad_file(
            file,
            "it is on both sides, and cannot be both activations and an RDM",
        ));
    }
    let mut all = Vec::new();
    for (side, files, paths) in [
        (Side::Zoo, zoo, &inputs.zoo),
        (Side::Against, against, &inputs.against),
    ] {
        let found = infer::of_files(files::read(&files, side, reading)?, reading)?;
        if let Some(path) = paths.first().filter(|_| found.is_empty()) {
            return Err(unreadable(path, reading));
        }
        all.extend(found);
    }
    Ok(all)
}

fn in_memory<'a>(held: Vec<InMemory<'a>>, side: Side, reading: &mut Reading) -> Result<Vec<Found<'a>>> {
    let arrays = held.into_iter().flat_map(|held| match held {
        InMemory::Named(named) => vec![named],
        InMemory::Tree(tree) => infer::arrays_in(tree, side, reading),
    });
    let found = infer::of_arrays(arrays.collect(), side, reading)?;
    if found.is_empty() {
        Err(Error::input("there are no layers to score"))
    } else {
        Ok(found)
    }
}

fn unreadable(path: &Path, reading: &Reading) -> Error {
    let fault = reading
        .first_fault
        .as_ref()
        .map(|error| error.marked().to_owned());
    let why = fault.or(reading
        .notices
        .in_full()
        .next()
        .map(|notice| notice.marked().into()));
    let why = why.map_or(String::new(), |why| format!(" ({why})"));
    Error::bad_file(path, format!("it holds no activations that can be read{why}"))
}

fn with_absolute_paths(inputs: &Inputs) -> Result<Inputs> {
    let mut inputs = inputs.clone();
    let labels = [&mut inputs.read.groups, &mut inputs.read.test]
        .into_iter()
        .flatten();
    let label_files = labels.filter_map(|labels| {
        if let Labels::File(file) = labels {
            Some(file)
        } else {
            None
        }
    });
    for path in inputs
        .zoo
        .iter_mut()
        .chain(&mut inputs.against)
        .chain(label_files)
    {
        *path = std::path::absolute(&path).map_err(|cause| Error::bad_file(path, cause))?;
    }
    Ok(inputs)
}

/// Fails if similarities are announced for a side without RDMs.
fn check_similarity(all: &[Found], options: &ReadOptions) -> Result<()> {
    let has_rdms = |side: Side| all.iter().any(|found| found.side == side && found.is_rdm());
    let is_sound = match options.similarity_side {
        Some(RdmSide::Zoo) => has_rdms(Side::Zoo),
        Some(RdmSide::Against) => has_rdms(Side::Against),
        _ => !options.has_similarities() || all.iter().any(Found::is_rdm),
    };
    if is_sound {
        Ok(())
    } else {
        Err(Error::input(
            "⟦similarity⟧ needs ⟦rdm⟧, for the side that holds the similarities",
        ))
    }
}

/// Makes every layer. Those that had all their columns in an `earlier` reading are not looked at again.
fn load_all<'a>(
    layers: Vec<Vec<Found<'a>>>,
    subset: Option<&Arc<[usize]>>,
    options: &ReadOptions,
    earlier: &Manifest,
) -> Result<Vec<Result<Loaded<'a>>>> {
    let verified_earlier =
        HashSet::<_>::from_iter(earlier.arrays.iter().map(|array| (&array.model, &array.name)));
    let load = |(place, parts): (usize, Vec<Found<'a>>)| {
        let was_whole =
            |array: &ArrayManifest| array.name == parts[0].name && array.missing_columns.is_empty();
        let keeps_columns = options.is_for_matrix || earlier.arrays.get(place).is_some_and(was_whole);
        let may_be_skipped =
            options.skip_bad && !verified_earlier.contains(&(&parts[0].model, &parts[0].name));
        let loaded = Loaded::new(parts, subset, keeps_columns, options)?;
        if may_be_skipped {
            loaded.verify()?;
        }
        Ok(loaded)
    };
    let is_first_reading = earlier.arrays.is_empty();
    let to_unpack = layers
        .iter()
        .filter(|parts| is_first_reading && parts[0].pieces[0].is_compressed());
    let threads = options.threads.min(to_unpack.count());
    if threads < 2 {
        return Ok(layers.into_iter().enumerate().map(load).collect());
    }
    // A pool of its own, since the child of a fork cannot use rayon's global one.
    let pool = ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()
        .map_err(Error::failure)?;
    Ok(pool.install(|| layers.into_par_iter().enumerate().map(load).collect()))
}

impl<'a> Dataset<'a> {
    /// Reads the headers of all files, and puts their layers in natural order.
    pub fn open(inputs: &Inputs) -> Result<Self> {
        Self::reopen(inputs, &Manifest::default())
    }

    /// The same for inputs that were read before. The layers that had all their columns then are not looked at again.
    pub fn reopen(inputs: &Inputs, earlier: &Manifest) -> Result<Self> {
        let mut reading = Reading::new(&inputs.read, !inputs.against.is_empty(), files::open_labels)?;
        Self::make(in_files(inputs, &mut reading)?, &[], reading, inputs, earlier)
    }

    /// One layer, or one against another. Each is named by its path, which must lead to just one.
    pub fn of_specs(x: &Path, y: Option<&Path>, read: &ReadOptions) -> Result<Self> {
        let inputs = Inputs {
            zoo: vec![x.into()],
            against: Vec::from_iter(y.map(Into::into)),
            read: read.clone(),
        };
        let mut reading = Reading::new(read, y.is_some(), files::open_labels)?;
        let pair = Vec::from_iter([x].into_iter().chain(y));
        Self::make(
            in_files(&inputs, &mut reading)?,
            &pair,
            reading,
            &inputs,
            &Manifest::default(),
        )
    }

    /// Arrays, in the order that they are given.
    pub fn of_arrays(zoo: Vec<InMemory<'a>>, against: Vec<InMemory<'a>>, read: &ReadOptions) -> Result<Self> {
        let mut reading = Reading::new(read, !against.is_empty(), files::open_labels)?;
        let mut all = in_memory(zoo, Side::Zoo, &mut reading)?;
        if !against.is_empty() {
            all.extend(in_memory(against, Side::Against, &mut reading)?);
        }
        Self::make(
            all,
            &[],
            reading,
            &Inputs {
                read: read.clone(),
                ..Inputs::default()
            },
            &Manifest::default(),
        )
    }

    /// Layers as they are, of which the last `against` are the result's columns.
    pub fn of_layers(layers: &[Layer<'a>], against: usize) -> Self {
        let entry = |(depth, layer): (usize, &Layer<'a>)| Entry {
            model: String::new(),
            name: format!("layer {depth}"),
            depth,
            files: Vec::new(),
            unpacked: 0,
            layer: layer.clone(),
        };
        let entries = Vec::from_iter(layers.iter().enumerate().map(entry));
        let arrays = entries.iter().map(|entry| ArrayManifest {
            name: entry.name.clone(),
            ..ArrayManifest::default()
        });
        let manifest = Manifest {
            arrays: arrays.collect(),
            ..Manifest::default()
        };
        Self {
            entries,
            against,
            manifest,
            ..Self::default()
        }
    }

    fn make(
        all: Vec<Found<'a>>,
        pair: &[&Path],
        mut reading: Reading,
        inputs: &Inputs,
        earlier: &Manifest,
    ) -> Result<Self> {
        let options = reading.options;
        check_similarity(&all, options)?;
        let has_against = all.iter().any(|found| found.side == Side::Against);
        let Inferred {
            layers,
            subset,
            labels,
            subjects,
        } = infer::infer(all, pair, &mut reading)?;
        let SampleLabels {
            samples,
            design,
            files: label_files,
            other_orders,
        } = labels;
        let outcomes = load_all(layers, subset.as_ref(), options, earlier)?;
        let mut loaded = Vec::new();
        for outcome in outcomes {
            loaded.extend(reading.excuse(outcome)?);
        }
        let against = loaded
            .iter()
            .filter(|loaded| loaded.parts[0].side == Side::Against)
            .count();
        if against == loaded.len() || has_against && against == 0 {
            let paths = if against == loaded.len() {
                &inputs.zoo
            } else {
                &inputs.against
            };
            return Err(unreadable(
                paths.first().map_or(Path::new("the zoo"), |path| path),
                &reading,
            ));
        }
        if !options.is_verified {
            load::verify_when_read(&mut loaded);
        }
        let are_subjects = options.subjects || subjects.are_declared;
        let dataset = Self {
            against,
            subjects: false,
            design,
            manifest: Manifest {
                arrays: loaded.iter().map(Loaded::manifest).collect(),
                samples,
            },
            label_files,
            has_gaps: loaded.iter().any(Loaded::has_gaps),
            is_reordered: reading.is_reordered,
            other_orders,
            subject_doubts: subjects,
            read: load::lines(&loaded),
            notices: reading.notices,
            inputs: with_absolute_paths(inputs)?,
            entries: loaded.into_iter().map(Loaded::into_entry).collect(),
        };
        if are_subjects {
            dataset.with_subjects()
        } else {
            Ok(dataset)
        }
    }

    /// Takes each model of the second side for a target, whose layers are subjects. It fails if they may not be.
    pub fn with_subjects(mut self) -> Result<Self> {
        self.subject_doubts.check()?;
        self.subjects = true;
        self.inputs.read.subjects = true;
        Ok(self)
    }

    /// The values of each entry.
    pub fn layers(&self) -> Vec<Layer<'a>> {
        self.entries.iter().map(|entry| entry.layer.clone()).collect()
    }

    /// The same layers with their rows in another order.
    pub fn reordered(&self, order: &Arc<[usize]>) -> Self {
        let reorder = |entry: &Entry<'a>| Entry {
            layer: entry.layer.select(order.clone()),
            ..entry.clone()
        };
        Self {
            entries: self.entries.iter().map(reorder).collect(),
            ..self.clone()
        }
    }

    /// The name of each.
    pub fn names(&self) -> Vec<LayerName> {
        self.entries.iter().map(Entry::full_name).collect()
    }

    /// What was read, what was left out as no data, and how the rows were matched.
    pub fn notes(&self) -> Vec<String> {
        let notes = self.read.iter().cloned().chain(self.notices.notes());
        notes.map(|note| Error::input(note).spelled(as_flag)).collect()
    }

    /// What a reader of its scores should know of the inputs.
    pub fn warnings(&self) -> Vec<Warning> {
        self.notices
            .warnings()
            .into_iter()
            .chain(self.subject_doubts.warning(self.subjects))
            .collect()
    }

    /// Gives a run's watcher the notes, and the warnings about what was left out.
    pub fn announce(&self, control: &Control) {
        self.notes().into_iter().for_each(|note| control.note(note));
        control.warn(self.notices.warnings());
    }
}
