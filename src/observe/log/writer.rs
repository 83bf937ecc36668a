//! Writing lines without waiting for them. A log that nobody reads, or a disk that hangs, must not stop the daemon.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use super::output::Output;
use super::{Fields, Layout};

/// The lines that may wait for each destination. A burst of a thousand launches has room.
const MAX_WAITING: usize = 10_000;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static WAITING: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

pub(super) enum Writer {
    /// For a command, whose lines must keep their order with its output.
    Direct(Output),
    /// Has a thread write, and drops lines while that is too far behind.
    Background {
        /// Each line comes with the number that were dropped just before it.
        lines: Sender<(u64, String)>,
        /// The lines in the channel. A bounded channel would take the memory for all of them at the start.
        queued: Arc<AtomicUsize>,
        dropped: AtomicU64,
    },
}

impl Writer {
    pub fn background(output: Output, layout: Layout) -> std::io::Result<Self> {
        let (lines, waiting) = channel::<(u64, String)>();
        let queued = Arc::new(AtomicUsize::new(0));
        let left = queued.clone();
        thread::Builder::new().name("log".to_owned()).spawn(move || {
            for (dropped, line) in waiting {
                left.fetch_sub(1, Relaxed);
                if dropped > 0 {
                    write_own(
                        &output,
                        layout,
                        format!("Dropped {dropped} lines, as this log was not being read"),
                    );
                }
                write(&output, layout, &line);
                WAITING.fetch_sub(1, Relaxed);
            }
        })?;
        Ok(Self::Background { lines, queued, dropped: AtomicU64::new(0) })
    }

    pub fn write(&self, layout: Layout, line: &str) {
        match self {
            Self::Direct(output) => write(output, layout, line),
            Self::Background { lines, queued, dropped } => {
                let before = dropped.swap(0, Relaxed);
                WAITING.fetch_add(1, Relaxed);
                let is_full = queued.fetch_add(1, Relaxed) >= MAX_WAITING;
                if is_full || lines.send((before, line.to_owned())).is_err() {
                    queued.fetch_sub(1, Relaxed);
                    WAITING.fetch_sub(1, Relaxed);
                    DROPPED.fetch_add(1, Relaxed);
                    dropped.fetch_add(before + 1, Relaxed);
                }
            }
        }
    }
}

/// With nowhere to log, there is nowhere to say so either.
fn write(output: &Output, layout: Layout, line: &str) {
    if let Err(error) = output.rotate(line.len()) {
        write_own(output, layout, format!("Cannot rotate this log: {error}"));
    }
    let _ = output.write(line.as_bytes());
}

fn write_own(output: &Output, layout: Layout, message: String) {
    let fields = Fields { message, ..Fields::default() };
    let _ = output.write(layout.render(&fields, "ERROR", "slipway.observe").as_bytes());
}

/// How many lines have been dropped.
pub fn dropped() -> u64 {
    DROPPED.load(Relaxed)
}

/// Waits until all lines are written, but for no longer than a second.
pub fn flush() {
    let began = Instant::now();
    while WAITING.load(Relaxed) > 0 && began.elapsed() < FLUSH_TIMEOUT {
        thread::sleep(Duration::from_millis(1));
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;
    use crate::observe::log::Destination;

    #[test]
    fn lines_that_nobody_reads_are_dropped_and_counted() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pipe");
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let pipe = std::fs::File::options().read(true).write(true).open(&path).unwrap();
        let output = Output::open(Destination::File(path), &Default::default()).unwrap();
        let (writer, line) = (Writer::background(output, Layout::Text).unwrap(), "x".repeat(99) + "\n");
        (0..2 * MAX_WAITING).for_each(|_| writer.write(Layout::Text, &line));
        assert!(dropped() > 0);

        let (mut read, mut reported) = (0, 0);
        for line in BufReader::new(pipe).lines().map(Result::unwrap).take_while(|line| line != "last") {
            match line.split_once("Dropped ") {
                Some((_, rest)) => reported += rest.split(' ').next().unwrap().parse::<u64>().unwrap(),
                None => read += 1,
            }
            if read + dropped() == 2 * MAX_WAITING as u64 {
                writer.write(Layout::Text, "last\n");
            }
        }
        assert_eq!(reported, dropped());
    }
}
