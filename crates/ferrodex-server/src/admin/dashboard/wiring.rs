//! Says whether each client points at this proxy, and what to run if it does not.

use ferrodex_wire::ClientKind;

use super::page::Tone;
use crate::options::{Wiring, WiringProbe};

/// `ferrodex start` alone fails while a proxy has the port, and a proxy is serving this page.
pub(super) const HOW_TO_WIRE: &str = "`ferrodex stop` and then `ferrodex start`";

pub(super) struct ClientWiring {
    pub(super) state: Option<Wiring>,
    pub(super) tone: Tone,
    /// Commands are between backticks.
    pub(super) sentence: String,
}

/// The wiring of Codex and of Claude Code.
pub(super) async fn of_clients(WiringProbe(probe): WiringProbe) -> [ClientWiring; 2] {
    let states = tokio::task::spawn_blocking(move || [probe(ClientKind::Codex), probe(ClientKind::ClaudeCode)]).await;
    let [codex, claude] = states.unwrap_or_default();
    // If one is wired, `ferrodex start` is running and has passed the other over, so running it again would not help.
    let is_started = [codex, claude].contains(&Some(Wiring::Wired));
    let remedy = |launcher: &str| match is_started {
        true => format!("`ferrodex {launcher}` runs it through ferrodex"),
        false => format!("run {HOW_TO_WIRE}"),
    };
    [ClientWiring::new("Codex", codex, &remedy("codex")), ClientWiring::new("Claude Code", claude, &remedy("claude"))]
}

impl ClientWiring {
    fn new(client: &str, state: Option<Wiring>, remedy: &str) -> Self {
        let (tone, sentence) = match state {
            Some(Wiring::Wired) => (Tone::Good, format!("{client} is wired to ferrodex")),
            Some(Wiring::Unwired) => (Tone::Idle, format!("{client} is not wired; {remedy}")),
            Some(Wiring::Stale) => {
                (Tone::Bad, format!("{client} points at a ferrodex that has stopped; run `ferrodex restore`"))
            }
            Some(Wiring::Lost) => {
                (Tone::Bad, format!("{client}'s config no longer points at ferrodex; run `ferrodex restart`"))
            }
            Some(Wiring::Connected) => {
                (Tone::Idle, format!("{client} is connected to a gateway, so its turns do not show here"))
            }
            None => (Tone::Warn, format!("{client}'s config cannot be read; see `ferrodex status`")),
        };
        Self { state, tone, sentence }
    }
}
