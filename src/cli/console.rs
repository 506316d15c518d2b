//! Results go to standard output; progress, notes and warnings to standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use repsim::{Error, Event, Options, Result};
use signal_hook::consts::{SIGINT, SIGTERM};

/// The exit code after Ctrl-C. As in shells, it is 128 plus the number of SIGINT.
pub const EXIT_INTERRUPTED: u8 = 130;

/// The least time between two lines of progress in a log.
const LOG_EVERY: Duration = Duration::from_secs(10);
/// A step that takes less time than this gets no line in a log.
const SHORTEST_LOGGED_STEP: Duration = Duration::from_secs(1);
/// The number of positions that a progress bar can take.
const BAR_LENGTH: u64 = 10_000;

/// Replaces the control characters that a terminal would obey, in text that may come from files.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{FFFD}")
}

/// The command prints everything through its `Console`, whose clones share one progress bar.
#[derive(Clone)]
pub struct Console {
    quiet: bool,
    step: Arc<Mutex<Option<Step>>>,
}

/// The step of the work that is under way, such as "scoring".
struct Step {
    name: &'static str,
    began: Instant,
    last_logged: Instant,
    /// `None` if standard error is no terminal but a log, which gets lines of progress instead.
    bar: Option<ProgressBar>,
}

impl Console {
    pub fn new(quiet: bool) -> Self {
        Self {
            quiet,
            step: Arc::default(),
        }
    }

    fn lock_step(&self) -> MutexGuard<'_, Option<Step>> {
        self.step.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Prints a result. A closed pipe, as after `| head`, is no error.
    pub fn print(&self, text: &str) -> Result<()> {
        self.stream(|out| writeln!(out, "{}", text.trim_end()))
    }

    /// As [`Self::print`], for a result that `write` produces piece by piece.
    pub fn stream(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.clear_progress();
        let Err(cause) = write(&mut io::stdout().lock()) else {
            return Ok(());
        };
        if cause.kind() == io::ErrorKind::BrokenPipe {
            return Ok(());
        }
        // The I/O error may wrap a repsim `Error`, such as one from reading the results, which is then passed on.
        match cause.downcast::<Error>() {
            Ok(error) => Err(error),
            Err(cause) => Err(Error::failure(cause).about("standard output")),
        }
    }

    /// Writes a line to standard error, above the progress bar.
    fn write_to_stderr(&self, text: &str) {
        let write_line = || {
            let _ = writeln!(io::stderr(), "{}", printable(text));
        };
        match self.lock_step().as_ref().and_then(|step| step.bar.as_ref()) {
            Some(bar) => bar.suspend(write_line),
            None => write_line(),
        }
    }

    pub fn note(&self, text: &str) {
        if !self.quiet {
            self.write_to_stderr(text);
        }
    }

    pub fn warn(&self, text: &str) {
        self.write_to_stderr(&format!("warning: {text}"));
    }

    /// Shows a warning, a note or progress from the library.
    pub fn show_event(&self, event: &Event) {
        match event {
            Event::Warning(warning) => self.warn(&warning.spelled(repsim::as_flag)),
            Event::Note(text) => self.note(text),
            Event::Progress { step, share, .. } if !self.quiet => self.show_progress(step, *share),
            _ => {}
        }
    }

    /// `share` is the fraction of the step that is done. A share of 0 begins a new step.
    fn show_progress(&self, name: &'static str, share: f64) {
        if share == 0.0 {
            self.clear_progress();
            let step = Step::begin(name);
            *self.lock_step() = Some(step);
        } else if let Some(step) = self.lock_step().as_mut() {
            step.advance_to(share);
        }
    }

    /// Takes the progress bar off the screen.
    pub fn clear_progress(&self) {
        *self.lock_step() = None;
    }

    /// Returns `options` with an event handler that shows progress, notes and warnings on this console.
    pub fn show_events(&self, options: Options) -> Options {
        let console = self.clone();
        options.on_event(move |event| console.show_event(event))
    }

    /// As [`Self::show_events`], and installs signal handlers that ask the work to stop.
    /// A second Ctrl-C ends the process at once.
    pub fn show_events_and_stop_on_signal(&self, options: Options) -> Result<Options> {
        let stop = install_signal_handlers()
            .map_err(|cause| Error::failure(cause).about("cannot handle signals"))?;
        Ok(self.show_events(options).stop_on(stop))
    }
}

/// Installs the handlers of signals, and gives the flag that they set to stop the work.
fn install_signal_handlers() -> io::Result<Arc<AtomicBool>> {
    use signal_hook::flag::{register, register_conditional_shutdown};

    let stop = Arc::<AtomicBool>::default();
    let was_interrupted = Arc::<AtomicBool>::default();
    // This handler exits if `was_interrupted` is set. Handlers run in the order of their registration, so it runs
    // before the one that sets the flag, and exits only at the second Ctrl-C.
    register_conditional_shutdown(SIGINT, EXIT_INTERRUPTED.into(), was_interrupted.clone())?;
    register(SIGTERM, stop.clone())?;
    register(SIGINT, stop.clone())?;
    register(SIGINT, was_interrupted)?;
    #[cfg(unix)]
    {
        // The batch scripts send SIGUSR1 when Slurm's time limit is near.
        register(signal_hook::consts::SIGUSR1, stop.clone())?;
        // SIGXFSZ, for a file over the size limit, would kill the process. With a handler, whose flag nothing reads,
        // the write fails instead, as on a full disk.
        register(signal_hook::consts::SIGXFSZ, Arc::default())?;
    }
    Ok(stop)
}

fn progress_bar(name: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:10} {wide_bar} {percent:>3}% {elapsed}, {eta} left")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(BAR_LENGTH)
        .with_style(style)
        .with_message(name)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(250));
    bar
}

impl Step {
    fn begin(name: &'static str) -> Self {
        let bar = io::stderr().is_terminal().then(|| progress_bar(name));
        let began = Instant::now();
        Self {
            name,
            began,
            last_logged: began,
            bar,
        }
    }

    fn advance_to(&mut self, share: f64) {
        if let Some(bar) = &self.bar {
            bar.set_position((share * BAR_LENGTH as f64) as u64);
            return;
        }
        let elapsed = self.began.elapsed();
        let ends_a_long_step = share == 1.0 && elapsed >= SHORTEST_LOGGED_STEP;
        if ends_a_long_step || self.last_logged.elapsed() >= LOG_EVERY {
            self.last_logged = Instant::now();
            let percent = 100.0 * share;
            let seconds = elapsed.as_secs_f64();
            let _ = writeln!(io::stderr(), "{}: {percent:.0}% after {seconds:.1} s", self.name);
        }
    }
}
