//! The user's options for `sbatch`, and which of them each stage gets.

/// The options that ask for GPUs, or mean nothing without them. Each takes a value.
const GPU_OPTIONS: [&str; 12] = [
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
/// The options whose value is a list of resources, of which some may be GPUs.
const RESOURCE_LIST_OPTIONS: [&str; 2] = ["--gres", "--tres-per-task"];
/// The options that set the memory. `--mem-per-gpu` does too, and is among `GPU_OPTIONS`.
const MEMORY_OPTIONS: [&str; 2] = ["--mem", "--mem-per-cpu"];

/// One job's options for `sbatch`, in the order that the user gave them.
pub struct SbatchOptions {
    options: Vec<SbatchOption>,
}

/// An option in `GPU_OPTIONS`, `RESOURCE_LIST_OPTIONS` or `MEMORY_OPTIONS` is split into its name and its value,
/// however it was written. Any other word, such as `--time=4:00:00`, is kept whole in `name`, and has no `value`.
struct SbatchOption {
    name: String,
    value: Option<String>,
}

/// Whether an option is about GPUs, a list of resources or memory. Only those are split into a name and a value.
fn is_resource_option(name: &str) -> bool {
    GPU_OPTIONS.contains(&name) || RESOURCE_LIST_OPTIONS.contains(&name) || MEMORY_OPTIONS.contains(&name)
}

/// Whether a resource, such as `gpu:2` or `gres/gpu=1`, is a GPU.
fn is_gpu(resource: &str) -> bool {
    let resource = resource.trim_start_matches("gres/").trim_start_matches("gres:");
    resource.split([':', '=']).next() == Some("gpu")
}

impl SbatchOption {
    /// Reads `--name=value`, `--name value`, `-Gvalue` or `-G value`. A separate value is taken from `later_words`.
    fn parse(word: String, later_words: &mut impl Iterator<Item = String>) -> Self {
        if is_resource_option(&word) {
            let name = if word == "-G" { "--gpus".into() } else { word };
            return Self {
                name,
                value: later_words.next(),
            };
        }
        if let Some(value) = word.strip_prefix("-G") {
            return Self {
                name: "--gpus".into(),
                value: Some(value.into()),
            };
        }
        match word.split_once('=') {
            Some((name, value)) if is_resource_option(name) => Self {
                name: name.into(),
                value: Some(value.into()),
            },
            _ => Self {
                name: word,
                value: None,
            },
        }
    }

    /// The value, if it is a list of resources.
    fn resource_list(&self) -> Option<&str> {
        if RESOURCE_LIST_OPTIONS.contains(&self.name.as_str()) {
            self.value.as_deref()
        } else {
            None
        }
    }

    fn asks_for_gpus(&self) -> bool {
        let lists_a_gpu = self
            .resource_list()
            .is_some_and(|list| list.split(',').any(is_gpu));
        self.name.starts_with("--gpus") || lists_a_gpu
    }

    /// What is left of the option for a job without GPUs, if anything is.
    fn without_gpus(mut self) -> Option<Self> {
        if GPU_OPTIONS.contains(&self.name.as_str()) {
            return None;
        }
        if let Some(list) = self.resource_list() {
            let other_resources =
                Vec::from_iter(list.split(',').filter(|resource| !is_gpu(resource))).join(",");
            if other_resources.is_empty() {
                return None;
            }
            self.value = Some(other_resources);
        }
        Some(self)
    }

    fn to_word(&self) -> String {
        match &self.value {
            Some(value) => format!("{}={value}", self.name),
            None => self.name.clone(),
        }
    }
}

impl SbatchOptions {
    pub fn parse(words: &[String]) -> Self {
        let mut words = words.iter().cloned();
        let mut options = Vec::new();
        while let Some(word) = words.next() {
            options.push(SbatchOption::parse(word, &mut words));
        }
        Self { options }
    }

    pub fn followed_by(mut self, later_words: &[String]) -> Self {
        self.options.extend(Self::parse(later_words).options);
        self
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.options.iter().map(|option| option.name.as_str())
    }

    pub fn sets_array(&self) -> bool {
        self.names()
            .any(|name| name.starts_with("--array") || name.starts_with("-a"))
    }

    pub fn sets_memory(&self) -> bool {
        self.names()
            .any(|name| name == "--mem" || name.starts_with("--mem-per-"))
    }

    pub fn asks_for_gpus(&self) -> bool {
        self.options.iter().any(SbatchOption::asks_for_gpus)
    }

    /// The options for a job that needs a GPU. If none of them asks for one, the script does, by `--gres=gpu:1`. But a
    /// `--gres` among these options would replace the script's, so each gets `gpu:1` added to its list.
    pub fn with_a_gpu(mut self) -> Self {
        if self.asks_for_gpus() {
            return self;
        }
        for option in &mut self.options {
            if option.name == "--gres"
                && let Some(list) = &mut option.value
            {
                list.push_str(",gpu:1");
            }
        }
        self
    }

    /// The options for a job that needs no GPU.
    pub fn without_gpus(self) -> Self {
        let options = self.options.into_iter().filter_map(SbatchOption::without_gpus);
        Self {
            options: options.collect(),
        }
    }

    /// The arguments for `sbatch`.
    pub fn words(&self) -> impl Iterator<Item = String> {
        self.options.iter().map(SbatchOption::to_word)
    }
}
