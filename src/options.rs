use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use repsim_engine::{Control, Hardware, Notify, Request};
use repsim_io::ReadOptions;

use crate::{
    Bootstrap, Device, Error, Event, Folds, Labels, Measure, Permutations, Precision, RdmSide, Result,
};

/// How and where to compute. Each default is that of the command line.
///
/// ```
/// use repsim::{Bootstrap, Device, Options, Precision};
///
/// let options = Options::new()
///     .device(Device::Cpu)
///     .precision(Precision::F64)
///     .bootstrap(Bootstrap::new(1000).seed(1));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) hardware: Hardware,
    pub(crate) request: Request,
    pub(crate) reading: ReadOptions,
    pub(crate) subjects: bool,
    pub(crate) tile: Option<usize>,
    seed: Option<u64>,
    watcher: Option<Watcher>,
    stop: Option<Arc<AtomicBool>>,
    checkpoint_every: Option<Duration>,
}

struct Watcher(AssertUnwindSafe<Notify>);

impl Clone for Watcher {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(self.0.clone()))
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Watcher")
    }
}

/// An option that belongs to some measures, as [their descriptions](Measure::about) say.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MeasureOption {
    /// As [`Options::set`] takes it.
    pub name: &'static str,
    /// What it means.
    pub help: &'static str,
    /// Its default, as text.
    pub default: String,
}

macro_rules! define {
    ($($(#[doc = $doc:literal])* $name:ident: $type:ty = $default:expr, $_test:expr, $_advice:literal;)*) => {
        impl MeasureOption {
            /// Every one.
            pub fn all() -> Vec<Self> {
                vec![$(Self { name: stringify!($name), help: concat!($($doc),*).trim(), default: $default.to_string() }),*]
            }
        }

        impl Options {
            $($(#[doc = $doc])*
            #[doc = concat!("The default is ", stringify!($default), ".")]
            pub fn $name(mut self, $name: $type) -> Self {
                self.request.$name = $name;
                self
            })*

            /// Sets a [`MeasureOption`] from text.
            pub fn set(self, name: &str, value: &str) -> Result<Self> {
                let wrong = |cause: &dyn fmt::Display| Error::input(format!("⟦{name}⟧ is '{value}': {cause}"));
                match name {
                    $(stringify!($name) => value.parse().map(|value| self.$name(value)).map_err(|cause| wrong(&cause)),)*
                    _ => Err(wrong(&"there is no such option")),
                }
            }
        }
    };
}
repsim_core::list_of_options!(define);

impl Options {
    /// The defaults: a GPU if there is one, f32, all the threads and most of the memory allowed.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the device.
    pub fn device(mut self, device: Device) -> Self {
        self.hardware.device = device;
        self
    }

    /// Sets the precision.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.request.precision = precision;
        self
    }

    /// Sets the number of threads. The result does not depend on it.
    pub fn threads(mut self, threads: usize) -> Self {
        self.hardware.threads = Some(threads);
        self
    }

    /// Bounds the working memory, in bytes. What does not fit goes to the temporary folder.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.hardware.memory = Some(bytes);
        self
    }

    /// Plans for a GPU with this many bytes, and takes no more. The default is the size of the smallest visible one.
    pub fn gpu_memory(mut self, bytes: u64) -> Self {
        self.hardware.gpu_memory = Some(bytes);
        self
    }

    /// Sets whether every column gets mean 0 and variance 1, in the functions that take arrays.
    pub fn standardize(mut self, standardize: bool) -> Self {
        self.reading.standardize = standardize;
        self
    }

    /// Says that one side's arrays are precomputed RDMs, which only RSA can score. A [`Zoo`](crate::Zoo) is told so
    /// itself. Each is n × n, or has the
    /// n(n − 1)/2 distances of the pairs i < j along its one axis, row by row.
    ///
    /// ```
    /// use repsim::ndarray::{Array2, array};
    /// use repsim::{Measure, Method, Metric, Options, RdmSide};
    ///
    /// let layer = Array2::from_shape_fn((4, 1), |(i, _)| (i * i) as f32);
    /// let rated = array![1.0, 3.0, 6.0, 2.0, 5.0, 4.0];
    /// let measure = Measure::Rsa(Metric::Euclidean, Method::Spearman);
    /// let score = repsim::compare(layer.view(), rated.view(), measure, &Options::new().rdm(RdmSide::Against))?;
    /// assert!((score.value - 1.0).abs() < 1e-5);
    /// # Ok::<(), repsim::Error>(())
    /// ```
    pub fn rdm(mut self, side: RdmSide) -> Self {
        self.reading.rdm = Some(side);
        self
    }

    /// As [`ZooBuilder::axes`](crate::ZooBuilder::axes), in the functions that take arrays. Those are named `layer 0`,
    /// `layer 1` and so on, through both sides.
    pub fn axes(mut self, declaration: impl Into<String>) -> Self {
        self.reading.axes.push(declaration.into());
        self
    }

    /// As [`ZooBuilder::similarity_side`](crate::ZooBuilder::similarity_side), in the functions that take arrays.
    pub fn similarity_side(mut self, side: RdmSide) -> Self {
        self.reading.similarity_side = Some(side);
        self
    }

    /// As [`ZooBuilder::groups`](crate::ZooBuilder::groups), in the functions that take arrays.
    pub fn groups(mut self, groups: impl Into<Labels>) -> Self {
        self.reading.groups = Some(groups.into());
        self
    }

    /// As [`ZooBuilder::test`](crate::ZooBuilder::test), in the functions that take arrays.
    pub fn test(mut self, split: impl Into<Labels>) -> Self {
        self.reading.test = Some(split.into());
        self
    }

    /// As [`ZooBuilder::time_series`](crate::ZooBuilder::time_series), in the functions that take arrays.
    pub fn time_series(mut self, time_series: bool) -> Self {
        self.reading.time_series = time_series;
        self
    }

    /// As [`ZooBuilder::independent`](crate::ZooBuilder::independent), in the functions that take arrays.
    pub fn independent(mut self, independent: bool) -> Self {
        self.reading.independent = independent;
        self
    }

    /// Asks for a test against chance with each score.
    pub fn permutations(mut self, permutations: Permutations) -> Self {
        self.request.permutations = Some(permutations);
        self
    }

    /// Asks for an interval with each score. It is an error for a measure that has none.
    pub fn bootstrap(mut self, bootstrap: Bootstrap) -> Self {
        self.request.bootstrap = Some(bootstrap);
        self
    }

    /// Sets whether each model of the zoo's second side is a target, such as a brain region, whose layers are subjects. The
    /// results then have noise ceilings, and [rankings](crate::Results::rank) with tests over subjects.
    pub fn subjects(mut self, subjects: bool) -> Self {
        self.subjects = subjects;
        self
    }

    /// Seeds the resamples and the shuffles, unless they have seeds of their own. By default one is drawn and recorded.
    pub fn seed(self, seed: u64) -> Self {
        Self {
            seed: Some(seed),
            ..self
        }
    }

    /// Sets a tile's edge in samples. Smaller tiles make more work units. By default it follows from the memory.
    pub fn tile(self, edge: usize) -> Self {
        Self {
            tile: Some(edge),
            ..self
        }
    }

    /// Sets whether linear CKA always goes by Gram matrices, as a check on its shortcut through feature space.
    pub fn gram_route(mut self, always: bool) -> Self {
        self.request.gram_route = always;
        self
    }

    /// Sets the time between checkpoints. By default it grows from 2 s to a minute.
    pub fn checkpoint_every(self, interval: Duration) -> Self {
        Self {
            checkpoint_every: Some(interval),
            ..self
        }
    }

    /// Has `watch` called with progress, notes and warnings, on any thread.
    pub fn on_event(self, watch: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self {
            watcher: Some(Watcher(AssertUnwindSafe(Arc::new(watch)))),
            ..self
        }
    }

    /// Once `flag` is set, the work stops with [`ErrorKind::Interrupted`](crate::ErrorKind::Interrupted). A run with a
    /// folder saves its progress first.
    pub fn stop_on(self, flag: Arc<AtomicBool>) -> Self {
        Self {
            stop: Some(flag),
            ..self
        }
    }

    /// Names the devices that these options stand for, or fails if they are absent. For [`Device::Auto`], those are
    /// the devices of a job that is not small.
    pub fn describe_device(&self) -> Result<String> {
        self.hardware.describe(self.hardware.choose().0)
    }

    /// The memory that they allow, in bytes.
    pub fn memory_budget(&self) -> u64 {
        self.hardware.memory()
    }

    pub(crate) fn watched_like(self, other: &Self) -> Self {
        Self {
            watcher: self.watcher.or_else(|| other.watcher.clone()),
            stop: self.stop.or_else(|| other.stop.clone()),
            ..self
        }
    }

    pub(crate) fn control(&self) -> Control {
        let notify = self.watcher.as_ref().map(|watcher| watcher.0.clone());
        Control::new(
            self.stop.clone().unwrap_or_default(),
            notify,
            self.checkpoint_every,
        )
    }

    pub(crate) fn request(&self, measures: &[Measure]) -> Request {
        let measures = Request::new(measures, self.request.precision).measures;
        Request {
            measures,
            ..self.request.clone()
        }
        .seeded(self.seed)
    }
}
