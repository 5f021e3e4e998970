//! Repairs Codex's threads on disk, so that Codex can resume them without a proxy.
//!
//! - [`threads`] finds the thread files, reads and replaces them, and locks Codex out meanwhile.
//! - [`forks`] knows which files continue which.
//! - [`line`](mod@line) repairs one line of a file. `ferrodex_core::custody::repair` decides how each item changes.
//! - [`envelopes`] repairs, without being asked, the threads that a routed model compacted.
//! - [`backup`] saves a file before its repair, and undoes the repair.
//!
//! Repairs do blocking I/O, so async code must go through [`with_repairer`].

pub(crate) mod backup;
pub(crate) mod envelopes;
mod forks;
mod line;
pub(crate) mod threads;

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::custody::ledger::{LedgerQuery, LedgerView};
use ferrodex_core::custody::repair::{Damage, HistoryRepairer};
use ferrodex_server::config::file;
use ferrodex_store::{Database, Error, Store};
use tokio::runtime::Handle;

use self::backup::{FingerprintWriter, PendingBackup};
use self::threads::{ThreadFile, ThreadFiles};
use crate::clients::codex::CodexInstall;
use crate::home::Home;
use crate::terminal::Progress;

/// A longer line is copied unchanged, since Codex could not send that much in a request anyway.
const MAX_LINE_BYTES: u64 = 512 << 20;

/// What is wrong with one thread.
#[derive(Default)]
pub(crate) struct DamageReport {
    /// The number of items with each kind of damage.
    pub(crate) counts: BTreeMap<Damage, usize>,
    /// Whether the repair makes some line longer, which moves the lines after it.
    line_grows: bool,
}

/// Checks and repairs Codex's thread files, using what the ledger knows about the opaque values in them.
pub(crate) struct ThreadRepairer {
    pub(crate) home: Home,
    pub(crate) threads: ThreadFiles,
    config: ResolvedConfig,
    /// `None` if there is no database yet.
    store: Option<Store>,
    runtime: Handle,
}

/// Opens the store, finds Codex's threads, and runs `work` on a thread that may block.
pub(crate) async fn with_repairer<T: Send + 'static>(
    home: &Home,
    work: impl FnOnce(&ThreadRepairer) -> Result<T> + Send + 'static,
) -> Result<T> {
    // An invalid config must not prevent a repair, which users need when they go back to plain Codex. The defaults
    // are enough unless the config gives the native provider an unusual URL.
    let config = file::read(&home.config_file()).unwrap_or_default();
    let settings = home.server_options().store_settings(&config);
    // `Store::open` would migrate a shared database while older replicas still use it, so that case is refused first.
    // A database that is merely unreachable is no obstacle, because the store works without it.
    if settings.location.is_shared()
        && let Err(Error::Open(error)) = Database::open_for_command(&settings.location).await
    {
        return Err(error.into());
    }
    let store = if settings.location.may_exist() { Some(Store::open(settings).await?) } else { None };
    let threads = ThreadFiles::find(&CodexInstall::locate()?)?;
    let repairer =
        ThreadRepairer { home: home.clone(), threads, config, store: store.clone(), runtime: Handle::current() };
    let outcome = tokio::task::spawn_blocking(move || work(&repairer)).await;
    if let Some(store) = store {
        store.close().await;
    }
    outcome?
}

/// Counts the threads that `ferrodex repair --all` would change. This reads every thread in full. It never
/// returns 0 after a check that could not finish.
pub(crate) async fn count_damaged(home: &Home) -> Result<usize> {
    with_repairer(home, |repairer| {
        let total_bytes = repairer.threads.openai_threads().map(|thread| thread.size).sum();
        let mut progress = Progress::new("Reading threads", total_bytes);
        let mut damaged = 0;
        let mut unreadable = None;
        for thread in repairer.threads.openai_threads() {
            let report =
                repairer.check(thread, &mut progress).with_context(|| format!("cannot check thread {}", thread.id));
            match report {
                Ok(report) => damaged += usize::from(!report.counts.is_empty()),
                Err(error) => unreadable = Some(error),
            }
        }
        repairer.ensure_ledger_was_read()?;
        unreadable.filter(|_| damaged == 0).map_or(Ok(damaged), Err)
    })
    .await
}

impl ThreadRepairer {
    /// Reports what a repair of the thread would change, without writing anything.
    pub(crate) fn check(&self, thread: &ThreadFile, progress: &mut Progress) -> Result<DamageReport> {
        self.copy_repaired(thread, &mut io::sink(), progress)
    }

    /// Fails if the checks so far may have missed a value that only the ledger knows to be refused.
    pub(crate) fn ensure_ledger_was_read(&self) -> Result<()> {
        let Some((store, error)) = self.store.as_ref().and_then(|store| Some((store, store.lookup_error()?))) else {
            return Ok(());
        };
        bail!(
            "the check is partial, because {} cannot be read: {error}; make it readable, and run this again",
            store.location()
        )
    }

    /// Backs the thread up and repairs it. If anything fails, the thread stays as it was.
    pub(crate) fn repair(&self, thread: &ThreadFile, progress: &mut Progress) -> Result<()> {
        let _lock = self.threads.lock(thread)?;
        backup::remove_unused(&self.home, thread)?;
        let backup = PendingBackup::create(&self.home, thread)?;
        thread.replace(|file| {
            let mut writer = FingerprintWriter::new(file);
            let report = self.copy_repaired(thread, &mut writer, progress)?;
            ensure!(
                !(report.line_grows && self.threads.has_forks(thread)),
                "a line would grow, and its forks would lose their last items; resume it with `ferrodex codex`"
            );
            backup.write_record(writer.finish(), &report)
        })?;
        backup.keep();
        Ok(())
    }

    /// Copies the thread's lines to `writer`, repairing those that are damaged.
    fn copy_repaired(
        &self,
        thread: &ThreadFile,
        writer: &mut impl Write,
        progress: &mut Progress,
    ) -> Result<DamageReport> {
        let mut reader = thread.read(|bytes| progress.advance(bytes))?;
        let mut history = HistoryRepairer::new(&self.config, self.threads.ids_that_replay(thread));
        let mut report = DamageReport::default();
        let mut at_line_start = true;
        loop {
            let mut line = Vec::new();
            if reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
                return Ok(report);
            }
            let line = Bytes::from(line);
            // A line that exceeds the limit arrives in pieces, and the later pieces must not be parsed as records.
            let repaired =
                if at_line_start { line::repair_line(&line, &mut history, |query| self.lookup(query)) } else { None };
            at_line_start = line.ends_with(b"\n");

            let Some((repaired_line, damages)) = repaired else {
                writer.write_all(&line)?;
                continue;
            };
            for damage in damages {
                *report.counts.entry(damage).or_default() += 1;
            }
            report.line_grows |= repaired_line.len() > line.len();
            writer.write_all(&repaired_line)?;
        }
    }

    fn lookup(&self, query: &LedgerQuery) -> LedgerView {
        match &self.store {
            Some(store) => self.runtime.block_on(store.lookup(query)),
            None => LedgerView::default(),
        }
    }
}
