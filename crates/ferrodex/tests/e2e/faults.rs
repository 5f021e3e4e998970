//! The fault run: turns through upstreams that cut, stall and talk nonsense, while the proxy is killed at random.
//!
//! `FERRODEX_FAULT_TURNS` says how many turns there are. The faults are seeded; their timing is the machine's.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::custody::ledger::{Fact, LedgerQuery};
use ferrodex_core::digest::Digest;
use ferrodex_store::{Store, StoreSettings};
use ferrodex_testkit::items::{NATIVE, user};
use ferrodex_testkit::{Answer, Caller, Frame, Part, Reaction, Reply, Rig, Route, Transport, Upstream, WAIT_TIMEOUT};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::Notify;

use crate::{idle_rig, rig_with};

const THREADS: usize = 25;
const TURNS_PER_THREAD: usize = 4;
const ROUND: usize = THREADS * TURNS_PER_THREAD;
const BROKEN_PROMISES: [&str; 4] =
    ["hung turns", "doubled output", "cut-off answers called complete", "ledger entries lost"];

/// The words of the one answer that has this number.
fn words(number: &str) -> [String; 3] {
    ["first", "middle", "last"].map(|word| format!("{word}-{number} "))
}

/// Half of all answers go wrong. None of those holds all its words.
fn answer(rng: &mut Rng) -> Answer {
    let number = rng.u64(..).to_string();
    let mut parts: Vec<Part> = [Part::think("Hm.")].into_iter().chain(words(&number).map(Part::Text)).collect();
    let noise: Vec<u8> = (0..rng.usize(1..200)).map(|_| rng.u8(14..128)).collect();
    let fault = match rng.u8(..100) {
        0..50 => {
            parts.extend(rng.bool().then(|| Part::call("send_message", json!({"target": "a", "message": number}))));
            return Answer::Parts(parts);
        }
        50 => return Answer::Silence,
        51..56 => return Answer::error(429, "Slow down.").header("retry-after-ms", "20"),
        56..61 => return Answer::status(rng.u16(500..505), "<html>Bad gateway</html>"),
        61..64 => return Answer::status(200, String::from_utf8(noise).unwrap()),
        64..66 => Frame::Stall,
        66..80 => Frame::Cut,
        80..86 => Frame::End,
        86..89 => Frame::Close(1011, "Going away.".into()),
        89..92 => json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}).into(),
        92..96 => Frame::Raw([b"data: ", &noise[..], b"?\n\n"].concat()),
        _ => Frame::Raw(b"data: {\"type\":\"response.output_text.delta\",\"delta\":\"mid\n\n".into()),
    };
    // Garbage takes the place of a piece, and the stream goes on after it as if nothing were missing.
    let at = rng.usize(..parts.len());
    parts[at] = Part::Frame(fault);
    if at == 0 {
        parts.truncate(1);
        parts.push(Part::Frame(Frame::Cut));
    }
    Answer::Parts(parts)
}

#[derive(Default)]
struct Tally {
    counts: BTreeMap<&'static str, usize>,
    /// The opaque values that a client saw, and the anchors of the signatures that the store holds in their place.
    seen: LedgerQuery,
}

impl Tally {
    fn count(&mut self, what: &'static str, reply: &Reply) {
        let count = self.counts.entry(what).or_default();
        *count += 1;
        if BROKEN_PROMISES.contains(&what) && *count <= 3 {
            println!("{what}: {:?}, then {}", reply.text(), reply.ending());
        }
    }

    fn judge(&mut self, reply: &Reply, model: &str, was_killed: bool) {
        self.count("turns", reply);
        let deltas = reply.of("response.output_text.delta");
        let streamed: String = deltas.iter().map(|event| event["delta"].as_str().unwrap()).collect();
        // Messages that are translated into one are set apart by a blank line.
        let (streamed, text) = (streamed.replace('\n', ""), reply.text().replace('\n', ""));
        // A notice comes as one delta, and is no part of the answer.
        let first_delta = deltas.first().and_then(|event| event["delta"].as_str());
        let notice = first_delta.filter(|delta| delta.starts_with("[Notice from ferrodex]")).unwrap_or_default();
        let (streamed, text) = (streamed.replacen(notice, "", 1), text.replacen(notice, "", 1));
        let number = streamed.split(['-', ' ']).nth(1).unwrap_or_default();
        let whole = words(number).concat();
        // Whatever was left out, what did come is one answer's, in order and once.
        let mut left = whole.chars();
        let is_single = streamed.chars().all(|letter| left.any(|it| it == letter));
        let thoughts = reply.items().iter().filter(|item| item["type"] == "reasoning").count();
        if !is_single || thoughts > 1 || reply.of("response.created").len() > 1 || reply.endings() > 1 {
            self.count("doubled output", reply);
        }
        let outcome = match (reply.status >= 400 || reply.endings() > 0, reply.reaction()) {
            (false, _) if was_killed => "ended by a kill",
            (false, _) => "hung turns",
            (true, Reaction::Accepts) if streamed == whole && text == whole => "completed",
            (true, Reaction::Accepts) => "cut-off answers called complete",
            (true, _) => "failed with an error",
        };
        self.count(outcome, reply);

        let items = reply.items();
        for item in &items {
            let arguments = item["arguments"].as_str().and_then(|it| serde_json::from_str::<Value>(it).ok());
            let values = [&item["encrypted_content"], &arguments.as_ref().unwrap_or_default()["message"]];
            self.seen.values.extend(values.into_iter().filter_map(Value::as_str).map(|it| Digest::of(it.as_bytes())));
        }
        if let [thought, message, ..] = &items[..]
            && thought["type"] == "reasoning"
            && model == Route::Claude.model()
        {
            self.seen.reasoning.push(Digest::derive("anchor", [message["id"].as_str().unwrap().as_bytes()]));
        }
    }
}

/// What the threads of one round share.
struct Round<'a> {
    tally: &'a RefCell<Tally>,
    /// The proxy is killed when this comes down to 0.
    fuse: Cell<usize>,
    blown: Notify,
    is_killed: Cell<bool>,
}

impl Round<'_> {
    async fn converse(&self, caller: Caller, mut rng: Rng) {
        let mut history = Vec::new();
        for _ in (0..TURNS_PER_THREAD).take_while(|_| !self.is_killed.get()) {
            let models = Route::ALL.map(Route::model).into_iter().chain(["combo/plan", "combo/spread"]);
            let model = rng.choice(models.collect::<Vec<_>>()).unwrap();
            let via = rng.choice(Transport::STREAMS).unwrap();
            history.push(user("Go on."));
            let turn = tokio::time::timeout(WAIT_TIMEOUT, caller.salvage(via, caller.request(model, &history))).await;
            let was_killed = turn.is_ok() && self.is_killed.get();
            let reply = turn.unwrap_or_default();
            self.tally.borrow_mut().judge(&reply, model, was_killed);
            if reply.reaction() == Reaction::Accepts {
                history = reply.after(&history);
            }
            if self.fuse.replace(self.fuse.get().saturating_sub(1)) == 1 {
                self.blown.notify_one();
            }
        }
    }
}

async fn troubled_rig() -> Rig {
    let mut rig = idle_rig().await;
    for (seed, upstream) in (0..).zip(upstreams(&rig)) {
        let mut rng = Rng::with_seed(seed);
        upstream.answer_with(move |_| answer(&mut rng));
    }
    let targets = |ids: &[(&str, &str)]| -> Value {
        ids.iter().map(|(provider, model)| json!({"provider": provider, "model": model})).collect()
    };
    let config = &mut rig.config;
    config["combos"] = json!({
        "plan": {"cooldownMs": 30, "targets": targets(&[("openai", NATIVE), ("claude", "claude-sonnet-4-5"), ("chat", "m")])},
        "spread": {"strategy": "round-robin", "cooldownMs": 30, "waitForCooldownMs": 100,
                   "targets": targets(&[("gem", "gemini-3-pro"), ("gateway", "m"), ("backup", "m")])},
    });
    config["providers"]["chat"]["apiKeyPool"] = json!([{"key": "sk-test-chat"}, {"key": "sk-test-spare"}]);
    config["providers"]["gateway"]["retryOn429"] = json!({});
    config["providers"]["gem"]["transientRetryOn5xx"] = json!({"attempts": 2});
    config["stallTimeoutSec"] = 1.into();
    rig.start().await;
    rig
}

fn upstreams(rig: &Rig) -> [&Upstream; 6] {
    [&rig.native, &rig.chat, &rig.backup, &rig.claude, &rig.gemini, &rig.gateway]
}

/// Reads the ledger of a proxy that was killed, so that nothing was flushed for the occasion.
async fn lost_entries(rig: &Rig, seen: &LedgerQuery) -> usize {
    let location = ferrodex_store::DatabaseLocation::File(rig.home().join("ferrodex.db"));
    let settings = StoreSettings::new(location, &ResolvedConfig::default());
    let store = Store::open(settings).await.unwrap();
    let known = store.lookup(seen).await;
    store.close().await;
    let has_origin =
        |key: &&Digest| known.facts(key).iter().any(|fact| matches!(fact, Fact::Issued(_) | Fact::Written));
    seen.values.iter().filter(|key| !has_origin(key)).count()
        + seen.reasoning.iter().filter(|key| !known.reasoning.contains_key(key)).count()
}

#[tokio::test]
async fn no_fault_hangs_a_turn_doubles_output_hides_a_cut_or_loses_an_entry() {
    let turns: usize = std::env::var("FERRODEX_FAULT_TURNS").map_or(200, |count| count.parse().unwrap());
    let (mut rig, mut rng, tally) = (troubled_rig().await, Rng::with_seed(1), RefCell::new(Tally::default()));
    let (mut rounds, mut kills) = (0, 0);
    while tally.borrow().counts.get("turns").is_none_or(|done| *done < turns) {
        // A kill would hide a turn that hangs, so every other round runs to its end.
        let fuse = if rounds % 2 == 0 { rng.usize(1..ROUND) } else { 0 };
        let round = Round { tally: &tally, fuse: fuse.into(), blown: Notify::new(), is_killed: false.into() };
        let threads =
            join_all((0..THREADS).map(|at| round.converse(rig.caller().thread(&format!("{rounds}-{at}")), rng.fork())));
        let killer = async {
            if fuse > 0 {
                round.blown.notified().await;
                tokio::time::sleep(Duration::from_micros(rng.u64(..5000))).await;
                round.is_killed.set(true);
                rig.kill().await;
            }
        };
        tokio::join!(threads, killer);
        if fuse > 0 {
            kills += 1;
            rig.start().await;
        }
        rounds += 1;
    }
    rig.kill().await;

    let Tally { mut counts, seen } = tally.into_inner();
    counts.insert("kills", kills);
    counts.insert("sends", upstreams(&rig).iter().map(|upstream| upstream.sends().len()).sum());
    counts.insert("ledger entries checked", seen.values.len() + seen.reasoning.len());
    counts.insert("ledger entries lost", lost_entries(&rig, &seen).await);
    let broken = BROKEN_PROMISES.map(|what| *counts.entry(what).or_default());
    println!("{counts:#?}");
    assert_eq!(broken, [0; 4], "{BROKEN_PROMISES:?}");
    assert!(counts["completed"] > turns / 10 && !seen.values.is_empty(), "too little got through to show anything");
    assert!(!rig.printed().contains("panicked"), "{}", rig.printed());
}

#[tokio::test]
async fn a_damaged_event_is_not_quoted_in_the_log() {
    let mut rig = rig_with(|_| {}).await;
    for route in Route::ALL {
        rig.upstream(route).script([Frame::Raw(b"data: {\"delta\":\"a private answer\n\n".into())]);
        rig.turn(route.model(), &[user("Go.")]).await.failed_with("not valid JSON");
    }
    assert!(!json!(rig.logs().await).to_string().contains("private"));
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_its_upstream_back() {
    // Far more than the sockets between them can hold.
    const TOO_MUCH: usize = 128 << 20;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let rig = rig_with(|config| {
        config["providers"]["gateway"]["baseUrl"] = url.into();
        config["providers"]["gateway"]["quirks"] = json!(["openai-backed"]);
    })
    .await;
    let flood = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        // An HTTP client drops a connection whose reply comes before its request has gone.
        let is_whole = |request: &[u8]| {
            let request = String::from_utf8_lossy(request);
            request.split_once("\r\n\r\n").is_some_and(|(_, body)| serde_json::from_str::<Value>(body).is_ok())
        };
        let mut request = Vec::new();
        while !is_whole(&request) {
            assert_ne!(stream.read_buf(&mut request).await.unwrap(), 0, "the request was cut off");
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n").await.unwrap();
        let event = Frame::sse(&json!({"type": "response.output_text.delta", "delta": "a".repeat(1 << 16)}));
        let mut written = 0;
        while written < TOO_MUCH
            && let Ok(outcome) = tokio::time::timeout(Duration::from_secs(1), stream.write_all(event.as_bytes())).await
        {
            outcome.unwrap();
            written += event.len();
        }
        (stream, written)
    };
    let caller = rig.caller();
    let request = caller.request(Route::Gateway.model(), &[user("Go.")]).to_string();
    let (_unread, (_stream, written)) = tokio::join!(caller.begin("/v1/responses", request), flood);
    assert!(written < TOO_MUCH, "the proxy read on");
    rig.turn(Route::Chat.model(), &[user("Go.")]).await.ok();
}
