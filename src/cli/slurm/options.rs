//! The user's options for `sbatch`, and which of them each stage gets.

/// The options that ask for GPUs, or mean nothing without them. Each takes a value.
const OF_GPUS: [&str; 12] = [
    "-G",
    "--gpus",
    "--gpus-per-node",
    "--gpus-per-socket",
    "--gpus-per-task",
    "--cpus-per-gpu",
    "--mem-per-gpu",
    "--ntasks-per-gpu",
    "--gpu-bind",
    "--gpu-freq",
    "--gres-flags",
    "--tres-bind",
];
/// Those whose value is a list of resources, of which some may be GPUs.
const OF_RESOURCES: [&str; 2] = ["--gres", "--tres-per-task"];

/// Options in their order. Those that matter here are split into name and value, however they were written.
#[derive(Clone)]
pub struct SbatchOptions(Vec<(String, Option<String>)>);

fn is_gpu(resource: &str) -> bool {
    resource
        .trim_start_matches("gres/")
        .trim_start_matches("gres:")
        .split([':', '='])
        .next()
        == Some("gpu")
}

impl SbatchOptions {
    pub fn parse(words: &[String]) -> Self {
        let matters = |name: &str| {
            OF_GPUS
                .iter()
                .chain(&OF_RESOURCES)
                .chain(&["--mem", "--mem-per-cpu"])
                .any(|own| *own == name)
        };
        let mut words = words.iter().cloned();
        let mut options = Vec::new();
        while let Some(word) = words.next() {
            let short = word
                .strip_prefix("-G")
                .filter(|value| !value.is_empty())
                .map(|value| ("--gpus", value));
            options.push(match short.or(word.split_once('=')) {
                _ if matters(&word) => (word.replace("-G", "--gpus"), words.next()),
                Some((name, value)) if matters(name) => (name.to_owned(), Some(value.to_owned())),
                _ => (word, None),
            });
        }
        Self(options)
    }

    pub fn and(mut self, later: &[String]) -> Self {
        self.0.extend(Self::parse(later).0);
        self
    }

    pub fn sets_array(&self) -> bool {
        self.0
            .iter()
            .any(|(name, _)| name.starts_with("--array") || name.starts_with("-a"))
    }

    pub fn sets_memory(&self) -> bool {
        self.0
            .iter()
            .any(|(name, _)| name == "--mem" || name.starts_with("--mem-per-"))
    }

    pub fn asks_for_gpus(&self) -> bool {
        self.0.iter().any(|(name, value)| {
            name.starts_with("--gpus")
                || OF_RESOURCES.contains(&&**name) && value.iter().any(|list| list.split(',').any(is_gpu))
        })
    }

    /// A `--gres` on the command line replaces the script's, so one that names no GPU gains ours.
    pub fn with_a_gpu(mut self) -> Self {
        let lacks = !self.asks_for_gpus();
        for (_, list) in self.0.iter_mut().filter(|(name, _)| lacks && name == "--gres") {
            list.iter_mut().for_each(|list| list.push_str(",gpu:1"));
        }
        self
    }

    pub fn without_gpus(self) -> Self {
        let kept = |(name, value): (String, Option<String>)| match value {
            _ if OF_GPUS.contains(&&*name) => None,
            Some(list) if OF_RESOURCES.contains(&&*name) => {
                let others = Vec::from_iter(list.split(',').filter(|resource| !is_gpu(resource))).join(",");
                (!others.is_empty()).then_some((name, Some(others)))
            }
            value => Some((name, value)),
        };
        Self(self.0.into_iter().filter_map(kept).collect())
    }

    pub fn words(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(name, value)| {
            value
                .as_ref()
                .map_or(name.clone(), |value| format!("{name}={value}"))
        })
    }
}
