//! The lines of a thread's file, as `ferrodex repair` reads and heals them.
#![no_main]

#[path = "../../crates/ferrodex/src/repair/line.rs"]
mod line;

use std::sync::LazyLock;

use bytes::Bytes;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::custody::ledger::LedgerView;
use ferrodex_core::custody::repair::HistoryRepairer;
use serde_json::value::RawValue;

static CONFIG: LazyLock<ResolvedConfig> = LazyLock::new(ResolvedConfig::default);

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let healed = heal(file);
    assert_eq!(heal(&healed), healed, "a second repair changed more");
});

fn heal(file: &[u8]) -> Vec<u8> {
    let (mut healer, mut healed) = (HistoryRepairer::new(&CONFIG, Vec::new()), Vec::new());
    for old in file.split_inclusive(|&byte| byte == b'\n').map(Bytes::copy_from_slice) {
        let Some((new, _)) = line::heal(&old, &mut healer, |_| LedgerView::default()) else {
            healed.extend(old);
            continue;
        };
        serde_json::from_slice::<&RawValue>(&new).expect("a healed line is not JSON");
        assert!(new.len() >= old.len(), "a line shrank, which moves the lines after it");
        assert_eq!(new.iter().position(|&byte| byte == b'\n'), old.ends_with(b"\n").then(|| new.len() - 1));
        healed.extend(new);
    }
    healed
}
