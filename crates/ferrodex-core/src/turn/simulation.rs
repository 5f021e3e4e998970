//! Random threads against upstreams that know the truth about every value, with no I/O and simulated time.
//!
//! A thread changes model, account and transport, meets forged and foreign values, and suffers restarts, cuts and
//! rejections in any envelope at any moment. Its combos and key pools meet limits, outages and empty balances. A rule
//! redirects one of its models, and it may be inside a fence.
//! `FERRODEX_SIMULATED_THREADS` says how many run, and each is its own seed. `hostile` has a second simulation,
//! of refusals in unknown words.

mod cache;
mod codex;
mod hostile;
mod outages;
mod proxy;
mod upstreams;

use std::collections::HashMap;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::config::ResolvedConfig;
use crate::custody::ledger::LedgerView;
use crate::custody::token::tests::token;
use crate::health::HealthTable;
use cache::PromptCache;
use codex::{Codex, Ending};
use outages::Outages;
use proxy::Session;
use upstreams::{Fault, Origin};

/// The binary uses this allocator too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NATIVE: &str = "gpt-5.5";
const BEDROCK: &str = "bedrock/amazon.nova-pro-v1:0";
const VERTEX: &str = "vertex/gemini-3-pro";
const MODELS: [&str; 9] = [NATIVE, NATIVE, NATIVE, "api/m", "gateway/m", "chat/m", BEDROCK, VERTEX, REDIRECTED.0];
/// A model id, and the combo that a rule puts in its place.
const REDIRECTED: (&str, &str) = ("chat/redirected", "combo/random");
const FENCED_PROJECT: &str = "/src/secret";
const INSIDE_THE_FENCE: [&str; 3] = ["openai", "gateway", "bedrock"];
/// Each is named after its strategy.
const COMBOS: [(&str, [&str; 3]); 5] = [
    ("failover", ["openai", "chat", "api"]),
    ("round-robin", ["gateway", "openai", "chat"]),
    ("random", ["api", "gateway", "openai"]),
    ("least-used", ["chat", "api", "gateway"]),
    ("reset-window", ["openai", "api", "gateway"]),
];
const COMBO_IDS: [&str; 5] =
    ["combo/failover", "combo/round-robin", "combo/random", "combo/least-used", "combo/reset-window"];
const MAX_REPORTED_SEEDS: usize = 20;
const KEYS: [&str; 2] = ["first-key", "second-key"];
const ACCOUNTS: [&str; 2] = ["a", "b"];

struct World {
    rng: Rng,
    now: Timestamp,
    config: Arc<ResolvedConfig>,
    /// What survives a restart.
    ledger: LedgerView,
    /// Where each value really came from.
    origins: HashMap<String, Origin>,
    codex: Codex,
    session: Session,
    health: Arc<HealthTable>,
    outages: Outages,
    /// What goes wrong with the current request, whatever it holds.
    fault: Option<Fault>,
    /// The whole input of the latest send, as its upstream saw it.
    last_input: String,
    prompt_cache: PromptCache,
    is_fenced: bool,
    /// The thread's project, until a request has named it. Later requests name none.
    unstated_project: Option<&'static str>,
}

fn config(send_budget: usize) -> Arc<ResolvedConfig> {
    let provider = |adapter: &str, name: &str| json!({"adapter": adapter, "baseUrl": format!("https://{name}.example/v1"), "apiKey": KEYS[0]});
    let mut api = provider("openai-responses", "api");
    api["quirks"] = json!(["openai-backed"]);
    let mut providers = json!({"api": api, "gateway": provider("openai-responses", "gateway"), "chat": provider("openai-chat", "chat")});
    providers["bedrock"] = json!({"region": "us-east-1", "apiKey": KEYS[0]});
    providers["vertex"] = json!({"apiKey": KEYS[0]});
    for (name, strategy) in [("api", "fill-first"), ("gateway", "round-robin")] {
        providers[name]["apiKeyPool"] = KEYS.map(|key| json!({"key": key})).into();
        providers[name]["apiKeyPoolStrategy"] = strategy.into();
    }
    let target = |provider| json!({"provider": provider, "model": if provider == "openai" { NATIVE } else { "m" }});
    let combo = |(strategy, providers): (&str, [&'static str; 3])| {
        let max_wait_ms = if send_budget == 3 { 5000 } else { 0 };
        (
            strategy.to_owned(),
            json!({"strategy": strategy, "targets": providers.map(target), "waitForCooldownMs": max_wait_ms}),
        )
    };
    let combos: Value = COMBOS.into_iter().map(combo).collect();
    let file = json!({"sendBudget": send_budget, "providers": providers, "combos": combos,
        "routingRules": [{"when": {"model": REDIRECTED.0}, "use": REDIRECTED.1}],
        "fences": [{"project": FENCED_PROJECT, "allow": INSIDE_THE_FENCE}]})
    .to_string();
    Arc::new(ResolvedConfig::parse(file.as_bytes(), &|_| None).unwrap())
}

impl World {
    fn new(seed: u64, configs: &[Arc<ResolvedConfig>]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let is_fenced = rng.u8(..4) == 0;
        Self {
            is_fenced,
            unstated_project: Some(if is_fenced { FENCED_PROJECT } else { "/src/open" }),
            config: Arc::clone(rng.choice(configs).unwrap()),
            codex: Codex::new(rng.bool()),
            rng,
            now: Timestamp::UNIX_EPOCH,
            ledger: LedgerView::default(),
            origins: HashMap::new(),
            session: Session::default(),
            health: Arc::new(HealthTable::new(seed)),
            outages: Outages::default(),
            fault: None,
            last_input: String::new(),
            prompt_cache: PromptCache::default(),
        }
    }

    fn live(&mut self) {
        for _ in 0..self.rng.usize(2..8) {
            let change = self.rng.u8(..14);
            if matches!(change, 3 | 5) {
                self.outages.set_affinity(None);
            }
            match change {
                0..3 => self.codex.model = self.rng.choice(MODELS).unwrap(),
                3 => (self.codex.account, self.session) = (self.rng.choice(ACCOUNTS).unwrap(), Session::default()),
                4 => self.session = Session::default(),
                5 => self.now += SignedDuration::from_mins(self.rng.i64(0..30)),
                6..10 => self.codex.model = self.rng.choice(COMBO_IDS).unwrap(),
                _ => {}
            }
            for _ in 0..self.rng.usize(..3) {
                let item = self.stray_item();
                self.codex.history.push(item);
            }
            while self.rng.u8(..3) == 0 {
                self.begin_outage();
            }
            self.fault = (self.rng.u8(..3) == 0).then(|| Fault::any(&mut self.rng));
            let (is_disturbed, compacts) = (self.fault.is_some() || !self.can_be_served(), self.rng.u8(..12) == 0);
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
            3 => malformed_token(),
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

/// Starts as OpenAI's ciphertext does, but has the wrong length.
fn malformed_token() -> String {
    format!("gAAAAA{}", "A".repeat(189))
}

fn seeds() -> Range<u64> {
    let number = |name, default: u64| std::env::var(name).map_or(default, |number| number.parse().unwrap());
    let first = number("FERRODEX_FIRST_SEED", 0);
    first..first + number("FERRODEX_SIMULATED_THREADS", 2000)
}

/// Runs `simulate` for each seed, on all cores. Returns what each core has collected.
fn for_each_seed<T: Default + Send>(simulate: impl Fn(u64, &mut T) + Sync) -> Vec<T> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let run_share = |core: usize| {
        let mut collected = T::default();
        let fails =
            |seed: &u64| std::panic::catch_unwind(AssertUnwindSafe(|| simulate(*seed, &mut collected))).is_err();
        let failed: Vec<u64> = seeds()
            .skip(core)
            .step_by(cores)
            .filter(fails)
            .inspect(|seed| eprintln!("seed {seed} failed"))
            .take(MAX_REPORTED_SEEDS)
            .collect();
        assert!(failed.is_empty(), "the threads with the seeds {failed:?} failed");
        collected
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|core| scope.spawn(move || run_share(core))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    })
}

#[test]
fn every_thread_survives() {
    let configs = [2, 3, 6].map(config);
    let comparison_counts = for_each_seed(|seed, count: &mut usize| {
        let mut world = World::new(seed, &configs);
        world.live();
        *count += world.prompt_cache.comparison_count;
    });
    assert!(comparison_counts.iter().sum::<usize>() >= seeds().count() / 10, "too few prompts were compared");
}

#[test]
fn a_thread_goes_from_gpt_to_bedrock_to_vertex_and_back_and_each_gets_its_own_reasoning() {
    let configs = [config(6)];
    for seed in 0..20 {
        let mut world = World { is_fenced: false, unstated_project: None, ..World::new(seed, &configs) };
        for (model, provider) in
            [(NATIVE, "openai"), (BEDROCK, "bedrock"), (VERTEX, "vertex"), (BEDROCK, "bedrock"), (NATIVE, "openai")]
        {
            world.codex.model = model;
            assert_eq!(world.converse(false), Ending::Completed);
            let is_own = |origin: &Origin| matches!(origin, Origin::Minted { provider: home, .. } if *home == provider);
            let issued: Vec<String> =
                world.origins.iter().filter(|(_, origin)| is_own(origin)).map(|(value, _)| value.clone()).collect();
            assert_eq!(world.converse(false), Ending::Completed);
            assert!(!issued.is_empty() && issued.iter().all(|value| world.last_input.contains(value)), "{model}");
        }
    }
}
