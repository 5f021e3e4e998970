//! The parts of a turn, one at a time: `cargo bench -p ferrodex-bench`.
#![expect(clippy::unwrap_used, reason = "a benchmark that cannot do its work must fail")]

use std::sync::Arc;

use bytes::Bytes;
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use ferrodex_bench::wire::{Protocol, Wire};
use ferrodex_bench::workload::{Conversation, Script};
use ferrodex_core::catalog::KnownModels;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::custody::ledger::{Fact, LedgerEntry, LedgerQuery, LedgerWrite, Slot};
use ferrodex_core::digest::Digest;
use ferrodex_core::health::HealthTable;
use ferrodex_core::log::record::Outcome;
use ferrodex_core::memory::MemoryLimit;
use ferrodex_core::routing::{self, Caller};
use ferrodex_core::turn::{Action, AdmittedRequest, Client, Input, SocketStatus, Turn, TurnEnvironment, UpstreamEvent};
use ferrodex_store::{Store, StoreSettings};
use ferrodex_wire::ClientKind;
use ferrodex_wire::json::Document;
use ferrodex_wire::protocols::responses;
use ferrodex_wire::reply::ReplyFormat;
use jiff::Timestamp;
use serde_json::json;
use serde_json::value::RawValue;

const NOW: Timestamp = Timestamp::UNIX_EPOCH;
const DELTAS: usize = 1000;

fn request(history_bytes: usize) -> Bytes {
    Conversation::new(0, history_bytes, true, 0, false).body(&Script::default()).concat().into()
}

fn walk(criterion: &mut Criterion) {
    let (body, mut group) = (request(1_000_000), criterion.benchmark_group("walk"));
    group.throughput(Throughput::Bytes(body.len() as u64));
    group.bench_function("ferrodex", |bench| bench.iter(|| Document::parse(body.clone()).unwrap()));
    group.bench_function("serde_json", |bench| bench.iter(|| serde_json::from_slice::<&RawValue>(&body).unwrap()));
}

/// Polls `turn` until it has to wait or is done, as a driver with an empty ledger would. Returns whether it completed.
fn run(turn: &mut Turn) -> bool {
    let mut is_completed = false;
    loop {
        match turn.poll(NOW) {
            Action::Lookup(_) => turn.handle(Input::LookupDone(Box::default()), NOW),
            Action::Compute { .. } => turn.handle(Input::Compute(SocketStatus::default()), NOW),
            Action::Send(request) => request.body.into_chunks().for_each(drop),
            Action::ReadBuffered => turn.handle(Input::NothingBuffered, NOW),
            Action::Log(record) => is_completed = record.outcome == Outcome::Completed,
            Action::Wait { .. } | Action::Done(_) => return is_completed,
            _ => {}
        }
    }
}

/// A turn that has encoded `body` and awaits its reply.
fn sent(config: &Arc<ResolvedConfig>, body: &Bytes) -> Turn {
    let request = responses::read_request(Document::parse(body.clone()).unwrap().root()).unwrap();
    let route = routing::route(config, &KnownModels::default(), &request.model, &Caller::default());
    let client = Client { kind: ClientKind::Codex, ..Client::default() };
    let admitted = AdmittedRequest::new(request, client, route, ReplyFormat::Sse, NOW);
    let health = Arc::new(HealthTable::new(0));
    let environment = TurnEnvironment { config: Arc::clone(config), health, memory: MemoryLimit::default() };
    let mut turn = Turn::new(admitted, environment, NOW);
    run(&mut turn);
    turn
}

fn codecs(criterion: &mut Criterion) {
    let providers = [
        ("spliced", Protocol::Responses, json!({"adapter": "openai-responses", "quirks": ["openai-backed"]})),
        ("responses", Protocol::Responses, json!({"adapter": "openai-responses"})),
        ("chat", Protocol::Chat, json!({"adapter": "openai-chat"})),
        ("anthropic", Protocol::Anthropic, json!({"adapter": "anthropic"})),
        ("gemini", Protocol::Gemini, json!({"adapter": "google"})),
    ];
    let (large, small) = (request(1_000_000), request(0));
    for (name, protocol, mut provider) in providers {
        provider["baseUrl"] = "http://127.0.0.1:9".into();
        let config = json!({"providers": {"p": provider}}).to_string();
        let config = Arc::new(ResolvedConfig::parse(config.as_bytes(), &|_| None).unwrap());
        let script = Script { deltas: DELTAS, ..Script::default() };
        let mut wire = Wire::new(protocol, &script);
        let events = [wire.start(), script.reply().map(|delta| wire.delta(delta)).collect(), wire.finish()].concat();
        let payloads: Vec<Bytes> = events.into_iter().map(|(_, data)| data.into()).collect();

        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Bytes(large.len() as u64));
        group.bench_function("request", |bench| bench.iter(|| sent(&config, &large)));
        group.throughput(Throughput::Elements(DELTAS as u64));
        let answer = |mut turn: Turn| {
            for payload in &payloads {
                turn.handle(Input::Upstream(UpstreamEvent::Payload(payload.clone())), NOW);
            }
            turn.handle(Input::Upstream(UpstreamEvent::Closed), NOW);
            assert!(run(&mut turn));
        };
        group.bench_function("reply", |bench| {
            bench.iter_batched(|| sent(&config, &small), answer, BatchSize::SmallInput)
        });
    }
}

fn ledger(criterion: &mut Criterion) {
    let folder = tempfile::tempdir().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let location = ferrodex_store::DatabaseLocation::File(folder.path().join("ferrodex.db"));
    let settings = StoreSettings::new(location, &ResolvedConfig::default());
    let store = runtime.block_on(Store::open(settings)).unwrap();
    let keys = |count| (0..count).map(|_| Digest::of(&fastrand::u128(..).to_le_bytes())).collect::<Vec<_>>();
    let record = |keys: &[Digest]| {
        let facts = keys.iter().map(|&key| LedgerEntry { key, slot: Slot::Part, fact: Fact::Written }).collect();
        runtime.block_on(store.record(LedgerWrite { facts, ..LedgerWrite::default() }));
    };
    let look_up = |values| runtime.block_on(store.lookup(&LedgerQuery { values, ..LedgerQuery::default() }));
    let known = keys(200);
    record(&known);

    let mut group = criterion.benchmark_group("ledger");
    group.bench_function("200 known keys", |bench| bench.iter(|| assert_eq!(look_up(known.clone()).facts.len(), 200)));
    group.bench_function("200 new keys", |bench| bench.iter_batched(|| keys(200), look_up, BatchSize::SmallInput));
    group.bench_function("one entry", |bench| bench.iter(|| record(&keys(1))));
}

criterion_group!(benches, walk, codecs, ledger);
criterion_main!(benches);
