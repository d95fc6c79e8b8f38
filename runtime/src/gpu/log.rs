//! Reports: `tracing` events, their echo on stderr, and progress on a terminal.

use std::io::{IsTerminal, Write, stderr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{env, fmt};

use tracing::Level;
use tracing::level_filters::LevelFilter;

use super::lock;
use crate::fork::PerProcess;

/// Emits an event whose target is `gk::$topic`. Its message is only built if something will take it.
macro_rules! report {
    ($level:ident, $topic:literal, $($message:tt)+) => {{
        const LEVEL: tracing::Level = tracing::Level::$level;
        let subscribed = tracing::enabled!(target: concat!("gk::", $topic), LEVEL);
        let echoed = $crate::gpu::log::echoes(LEVEL, subscribed);
        if subscribed || echoed {
            let message = format!($($message)+);
            tracing::event!(target: concat!("gk::", $topic), LEVEL, "{message}");
            if echoed {
                $crate::gpu::log::echo(LEVEL, $topic, &message);
            }
        }
    }};
}
pub(super) use report;

/// What `GK_LOG` asks for.
static ASKED: LazyLock<Option<LevelFilter>> = LazyLock::new(|| match env::var("GK_LOG").ok()?.as_str() {
    "" => None,
    "1" => Some(LevelFilter::INFO),
    name => Some(name.parse().unwrap_or(LevelFilter::INFO)),
});

/// Without `GK_LOG`, only the warnings that nobody would otherwise see go to stderr.
pub(super) fn echoes(level: Level, subscribed: bool) -> bool {
    ASKED.map_or(level <= Level::WARN && !subscribed, |most| level <= most)
}

pub(super) fn echo(level: Level, topic: &str, message: &str) {
    let (erase, severity) = (erasure(), if level <= Level::WARN { "warning: " } else { "" });
    // Unlike `eprintln!`, this survives a closed stderr. One write keeps the lines of several processes apart.
    let _ = stderr().write_all(format!("{erase}gk {topic}: {severity}{}\n", message.trim_end()).as_bytes());
}

const ERASE_LINE: &str = "\r\x1b[K";
static SHOWING_PROGRESS: AtomicBool = AtomicBool::new(false);

fn erasure() -> &'static str {
    if SHOWING_PROGRESS.swap(false, Relaxed) { ERASE_LINE } else { "" }
}

/// A line on the terminal that appears once some work has taken a while, and is erased when it is dropped.
pub(super) struct Progress<'a> {
    subject: &'a str,
    start: Instant,
}

impl<'a> Progress<'a> {
    const PATIENCE: Duration = Duration::from_secs(1);

    pub fn new(subject: &'a str) -> Self {
        Self { subject, start: Instant::now() }
    }

    /// How long work has gone on without a pause. A model's first step is many short searches, one after another.
    fn stretch(&self) -> Duration {
        static SPAN: PerProcess<Mutex<Option<(Instant, Instant)>>> = PerProcess::new();
        let mut span = lock(SPAN.get());
        let start = span.filter(|(_, end)| self.start < *end + Self::PATIENCE).map_or(self.start, |(start, _)| start);
        *span = Some((start, Instant::now()));
        start.elapsed()
    }

    pub fn show(&self, state: fmt::Arguments<'_>) {
        if self.stretch() > Self::PATIENCE && *ASKED != Some(LevelFilter::OFF) && stderr().is_terminal() {
            SHOWING_PROGRESS.store(true, Relaxed);
            let _ = stderr().write_all(format!("{ERASE_LINE}gk: tuning {}: {state}", self.subject).as_bytes());
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        let _ = stderr().write_all(erasure().as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_that_follow_closely_count_as_one_stretch() {
        let pause = Duration::from_millis(20);
        Progress::new("first").stretch();
        std::thread::sleep(pause);
        assert!(Progress::new("second").stretch() >= pause);
    }
}
