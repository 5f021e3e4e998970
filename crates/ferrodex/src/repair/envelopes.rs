//! Opens the envelopes in Codex's threads whenever Codex stops going through ferrodex.
//!
//! A routed model's compaction is stored in a thread as an `fdx1:` envelope, which OpenAI would refuse on every later
//! turn. So each thread that has one is repaired, with a backup. Only the files that changed since the last time are
//! read, and one that cannot be repaired now is tried again the next time.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use ferrodex_core::custody::envelope::FERRODEX_PREFIX;
use ferrodex_core::custody::repair::Damage;
use ferrodex_core::display::counted;
use ferrodex_server::atomic::{self, Mode};
use serde::{Deserialize, Serialize};

use super::threads::{ThreadFile, ThreadFiles};
use super::{ThreadRepairer, with_repairer};
use crate::clients::codex::CodexInstall;
use crate::home::Home;
use crate::terminal::{self, Progress};

/// Some file systems store the time of a change only this precisely.
const TIME_PRECISION: Duration = Duration::from_secs(2);
const READ_BYTES: u64 = 1 << 20;

/// How far the threads have been checked. This is the stored format of `envelopes.json`.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CheckState {
    codex_home: PathBuf,
    /// The files that have not changed since then need no look, unless they are pending.
    checked_until: Option<SystemTime>,
    /// The names of the threads that could not be repaired.
    pending: BTreeSet<String>,
}

/// Opens the envelopes, and tells the user what happened.
pub(crate) async fn open_and_report(home: &Home) {
    open(home).await.into_iter().for_each(terminal::eprint);
}

/// Opens the envelopes, and returns the lines to print. A failure is one of them, since the caller has other work.
pub(crate) async fn open(home: &Home) -> Vec<String> {
    open_all(home).await.unwrap_or_else(|error| {
        vec![format!(
            "warning: a thread that a routed model compacted may not resume in plain Codex: {error:#}; run `ferrodex \
             repair --all --write`"
        )]
    })
}

/// Returns the lines to print.
async fn open_all(home: &Home) -> Result<Vec<String>> {
    let codex = CodexInstall::locate()?;
    if !codex.home.is_dir() {
        return Ok(Vec::new());
    }
    let state_file = home.data_dir().join("envelopes.json");
    let mut state = CheckState {
        codex_home: codex.home.clone(),
        checked_until: Some(SystemTime::now() - TIME_PRECISION),
        pending: BTreeSet::new(),
    };
    let earlier = fs::read(&state_file).ok().and_then(|bytes| serde_json::from_slice::<CheckState>(&bytes).ok());
    // A check that lies in the future was made before the clock went back.
    let still_holds =
        |earlier: &CheckState| earlier.codex_home == codex.home && earlier.checked_until <= state.checked_until;
    let earlier = earlier.filter(still_holds).unwrap_or_default();
    let names = tokio::task::spawn_blocking(move || threads_with_envelopes(&codex, &earlier)).await??;

    let mut lines = Vec::new();
    if !names.is_empty() {
        (lines, state.pending) = with_repairer(home, move |repairer| Ok(repair_threads(repairer, &names))).await?;
    }
    atomic::write(&state_file, &serde_json::to_vec(&state)?, Mode::Private)?;
    Ok(lines)
}

fn threads_with_envelopes(codex: &CodexInstall, earlier: &CheckState) -> Result<BTreeSet<String>> {
    let needs_look = |thread: &&ThreadFile| {
        let modified = thread.path.metadata().and_then(|metadata| metadata.modified()).ok();
        earlier.pending.contains(&thread.name) || modified.is_none() || modified > earlier.checked_until
    };
    let threads = ThreadFiles::find(codex)?;
    let changed = threads.openai_threads().filter(needs_look);
    Ok(changed.filter(|thread| has_envelope(thread).unwrap_or(true)).map(|thread| thread.name.clone()).collect())
}

/// Whether the thread has a JSON string that starts like an envelope.
fn has_envelope(thread: &ThreadFile) -> Result<bool> {
    let start = format!("\"{FERRODEX_PREFIX}");
    let mut reader = thread.read(|_| {})?;
    let mut window = Vec::new();
    while reader.by_ref().take(READ_BYTES).read_to_end(&mut window)? > 0 {
        if memchr::memmem::find(&window, start.as_bytes()).is_some() {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(start.len()));
    }
    Ok(false)
}

/// Returns the lines to print, and the names of the threads that could not be repaired.
fn repair_threads(repairer: &ThreadRepairer, names: &BTreeSet<String>) -> (Vec<String>, BTreeSet<String>) {
    // The proxy and its watcher may both get here, and must not take each other's lock on a thread for Codex's.
    let _lock =
        File::create(repairer.home.data_dir().join("envelopes.lock")).and_then(|file| file.lock().map(|()| file));
    let mut lines = Vec::new();
    let mut pending = BTreeSet::new();
    let mut repaired_count = 0;
    for thread in repairer.threads.all().iter().filter(|thread| names.contains(&thread.name)) {
        match repair_thread(repairer, thread) {
            Ok(was_repaired) => repaired_count += u64::from(was_repaired),
            Err(error) => {
                lines.push(format!(
                    "Thread {0} resumes only through ferrodex until you run `ferrodex repair {0} --write`, or ferrodex \
                     next starts or stops: {error:#}",
                    thread.id
                ));
                pending.insert(thread.name.clone());
            }
        }
    }
    if repaired_count > 0 {
        let threads = counted(repaired_count, "thread");
        lines.push(format!("Plain Codex can now resume {threads} that a routed model compacted. A backup was kept."));
    }
    (lines, pending)
}

/// Returns whether the thread needed the repair.
fn repair_thread(repairer: &ThreadRepairer, thread: &ThreadFile) -> Result<bool> {
    let mut progress = Progress::new("Opening summaries", 2 * thread.size);
    if !repairer.check(thread, &mut progress)?.counts.contains_key(&Damage::Summary) {
        return Ok(false);
    }
    repairer.repair(thread, &mut progress)?;
    Ok(true)
}
