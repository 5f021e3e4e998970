//! The lines of a thread's file, as `ferrodex repair` reads and repairs them.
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
    let repaired = repair(file);
    assert_eq!(repair(&repaired), repaired, "a second repair changed more");
});

fn repair(file: &[u8]) -> Vec<u8> {
    let (mut repairer, mut repaired) = (HistoryRepairer::new(&CONFIG, Vec::new()), Vec::new());
    for old in file.split_inclusive(|&byte| byte == b'\n').map(Bytes::copy_from_slice) {
        let Some((new, _)) = line::repair_line(&old, &mut repairer, |_| LedgerView::default()) else {
            repaired.extend(old);
            continue;
        };
        serde_json::from_slice::<&RawValue>(&new).expect("a repaired line is not JSON");
        assert!(new.len() >= old.len(), "a line shrank, which moves the lines after it");
        assert_eq!(new.iter().position(|&byte| byte == b'\n'), old.ends_with(b"\n").then(|| new.len() - 1));
        repaired.extend(new);
    }
    repaired
}
