//! Heals Codex's threads on disk, so that Codex can resume them with no proxy.
//!
//! - [`threads`] finds the files, reads and writes them, and keeps Codex out meanwhile.
//! - [`line`] heals one line of a file. What an item needs is for `ferrodex_core::custody::repair` to say.
//! - [`backup`] keeps the file as it was, and puts it back.
//!
//! Only [`with_clinic`] may be called on the async thread.

pub(crate) mod backup;
mod line;
pub(crate) mod threads;

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};

use anyhow::{Result, ensure};
use bytes::Bytes;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::custody::ledger::{LedgerQuery, LedgerView};
use ferrodex_core::custody::repair::{Damage, HistoryRepairer};
use ferrodex_store::{Database, Error, Store};
use tokio::runtime::Handle;

use self::backup::Fingerprinting;
use self::threads::{Thread, Threads};
use crate::clients::codex::Codex;
use crate::daemon::proxy;
use crate::home::Home;
use crate::terminal::Progress;

/// A longer line is copied unread. Codex could not send what it holds.
const MAX_LINE: u64 = 512 << 20;

/// What is wrong with a thread.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) faults: BTreeMap<Damage, usize>,
    /// Whether some line cannot be healed within its length, which moves the lines after it.
    pub(crate) grows: bool,
}

/// Codex's threads, and all that is known of the values in them.
pub(crate) struct Clinic {
    pub(crate) home: Home,
    pub(crate) threads: Threads,
    config: ResolvedConfig,
    store: Option<Store>,
    runtime: Handle,
}

/// Runs `work` on a thread that may block.
pub(crate) async fn with_clinic<T: Send + 'static>(
    home: &Home,
    work: impl FnOnce(&Clinic) -> Result<T> + Send + 'static,
) -> Result<T> {
    // A broken config must not keep anyone from leaving. All that it adds is a native URL other than the usual ones.
    let config = ferrodex_server::config::file::read(&home.config_file()).unwrap_or_default();
    let settings = proxy::options(home, None).store_settings(&config);
    // A store would upgrade the replicas' database under them. One that is only away, it does without.
    if settings.location.is_shared()
        && let Err(Error::Open(refusal)) = Database::open_up_to_date(&settings.location).await
    {
        return Err(refusal.into());
    }
    let store = if settings.location.may_exist() { Some(Store::open(settings).await?) } else { None };
    let threads = Threads::find(&Codex::locate()?)?;
    let clinic = Clinic { home: home.clone(), threads, config, store: store.clone(), runtime: Handle::current() };
    let outcome = tokio::task::spawn_blocking(move || work(&clinic)).await;
    if let Some(store) = store {
        store.close().await;
    }
    outcome?
}

/// How many threads `ferrodex repair --all` would change. It reads them all.
pub(crate) async fn count_in_need(home: &Home) -> Result<usize> {
    with_clinic(home, |clinic| {
        let mut progress = Progress::new("Reading threads", clinic.threads.ours().map(|thread| thread.size).sum());
        let is_sick = |thread: &&Thread| clinic.examine(thread, &mut progress).is_ok_and(|it| !it.faults.is_empty());
        Ok(clinic.threads.ours().filter(is_sick).count())
    })
    .await
}

impl Clinic {
    pub(crate) fn examine(&self, thread: &Thread, progress: &mut Progress) -> Result<Findings> {
        self.heal(thread, thread.read(|bytes| progress.advance(bytes))?, &mut io::sink())
    }

    /// Backs the thread up and heals it. If anything fails, the thread stays as it was.
    pub(crate) fn treat(&self, thread: &Thread, progress: &mut Progress) -> Result<()> {
        let _lock = self.threads.lock(thread)?;
        let backup = backup::Draft::take(&self.home, thread)?;
        thread.replace(|file| {
            let mut healed = Fingerprinting::new(file);
            let findings = self.heal(thread, thread.read(|bytes| progress.advance(bytes))?, &mut healed)?;
            ensure!(
                !(findings.grows && self.threads.is_forked(thread)),
                "a line would grow, and its forks would lose their last items; resume it with `ferrodex codex`"
            );
            backup.describe(&healed.finish(), findings.grows)
        })?;
        backup.keep();
        Ok(())
    }

    fn heal(&self, thread: &Thread, mut lines: impl BufRead, healed: &mut impl Write) -> Result<Findings> {
        let mut healer = HistoryRepairer::new(&self.config, self.threads.readers_of(thread));
        let (mut findings, mut is_line_start) = (Findings::default(), true);
        loop {
            let mut line = Vec::new();
            if lines.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? == 0 {
                return Ok(findings);
            }
            let line = Bytes::from(line);
            let is_whole = std::mem::replace(&mut is_line_start, line.ends_with(b"\n"));
            match is_whole.then(|| line::heal(&line, &mut healer, |query| self.lookup(query))).flatten() {
                Some((cured, faults)) => {
                    faults.into_iter().for_each(|fault| *findings.faults.entry(fault).or_default() += 1);
                    findings.grows |= cured.len() > line.len();
                    healed.write_all(&cured)?;
                }
                None => healed.write_all(&line)?,
            }
        }
    }

    fn lookup(&self, query: &LedgerQuery) -> LedgerView {
        self.store.as_ref().map(|store| self.runtime.block_on(store.lookup(query))).unwrap_or_default()
    }
}
