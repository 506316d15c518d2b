//! What is to be computed: everything but the data that decides a run's numbers.

use repsim_core::{Error, Measure, Precision, Result, Warning, WarningKind};
use repsim_io::Folds;
use serde::{Deserialize, Serialize};

use super::uncertainty::SeedOrigin;
use super::{Bootstrap, Permutations};

macro_rules! define {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $default:expr, $test:expr, $advice:literal;)*) => {
        /// The options of a run that its numbers depend on. A resumed run must have them all alike.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Request {
            /// The measures, each once.
            pub measures: Vec<Measure>,
            /// The precision of the products.
            pub precision: Precision,
            /// Whether linear CKA takes the Gram route even where the feature route is cheaper.
            pub gram_route: bool,
            /// Intervals, if any.
            pub bootstrap: Option<Bootstrap>,
            /// The test against chance, if any.
            pub permutations: Option<Permutations>,
            $($(#[$doc])* pub $name: $type,)*
        }

        impl Default for Request {
            fn default() -> Self {
                Self {
                    measures: Vec::new(),
                    precision: Precision::default(),
                    gram_route: false,
                    bootstrap: None,
                    permutations: None,
                    $($name: $default),*
                }
            }
        }

        impl Request {
            fn check_ranges(&self) -> Result<()> {
                $(let test: fn($type) -> bool = $test;
                if !test(self.$name.clone()) {
                    return Err(Error::input(format!("⟦{}⟧ is {}; give {}", stringify!($name), self.$name, $advice)));
                })*
                Ok(())
            }
        }
    };
}
repsim_core::list_of_options!(define);

impl Request {
    /// The default options, for `measures`.
    pub fn new(measures: &[Measure], precision: Precision) -> Self {
        let mut unique = Vec::new();
        for &measure in measures {
            if !unique.contains(&measure) {
                unique.push(measure);
            }
        }
        Self {
            measures: unique,
            precision,
            ..Self::default()
        }
    }

    /// The intervals' level in percent, and the resamples that were asked for.
    pub fn intervals(&self) -> Option<(f32, usize)> {
        self.bootstrap
            .map(|asked| ((100.0 * asked.level) as f32, asked.resamples))
    }

    /// The number of shuffles.
    pub fn shuffles(&self) -> Option<usize> {
        self.permutations.map(|asked| asked.count)
    }

    /// The seed of the resamples, or else of the shuffles.
    pub fn seed(&self) -> Option<u64> {
        self.bootstrap
            .map(|bootstrap| bootstrap.seed)
            .or(self.permutations.map(|permutations| permutations.seed))
    }

    /// Replaces each seed that was drawn at random by `chosen`. Without `chosen`, it takes [`Self::seed`], so that the
    /// resamples and the shuffles share one seed.
    pub fn seeded(mut self, chosen: Option<u64>) -> Self {
        let Some(seed) = chosen.or(self.seed()) else {
            return self;
        };
        let origin = if chosen.is_some() {
            SeedOrigin::Chosen
        } else {
            SeedOrigin::Drawn
        };
        if let Some(bootstrap) = &mut self.bootstrap
            && bootstrap.seed_origin.is_drawn()
        {
            bootstrap.seed = seed;
            bootstrap.seed_origin = origin;
        }
        if let Some(permutations) = &mut self.permutations
            && permutations.seed_origin.is_drawn()
        {
            permutations.seed = seed;
            permutations.seed_origin = origin;
        }
        self
    }

    /// The measure that is computed when `measure` is asked for. Debiased CKA is undefined below 4 samples.
    pub(crate) fn computed(measure: Measure, samples: usize) -> Measure {
        if measure == Measure::CkaDebiased && samples < 4 {
            Measure::Cka
        } else {
            measure
        }
    }

    /// What the user should know about these options on `samples` samples.
    pub fn warnings(&self, samples: usize) -> impl Iterator<Item = Warning> {
        self.measures.iter().filter_map(move |&asked| {
            let computed = Self::computed(asked, samples);
            if computed == asked {
                return None;
            }
            let text =
                format!("{asked} needs 4 samples and there are {samples}, so it falls back to {computed}");
            Some(Warning::new(WarningKind::Fallback, text))
        })
    }

    /// Fails if an option is out of range.
    pub fn check(&self) -> Result<()> {
        if self.measures.is_empty() {
            return Err(Error::input("no measure was asked for"));
        }
        self.check_ranges()?;
        let without_intervals = self
            .measures
            .iter()
            .find(|measure| measure.about().intervals.is_none());
        if self.bootstrap.is_some()
            && let Some(measure) = without_intervals
        {
            return Err(Error::input(format!(
                "{measure} has no intervals, since no method has been shown to keep its coverage; \
                 score it without ⟦bootstrap⟧, or test it with ⟦permutations⟧"
            )));
        }
        if let Some(permutations) = &self.permutations {
            permutations.check()?;
        }
        if let Some(bootstrap) = &self.bootstrap {
            bootstrap.check()?;
        }
        Ok(())
    }
}
