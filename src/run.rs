use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use repsim_core::RowOrder;
use repsim_engine::DeviceKind;
use repsim_engine::results::Spec;
use repsim_engine::workflow::{self, Folder};
use repsim_io::{Dataset, ReadOptions};

use crate::{Error, Event, Measure, Options, Plan, Result, Results, Score, VERSION, Zoo};

/// Scores every layer of a zoo against every other, or against those of its second side.
///
/// ```
/// use repsim::{Event, Measure, Options, Permutations, Run, Zoo};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let zoo = Zoo::builder().files(["examples/zoo"]).layers("layer.6").open()?;
/// let results = Run::new(&zoo)
///     .measures([Measure::Cka, Measure::RSA])
///     .options(Options::new().permutations(Permutations::new(19)))
///     .out(folder.path().join("results"))
///     .on_event(|event| if let Event::Progress { step, share, .. } = event { eprintln!("{step}: {share:.2}") })
///     .score()?;
/// assert_eq!(results.scores(Measure::RSA)?.get(0, 1).unwrap().chance.unwrap().p_value, 0.05);
/// # Ok::<(), repsim::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Run<'a> {
    zoo: &'a Zoo<'a>,
    measures: Vec<Measure>,
    options: Options,
    out: Option<PathBuf>,
    extend: bool,
}

impl<'a> Run<'a> {
    /// A run of debiased CKA, with the default options and no folder.
    pub fn new(zoo: &'a Zoo<'a>) -> Self {
        Self {
            zoo,
            measures: vec![Measure::default()],
            options: Options::new(),
            out: None,
            extend: false,
        }
    }

    /// Sets the measures.
    pub fn measures(self, measures: impl IntoIterator<Item = Measure>) -> Self {
        Self {
            measures: measures.into_iter().collect(),
            ..self
        }
    }

    /// Sets how and where to compute. A watcher or a stop flag that was set before stays, unless these have their own.
    pub fn options(self, options: Options) -> Self {
        Self {
            options: options.watched_like(&self.options),
            ..self
        }
    }

    /// Keeps the plan, the checkpoints and the results in a folder. The same run, started again, goes on from there.
    pub fn out(self, folder: impl AsRef<Path>) -> Self {
        Self {
            out: Some(folder.as_ref().to_owned()),
            ..self
        }
    }

    /// Sets whether a finished folder may grow. The run must have all of its layers and measures, and the same options.
    /// The folder's scores are kept, and it opens as it was until the new results are whole.
    pub fn extend(self, extend: bool) -> Self {
        Self { extend, ..self }
    }

    /// As [`Options::on_event`].
    pub fn on_event(self, watch: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self {
            options: self.options.on_event(watch),
            ..self
        }
    }

    /// As [`Options::stop_on`].
    pub fn stop_on(self, flag: Arc<AtomicBool>) -> Self {
        Self {
            options: self.options.stop_on(flag),
            ..self
        }
    }

    fn spec(&self) -> Result<Spec> {
        if self.options.reading != ReadOptions::default() {
            return Err(Error::input(
                "a zoo is already read, so give ⟦standardize⟧, ⟦rdm⟧, ⟦groups⟧ and the other options of reading to its builder",
            ));
        }
        if self.extend && self.out.is_none() {
            return Err(Error::input("⟦extend⟧ needs the folder to extend; give ⟦out⟧"));
        }
        Ok(Spec {
            version: VERSION.into(),
            request: self.options.request(&self.measures),
            tile: self.options.tile,
            extend: self.extend,
        })
    }

    fn dataset(&self) -> Result<Cow<'_, Dataset<'a>>> {
        let dataset = &self.zoo.0;
        if self.options.subjects {
            dataset.clone().with_subjects().map(Cow::Owned)
        } else {
            Ok(Cow::Borrowed(dataset))
        }
    }

    /// Does the work.
    pub fn score(&self) -> Result<Results> {
        let zoo = &self.dataset()?;
        let spec = &self.spec()?;
        let hardware = &self.options.hardware;
        let control = &self.options.control();
        match &self.out {
            Some(folder) => Folder::score(folder, zoo, spec, hardware, control),
            None => workflow::score(zoo, spec, hardware, control),
        }
        .map(Results)
    }

    /// Freezes a plan in the folder, for other processes to carry out. It needs no GPU, whatever the device.
    pub fn plan(&self) -> Result<Plan> {
        let path = self
            .out
            .clone()
            .ok_or_else(|| Error::input("a plan needs a folder; give ⟦out⟧"))?;
        let folder = Folder::plan(
            &path,
            &*self.dataset()?,
            &self.spec()?,
            &self.options.hardware,
            &self.options.control(),
        )?;
        Ok(Plan { path, folder })
    }

    /// Scores a zoo of one pair as [`compare_as_shesha`](crate::compare_as_shesha) does, under each distinct measure.
    pub fn score_as_shesha(&self) -> Result<Vec<(Measure, Score)>> {
        let request = self.spec()?.request;
        let hardware = &self.options.hardware;
        let control = self.options.control();
        if hardware.named_kind() == Some(DeviceKind::Cuda) {
            return Err(Error::input(
                "shesha's numbers are computed on the CPU only; leave out ⟦device⟧",
            ));
        }
        let design = &self.zoo.0.design;
        if request.bootstrap.is_some() && (design.groups.is_some() || design.order == RowOrder::TimeSeries) {
            return Err(Error::input(
                "shesha resamples single rows, so its intervals cannot follow ⟦groups⟧ or ⟦time_series⟧",
            ));
        }
        self.zoo.0.announce(&control);
        let scores = repsim_shesha::compare(&self.zoo.0.layers(), &request, hardware, &control)?;
        Ok(request.measures.into_iter().zip(scores).collect())
    }
}
