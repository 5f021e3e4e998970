//! Random threads against upstreams that know the truth about every value, with no I/O and simulated time.
//!
//! A thread changes model, account and transport, meets forged and foreign values, and suffers restarts, cuts and
//! rejections in any envelope at any moment. `FERRODEX_SIMULATED_THREADS` says how many run, and each is its own seed.

mod codex;
mod proxy;
mod upstreams;

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::config::Config;
use crate::custody::ledger::Knowledge;
use crate::custody::token::tests::token;
use codex::{Codex, Ending};
use proxy::Session;
use upstreams::{Fault, Origin};

const NATIVE: &str = "gpt-5.5";
const MODELS: [&str; 6] = [NATIVE, NATIVE, NATIVE, "api/m", "gateway/m", "chat/m"];
const ACCOUNTS: [&str; 2] = ["a", "b"];

struct World {
    rng: Rng,
    now: Timestamp,
    config: Arc<Config>,
    /// What survives a restart.
    ledger: Knowledge,
    /// Where each value really came from.
    origins: HashMap<String, Origin>,
    codex: Codex,
    session: Session,
    /// What goes wrong with the current request, whatever it holds.
    fault: Option<Fault>,
    /// The whole input of the latest send, as its upstream saw it.
    last_input: String,
}

fn config(send_budget: usize) -> Arc<Config> {
    let provider = |adapter: &str, name: &str| json!({"adapter": adapter, "baseUrl": format!("https://{name}.example/v1"), "apiKey": format!("key-of-{name}")});
    let mut api = provider("openai-responses", "api");
    api["quirks"] = json!(["openai-backed"]);
    let providers = json!({"api": api, "gateway": provider("openai-responses", "gateway"), "chat": provider("openai-chat", "chat")});
    let file = json!({"sendBudget": send_budget, "providers": providers}).to_string();
    Arc::new(Config::parse(file.as_bytes(), &|_| None).unwrap())
}

impl World {
    fn new(seed: u64, configs: &[Arc<Config>]) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            config: Arc::clone(rng.choice(configs).unwrap()),
            codex: Codex::new(rng.bool()),
            rng,
            now: Timestamp::UNIX_EPOCH,
            ledger: Knowledge::default(),
            origins: HashMap::new(),
            session: Session::default(),
            fault: None,
            last_input: String::new(),
        }
    }

    fn live(&mut self) {
        for _ in 0..self.rng.usize(2..8) {
            match self.rng.u8(..10) {
                0..3 => self.codex.model = self.rng.choice(MODELS).unwrap(),
                3 => (self.codex.account, self.session) = (self.rng.choice(ACCOUNTS).unwrap(), Session::default()),
                4 => self.session = Session::default(),
                5 => self.now += SignedDuration::from_mins(self.rng.i64(0..30)),
                _ => {}
            }
            for _ in 0..self.rng.usize(..3) {
                let item = self.stray_item();
                self.codex.history.push(item);
            }
            self.fault = (self.rng.u8(..3) == 0).then(|| Fault::any(&mut self.rng));
            let (is_disturbed, compacts) = (self.fault.is_some(), self.rng.u8(..12) == 0);
            let ending = self.converse(compacts);
            assert!(is_disturbed || ending == Ending::Completed, "an undisturbed turn ended as {ending:?}");
        }

        // Much later, and back where it began, the thread has lost nothing that the backend issued to it.
        self.now += SignedDuration::from_hours(24 * 365);
        (self.codex.model, self.codex.account, self.session) = (NATIVE, ACCOUNTS[0], Session::default());
        let owed: Vec<String> = codex::blobs(self.codex.history.iter())
            .filter(|blob| self.origins.get(blob).is_some_and(Origin::is_proven_at_home))
            .collect();
        assert_eq!(self.converse(false), Ending::Completed, "the thread did not recover");
        for blob in owed {
            assert!(self.last_input.contains(&blob), "a proven value was lost for good: {blob}");
        }
    }

    /// What comes into a thread from other agents, or from its life before the proxy.
    fn stray_item(&mut self) -> Value {
        let (slot, source) = (self.rng.u8(..8), self.rng.u8(..8));
        let value = match source {
            0..3 if slot < 5 && !self.codex.messages.is_empty() => {
                self.rng.choice(&self.codex.messages).unwrap().clone()
            }
            3 => format!("gAAAAA{}", "A".repeat(189)),
            4 | 5 => token(&mut self.rng),
            _ => {
                let account = self.rng.choice(ACCOUNTS).unwrap();
                self.mint("openai", account, false)
            }
        };
        let (id, sealed) = (self.rng.u64(..), json!({"type": "encrypted_content", "encrypted_content": value}));
        match slot {
            0..5 => json!({"type": "agent_message", "content": [{"type": "input_text", "text": "Payload:\n"}, sealed]}),
            5 | 6 => json!({"type": "reasoning", "id": format!("rs_{id}"), "summary": [], "encrypted_content": value}),
            _ => json!({"type": "compaction", "id": format!("cmp_{id}"), "encrypted_content": value}),
        }
    }
}

#[test]
fn every_thread_survives() {
    let threads: u64 = std::env::var("FERRODEX_SIMULATED_THREADS").map_or(2000, |count| count.parse().unwrap());
    let configs = [2, 3, 6].map(config);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for first in 0..cores as u64 {
            let configs = &configs;
            scope.spawn(move || {
                for seed in (first..threads).step_by(cores) {
                    let life = std::panic::AssertUnwindSafe(|| World::new(seed, configs).live());
                    assert!(std::panic::catch_unwind(life).is_ok(), "the thread with seed {seed} failed");
                }
            });
        }
    });
}
