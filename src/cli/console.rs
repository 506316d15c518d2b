//! Results go to standard output; progress, notes and warnings to standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use repsim::{Error, Event, Options, Result};
use signal_hook::consts::{SIGINT, SIGTERM};

/// The least time between two lines of progress in a log.
const LOG_EVERY: Duration = Duration::from_secs(10);
/// A step that takes less gets no line.
const QUICK: Duration = Duration::from_secs(1);

/// Text from files, without the control characters that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() {
                char::REPLACEMENT_CHARACTER
            } else {
                c
            }
        })
        .collect()
}

#[derive(Clone)]
pub struct Console {
    quiet: bool,
    step: Arc<Mutex<Option<Step>>>,
}

struct Step {
    name: &'static str,
    began: Instant,
    logged: Instant,
    bar: Option<ProgressBar>,
}

impl Console {
    pub fn new(quiet: bool) -> Self {
        Self {
            quiet,
            step: Arc::default(),
        }
    }

    fn step(&self) -> MutexGuard<'_, Option<Step>> {
        self.step.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Prints a result. A reader that has left, such as `head`, is no error.
    pub fn print(&self, text: &str) -> Result<()> {
        self.stream(|out| writeln!(out, "{}", text.trim_end()))
    }

    pub fn stream(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.clear();
        match write(&mut io::stdout().lock()) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause
                .downcast()
                .unwrap_or_else(|cause| Error::failure(cause).about("standard output"))),
            _ => Ok(()),
        }
    }

    fn say(&self, text: &str) {
        let write = || drop(writeln!(io::stderr(), "{}", printable(text)));
        match self.step().as_ref().and_then(|step| step.bar.as_ref()) {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    pub fn note(&self, text: &str) {
        if !self.quiet {
            self.say(text);
        }
    }

    pub fn warn(&self, text: &str) {
        self.say(&format!("warning: {text}"));
    }

    pub fn notify(&self, event: &Event) {
        match *event {
            Event::Warning(ref warning) => self.warn(&warning.spelled(repsim::as_flag)),
            Event::Note(ref text) => self.note(text),
            Event::Progress {
                step: name,
                share: 0.0,
                ..
            } if !self.quiet => {
                self.clear();
                let bar = io::stderr().is_terminal().then(|| bar(name));
                *self.step() = Some(Step {
                    name,
                    began: Instant::now(),
                    logged: Instant::now(),
                    bar,
                });
            }
            Event::Progress { share, .. } => self.step().iter_mut().for_each(|step| step.reach(share)),
            _ => {}
        }
    }

    /// Takes the progress bar off the screen.
    pub fn clear(&self) {
        *self.step() = None;
    }

    /// Shows the events of the work that gets these options.
    pub fn watch(&self, options: Options) -> Options {
        let console = self.clone();
        options.on_event(move |event| console.notify(event))
    }

    /// The same, and a signal asks it to stop. A second Ctrl-C ends the process at once.
    pub fn supervise(&self, options: Options) -> Result<Options> {
        let stop = Arc::<AtomicBool>::default();
        let impatient = Arc::<AtomicBool>::default();
        let mut flags = vec![
            (SIGTERM, stop.clone()),
            (SIGINT, stop.clone()),
            (SIGINT, impatient.clone()),
        ];
        // A limit on file size should fail the write, as a full disk does, and not kill the process.
        #[cfg(unix)]
        flags.extend([
            (signal_hook::consts::SIGUSR1, stop.clone()),
            (signal_hook::consts::SIGXFSZ, Arc::default()),
        ]);
        signal_hook::flag::register_conditional_shutdown(SIGINT, 130, impatient)
            .and_then(|_| {
                flags
                    .into_iter()
                    .try_for_each(|(signal, flag)| signal_hook::flag::register(signal, flag).map(drop))
            })
            .map_err(|cause| Error::failure(cause).about("cannot handle signals"))?;
        Ok(self.watch(options).stop_on(stop))
    }
}

fn bar(name: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:10} {wide_bar} {percent:>3}% {elapsed}, {eta} left")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(10_000)
        .with_style(style)
        .with_message(name)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(250));
    bar
}

impl Step {
    fn reach(&mut self, share: f64) {
        match &self.bar {
            Some(bar) => bar.set_position((share * 1e4) as u64),
            None if share == 1.0 && self.began.elapsed() >= QUICK || self.logged.elapsed() >= LOG_EVERY => {
                self.logged = Instant::now();
                let _ = writeln!(
                    io::stderr(),
                    "{}: {:.0}% after {:.1} s",
                    self.name,
                    100.0 * share,
                    self.began.elapsed().as_secs_f64()
                );
            }
            None => {}
        }
    }
}
