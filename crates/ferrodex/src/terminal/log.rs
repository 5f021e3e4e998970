//! Writes the log. A running proxy writes it from a thread of its own, so that a reader that stalls holds up no turn.

use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;
use std::{panic, thread};

/// While this much is waiting, further lines are dropped and counted.
const MAX_QUEUED_BYTES: usize = 1 << 20;
/// How long an exit waits for the reader to take what is queued.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static IS_JSON: AtomicBool = AtomicBool::new(false);
static FILE: OnceLock<File> = OnceLock::new();
static IS_QUEUEING: AtomicBool = AtomicBool::new(false);
/// The thread starts with the first line, which an untroubled proxy never writes.
static QUEUE: LazyLock<Sender<Entry>> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::channel();
    // Without the thread, every line counts as dropped.
    let _ = thread::Builder::new().name("log".to_owned()).spawn(|| write_queued(receiver));
    sender
});
static QUEUED_BYTES: AtomicUsize = AtomicUsize::new(0);
static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

enum Entry {
    Line(Vec<u8>),
    /// Asks for a message once all earlier lines are written.
    Flush(Sender<()>),
}

/// The destination of the log. Each write must be one whole line.
pub(crate) struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if !IS_QUEUEING.load(Ordering::Relaxed) {
            return write_now(line).map(|()| line.len());
        }
        let with_line = |queued: usize| Some(queued + line.len()).filter(|total| *total <= MAX_QUEUED_BYTES);
        let has_room = QUEUED_BYTES.try_update(Ordering::Relaxed, Ordering::Relaxed, with_line).is_ok();
        if !has_room || QUEUE.send(Entry::Line(line.to_vec())).is_err() {
            DROPPED_LINES.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From now on, writing a line never blocks. That includes the report of a panic, which leaves out a formatted message
/// because that may quote a conversation.
pub(crate) fn begin_queueing() {
    IS_QUEUEING.store(true, Ordering::Relaxed);
    panic::set_hook(Box::new(|panic| {
        let location = panic.location().map(ToString::to_string).unwrap_or_default();
        let message = panic.payload().downcast_ref::<&str>().copied().unwrap_or("please report it");
        tracing::error!("ferrodex panicked at {location}: {message}");
    }));
}

/// Waits briefly for the queued lines to be written. Returns false if the reader has stalled.
pub(crate) fn flush() -> bool {
    if QUEUED_BYTES.load(Ordering::Relaxed) == 0 {
        return true;
    }
    let (sender, written) = mpsc::channel();
    QUEUE.send(Entry::Flush(sender)).is_ok() && written.recv_timeout(FLUSH_TIMEOUT).is_ok()
}

/// Flushes the log when `main` returns or panics.
pub(crate) struct FlushOnDrop;

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        flush();
    }
}

pub(crate) fn dropped_lines() -> u64 {
    DROPPED_LINES.load(Ordering::Relaxed)
}

/// Sends all further lines to `file`, because on stderr they would garble a client's screen.
pub(crate) fn redirect(file: File) {
    let _ = FILE.set(file);
}

/// Makes [`report`] write JSON like every other line.
pub(crate) fn report_as_json() {
    IS_JSON.store(true, Ordering::Relaxed);
}

/// Writes a line for the person who runs a proxy, whatever the log's level.
pub(crate) fn report(line: &str) {
    if IS_JSON.load(Ordering::Relaxed) {
        tracing::info!("{line}");
    } else {
        let _ = LogWriter.write_all(super::stderr_line(line).as_bytes());
    }
}

fn write_now(line: &[u8]) -> io::Result<()> {
    match FILE.get() {
        Some(mut file) => file.write_all(line),
        None => io::stderr().write_all(line),
    }
}

fn write_queued(entries: Receiver<Entry>) {
    let mut reported_drops = 0;
    for entry in entries {
        let line = match entry {
            Entry::Line(line) => line,
            Entry::Flush(written) => {
                let _ = written.send(());
                continue;
            }
        };
        let _ = write_now(&line);
        let has_caught_up = QUEUED_BYTES.fetch_sub(line.len(), Ordering::Relaxed) == line.len();
        let drops = dropped_lines();
        if has_caught_up && drops > reported_drops {
            tracing::warn!("{} lines of this log were dropped, because it was not being read", drops - reported_drops);
            reported_drops = drops;
        }
    }
}
