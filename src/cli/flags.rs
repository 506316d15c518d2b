//! Flags that several commands share.

use std::num::NonZeroUsize;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use repsim::{
    Bootstrap, Device, Error, IntervalMethod, Measure, MeasureOption, Options, Permutations, Precision,
    RdmSide, Result, Samples, Zoo, ZooBuilder, as_flag,
};

#[derive(Args)]
#[command(next_help_heading = "Hardware")]
pub struct HardwareFlags {
    /// auto (the GPUs, unless the job is small), cpu, cuda (every visible GPU) or cuda:N
    #[arg(long, default_value = "auto")]
    pub device: Device,
    /// The most host memory to use, such as 16GiB [default: 80% of the Slurm allocation, cgroup or machine]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// The size of GPU to plan for and stay within [default: the smallest visible GPU's, or 10GiB if there is none]
    #[arg(long, value_name = "SIZE")]
    gpu_memory: Option<ByteSize>,
    /// [default: the CPUs of the Slurm task, cgroup or machine]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl HardwareFlags {
    pub fn resolve(&self) -> Options {
        let options = self
            .threads
            .map(usize::from)
            .into_iter()
            .fold(Options::new().device(self.device), Options::threads);
        let options = self
            .memory
            .map(|size| size.as_u64())
            .into_iter()
            .fold(options, Options::memory);
        self.gpu_memory
            .map(|size| size.as_u64())
            .into_iter()
            .fold(options, Options::gpu_memory)
    }

    pub fn limit(&self, zoo: ZooBuilder<'static>) -> ZooBuilder<'static> {
        let zoo = self
            .threads
            .map(usize::from)
            .into_iter()
            .fold(zoo, ZooBuilder::threads);
        self.memory
            .map(|size| size.as_u64())
            .into_iter()
            .fold(zoo, ZooBuilder::memory)
    }

    pub fn open(&self, zoo: ZooBuilder<'static>) -> Result<Zoo<'static>> {
        self.limit(zoo).open()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Reading")]
pub struct LayerFlags {
    /// What the axes of the matching arrays are: sample, feature, token, position, layer, subject, time, repeat, pair or
    /// lower-pair. GLOB matches a layer, MODEL/LAYER or a file's name. May be repeated, and the last match wins
    #[arg(long, value_name = "[GLOB=]NAME,...")]
    axes: Vec<String>,
    /// For (samples, tokens, features) and (samples, channels, height, width): flatten, mean, first or last. May be
    /// repeated, and the last match wins [default: flatten]
    #[arg(long, value_name = "[GLOB=]RULE")]
    pool: Vec<String>,
    /// Feature maps are (samples, height, width, channels): all of them, or those that match
    #[arg(long, value_name = "GLOB", num_args = 0..=1, default_missing_value = "*")]
    channels_last: Vec<String>,
    /// The files of a folder, and the items of a list, are consecutive rows of the same layers
    #[arg(long)]
    join: bool,
    /// The column or array that holds the stimuli's ids, which may repeat and are then averaged, or `none` to match rows by position
    #[arg(long, value_name = "NAME|none")]
    ids: Option<String>,
    /// Keep the stimuli that all inputs have
    #[arg(long)]
    intersect: bool,
    /// Keep the samples START:END, or a random subset of this many
    #[arg(long, value_name = "START:END|N")]
    samples: Option<String>,
    /// Give every column mean 0 and variance 1
    #[arg(long)]
    standardize: bool,
    /// These inputs are precomputed RDMs, square or condensed, for RSA: against (or y), zoo (or x), or both
    #[arg(long, value_name = "SIDE")]
    rdm: Option<RdmSide>,
    /// Larger values mean closer samples: in all RDMs, or in those of one side
    #[arg(long, value_name = "SIDE", num_args = 0..=1, require_equals = true)]
    similarity: Option<Option<RdmSide>>,
    /// The seed of a subset [default: 0], and of resamples and shuffles [default: drawn and recorded]
    #[arg(long)]
    pub seed: Option<u64>,
    #[command(flatten)]
    design: DesignFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Samples that depend on each other")]
struct DesignFlags {
    /// Each sample's group, such as its story, run or image: a file of labels, or a column or array beside the data
    #[arg(long, value_name = "FILE|NAME")]
    groups: Option<String>,
    /// Rows follow each other in time, within each group or throughout
    #[arg(long)]
    time_series: bool,
    /// Rows are independent stimuli, even if they are sorted or some are equal
    #[arg(long)]
    independent: bool,
    /// Marks the samples that ridge is scored on, by test, true or 1. It trains on the others
    #[arg(long, value_name = "FILE|NAME")]
    test: Option<String>,
}

impl DesignFlags {
    fn apply(&self, zoo: ZooBuilder<'static>) -> ZooBuilder<'static> {
        let zoo = self.groups.clone().into_iter().fold(zoo, ZooBuilder::groups);
        let zoo = self.test.clone().into_iter().fold(zoo, ZooBuilder::test);
        zoo.time_series(self.time_series).independent(self.independent)
    }
}

impl LayerFlags {
    pub fn resolve(&self) -> Result<ZooBuilder<'static>> {
        let samples = self
            .samples
            .as_deref()
            .map(|text| Samples::parse(text, self.seed.unwrap_or(0)))
            .transpose()?;
        let zoo = samples.into_iter().fold(Zoo::builder(), ZooBuilder::samples);
        let zoo = self.pool.iter().try_fold(zoo, |zoo, rule| zoo.pool_as(rule))?;
        let zoo = self.ids.iter().fold(
            self.channels_last.iter().fold(zoo, ZooBuilder::channels_last),
            ZooBuilder::ids,
        );
        let zoo = self
            .rdm
            .into_iter()
            .fold(zoo, ZooBuilder::rdm)
            .similarity(self.similarity == Some(None));
        let zoo = self
            .similarity
            .flatten()
            .into_iter()
            .fold(zoo, ZooBuilder::similarity_side);
        let zoo = self.axes.iter().fold(zoo, ZooBuilder::axes);
        Ok(self
            .design
            .apply(zoo)
            .join(self.join)
            .intersect(self.intersect)
            .standardize(self.standardize))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Reading")]
pub struct ZooFlags {
    /// Keep the layers whose name, or MODEL/LAYER, matches. May be repeated
    #[arg(long, value_name = "GLOB")]
    layers: Vec<String>,
    /// Arrays stack their layers along this axis: 0 for (layers, samples, ...), 1 for (samples, layers, ...)
    #[arg(long, value_name = "AXIS", value_parser = clap::value_parser!(u8).range(0..=1))]
    layer_axis: Option<u8>,
    /// Go on past files that cannot be read, and list them
    #[arg(long)]
    skip_bad: bool,
    #[command(flatten)]
    pub each: LayerFlags,
}

impl ZooFlags {
    pub fn resolve(&self) -> Result<ZooBuilder<'static>> {
        let zoo = self
            .layers
            .iter()
            .fold(self.each.resolve()?.skip_bad(self.skip_bad), ZooBuilder::layers);
        Ok(self
            .layer_axis
            .map(usize::from)
            .into_iter()
            .fold(zoo, ZooBuilder::layer_axis))
    }
}

#[derive(Args)]
pub struct OverFlag {
    /// What the tests and intervals of a ranking generalise to. stimuli and both need a run with --bootstrap
    /// [default: subjects, or without those stimuli]
    #[arg(long, value_name = "subjects|stimuli|both")]
    pub over: Option<repsim::Over>,
}

#[derive(Args)]
pub struct SummaryFlag {
    /// How two models' layers give one number: best (each layer's best match), matched (layers at the same relative
    /// depth), max (the closest pair), mean or last (their deepest layers)
    #[arg(long = "summary", value_name = "RULE", default_value = "best")]
    pub rule: repsim::Rule,
}

#[derive(Args)]
pub struct PrecisionFlag {
    /// Of the products' operands: f32, f16 or f64
    #[arg(long, default_value = "f32")]
    pub precision: Precision,
}

#[derive(Args)]
pub struct CheckpointFlag {
    /// The time between checkpoints [default: from 2 s up to a minute]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    checkpoint_every: Option<Duration>,
}

impl CheckpointFlag {
    pub fn apply(&self, options: Options) -> Options {
        self.checkpoint_every
            .into_iter()
            .fold(options, Options::checkpoint_every)
    }
}

fn seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?.min(Duration::from_secs(u32::MAX.into())))
}

#[derive(Args)]
#[command(next_help_heading = "Measures")]
pub struct MeasureFlags {
    #[arg(
        help = format!("{}. `repsim measures` describes them", Measure::choices()),
        short,
        long = "measure",
        value_name = "MEASURE,...",
        value_delimiter = ',',
        default_value = "cka-debiased"
    )]
    pub measures: Vec<Measure>,
    #[command(flatten)]
    precision: PrecisionFlag,
    #[command(flatten)]
    own: OwnFlags,
    /// Linear CKA: the cheaper route, or always Gram tiles, as a check
    #[arg(long, value_parser = ["auto", "gram"], default_value = "auto")]
    route: String,
    /// Give each score an interval, from this many resamples
    #[arg(long, value_name = "B")]
    bootstrap: Option<usize>,
    /// The intervals' level [default: 0.95]
    #[arg(long, value_name = "LEVEL", allow_negative_numbers = true)]
    ci: Option<f64>,
    /// auto; jackknife, which is quickest and needs no --bootstrap; or percentile, the plain row bootstrap, which does not
    /// keep its coverage [default: auto]
    #[arg(long, value_name = "METHOD")]
    interval: Option<IntervalMethod>,
    /// Test each score against chance, with this many shuffles of the second layer's samples
    #[arg(long, value_name = "P")]
    permutations: Option<usize>,
}

impl MeasureFlags {
    pub fn has(&self, option: &str) -> bool {
        self.own.0.iter().any(|(name, _)| *name == option)
    }

    pub fn apply(&self, options: Options, seed: Option<u64>) -> Result<Options> {
        let mut options = seed
            .into_iter()
            .fold(options, Options::seed)
            .precision(self.precision.precision)
            .gram_route(self.route == "gram");
        options = self
            .permutations
            .map(Permutations::new)
            .into_iter()
            .fold(options, Options::permutations);
        let jackknife = (self.interval == Some(IntervalMethod::Jackknife)).then(Bootstrap::jackknife);
        if let Some(bootstrap) = self.bootstrap.map(Bootstrap::new).or(jackknife) {
            let bootstrap = self.ci.into_iter().fold(bootstrap, Bootstrap::level);
            options = options.bootstrap(self.interval.into_iter().fold(bootstrap, Bootstrap::method));
        } else if self.ci.is_some() || self.interval.is_some() {
            return Err(Error::input("--ci and --interval need --bootstrap"));
        }
        self.own.0.iter().try_fold(options, |options, (name, value)| {
            let owners =
                Vec::from_iter(Measure::all().filter(|measure| measure.about().options.contains(name)));
            if !owners.iter().any(|owner| self.measures.contains(owner)) {
                let owners = Vec::from_iter(owners.iter().map(Measure::to_string)).join(", ");
                return Err(Error::input(format!("⟦{name}⟧ belongs to -m {owners}")));
            }
            options.set(name, value)
        })
    }
}

/// The measures' own options that were given, as the library lists them. One that is on by default has a `--no-` flag.
struct OwnFlags(Vec<(&'static str, String)>);

impl Args for OwnFlags {
    fn augment_args(command: Command) -> Command {
        command.args(MeasureOption::all().into_iter().map(
            |MeasureOption {
                 name, help, default, ..
             }| {
                let flag = as_flag(name, None).split_off(2);
                let help = help.trim_end_matches('.');
                let flag = Arg::new(name).long(flag);
                if default == "true" {
                    flag.action(ArgAction::Set)
                        .num_args(0)
                        .default_missing_value("false")
                        .help(format!("Turn off: {}", help.replacen("Whether ", "", 1)))
                } else if default == "false" {
                    flag.action(ArgAction::Set)
                        .num_args(0)
                        .default_missing_value("true")
                        .help(format!("Turn on: {}", help.replacen("Whether ", "", 1)))
                } else {
                    flag.value_name(if name == "folds" { "K|FILE" } else { "NUMBER" })
                        .allow_negative_numbers(true)
                        .help(format!("{help} [default: {default}]"))
                }
            },
        ))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for OwnFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(
            MeasureOption::all()
                .iter()
                .filter_map(|own| Some((own.name, matches.get_one::<String>(own.name)?.clone())))
                .collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
