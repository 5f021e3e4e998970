//! Runs each shape through a turn with no sockets, for every pair of protocols, and compares its cost at two sizes.

use std::sync::Arc;
use std::{env, fmt};

use bytes::Bytes;
use ferrodex_core::catalog::{KnownModels, ModelFacts};
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::health::HealthTable;
use ferrodex_core::log::record::Outcome;
use ferrodex_core::memory::MemoryLimit;
use ferrodex_core::routing::{self, Caller};
use ferrodex_core::thread::ThreadId;
use ferrodex_core::turn::{Action, AdmittedRequest, Client, Input, SocketStatus, Turn, TurnEnvironment, UpstreamEvent};
use ferrodex_wire::failure::Failure;
use ferrodex_wire::json::Document;
use ferrodex_wire::reply::ReplyFormat;
use ferrodex_wire::{ClientKind, ClientProtocol, UpstreamProtocol};
use http::HeaderMap;
use jiff::Timestamp;
use serde_json::json;

use crate::replies::{self, Piece};
use crate::requests::{self, Thread};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;
const CLIENTS: [(ClientProtocol, ClientKind); 4] = [
    (ClientProtocol::Responses, ClientKind::Codex),
    (ClientProtocol::Anthropic, ClientKind::ClaudeCode),
    (ClientProtocol::Chat, ClientKind::Sdk),
    (ClientProtocol::Gemini, ClientKind::GeminiCli),
];
/// Each with its adapter and quirks. A new codec gets a row here, and a renderer in `replies`.
const UPSTREAMS: [(UpstreamProtocol, &str, &[&str]); 7] = [
    (UpstreamProtocol::Converse, "bedrock", &[]),
    (UpstreamProtocol::Responses, "openai-responses", &["openai-backed"]),
    (UpstreamProtocol::Responses, "openai-responses", &[]),
    (UpstreamProtocol::Chat, "openai-chat", &[]),
    (UpstreamProtocol::Anthropic, "anthropic", &[]),
    (UpstreamProtocol::Gemini, "google", &[]),
    (UpstreamProtocol::Ollama, "openai-chat", &[]),
];

/// The cost of one case at a size, and at ten times that size.
pub(crate) struct Growth {
    case: String,
    small: f64,
    large: f64,
}

impl Growth {
    pub(crate) fn ratio(&self) -> f64 {
        self.large / self.small
    }
}

impl fmt::Display for Growth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:5.1} × {}: {:.0} to {:.0}", self.ratio(), self.case, self.small, self.large)
    }
}

#[derive(Clone, Copy)]
enum Shape {
    Request(requests::Shape),
    /// The upstream refuses every send in words that ferrodex does not know, so that a rescue runs.
    Refused(requests::Shape),
    Reply(replies::Shape),
}

/// `FERRODEX_GROWTH_SEED` varies the names and texts, and `FERRODEX_GROWTH_ONLY` selects the cases by a part of their name.
pub(crate) fn compare_sizes(
    default_size: usize,
    refusal_interval: usize,
    measure: &dyn Fn(&dyn Fn()) -> f64,
) -> impl Iterator<Item = Growth> {
    let size = env::var("FERRODEX_GROWTH_SIZE").map_or(default_size, |size| size.parse().unwrap());
    let seed = env::var("FERRODEX_GROWTH_SEED").map_or(0, |seed| seed.parse().unwrap());
    let only = env::var("FERRODEX_GROWTH_ONLY").unwrap_or_default();
    let mut shapes = Vec::new();
    for (name, shape) in requests::SHAPES {
        shapes.push((format!("request {name}"), Shape::Request(*shape)));
        shapes.push((format!("refused {name}"), Shape::Refused(*shape)));
    }
    shapes.extend(replies::SHAPES.iter().map(|(name, shape)| (format!("reply {name}"), Shape::Reply(*shape))));

    let mut growths = Vec::new();
    let mut pair_count = 0;
    for (upstream, adapter, quirks) in UPSTREAMS {
        let provider = json!({"adapter": adapter, "quirks": quirks, "baseUrl": "http://127.0.0.1:9", "contextWindow": 1 << 30,
            "region": "us-east-1"});
        let config = json!({"providers": {"p": provider}}).to_string();
        let config = Arc::new(ResolvedConfig::parse(config.as_bytes(), &|_| None).unwrap());
        // Some protocols are chosen by what the provider lists, and not by the adapter.
        let models = [("m".to_owned(), ModelFacts { protocol: Some(upstream), ..ModelFacts::default() })];
        let listed = [("p".to_owned(), Arc::new(models.into_iter().collect()))].into();
        let known = KnownModels { listed, ..KnownModels::default() };
        for client in CLIENTS {
            pair_count += 1;
            for (index, (name, shape)) in shapes.iter().enumerate() {
                let case = format!("{name}, {} to {upstream:?} {}", client.0.name(), quirks.join(" "));
                let cost = |size| {
                    fastrand::seed(seed);
                    let exchange = Exchange::new(*shape, size, client, upstream);
                    measure(&|| exchange.run(&config, &known, &case))
                };
                let is_skipped = matches!(shape, Shape::Refused(_)) && (pair_count + index / 2) % refusal_interval != 0;
                if case.contains(&only) && !is_skipped {
                    growths.push(Growth { small: cost(size), large: cost(10 * size), case });
                }
            }
        }
    }
    growths.into_iter()
}

struct Exchange {
    client: (ClientProtocol, ClientKind),
    body: Bytes,
    /// `None` for a refusal.
    reply: Option<Vec<Bytes>>,
}

impl Exchange {
    fn new(shape: Shape, size: usize, client: (ClientProtocol, ClientKind), upstream: UpstreamProtocol) -> Self {
        let (thread, pieces) = match shape {
            Shape::Request(shape) => (shape(size), Some(vec![Piece::Text("Done.".into())])),
            Shape::Refused(shape) => (shape(size), None),
            Shape::Reply(shape) => (Thread::with_one_tool(), Some(shape(size))),
        };
        let reply = pieces.map(|pieces| replies::render(upstream, &pieces));
        Self { client, body: thread.render(client.0).to_string().into(), reply }
    }

    fn run(&self, config: &Arc<ResolvedConfig>, known: &KnownModels, case: &str) {
        let (protocol, kind) = self.client;
        let document = Document::parse(self.body.clone()).unwrap();
        let request = protocol.read_request(document.root(), &HeaderMap::new()).unwrap();
        let route = routing::route(config, known, &request.model, &Caller::default());
        let client = Client { kind, thread: ThreadId::new(None, "thread"), ..Client::default() };
        let admitted = AdmittedRequest::new(request, client, route, ReplyFormat::Sse, NOW);
        let health = Arc::new(HealthTable::new(0));
        let environment = TurnEnvironment { config: Arc::clone(config), health, memory: MemoryLimit::default() };
        let mut turn = Turn::new(admitted, environment, NOW);
        let mut payloads = [].iter();
        loop {
            let input = match turn.poll(NOW) {
                Action::Lookup(_) => Input::LookupDone(Box::default()),
                Action::Compute { .. } => Input::Compute(SocketStatus::default()),
                Action::Send(request) => {
                    request.body.into_chunks().for_each(drop);
                    payloads = self.reply.as_deref().unwrap_or_default().iter();
                    continue;
                }
                Action::ReadBuffered => Input::NothingBuffered,
                Action::Wait { .. } if self.reply.is_none() => {
                    let body = br#"{"error":{"message":"That will not do."}}"#;
                    Input::Upstream(UpstreamEvent::from(Failure::from_http(400, &HeaderMap::new(), body, NOW)))
                }
                Action::Wait { .. } => {
                    Input::Upstream(payloads.next().cloned().map_or(UpstreamEvent::Closed, UpstreamEvent::Payload))
                }
                Action::Log(record) => {
                    assert!(record.send_count > 0, "{case} was not sent: {:?}", record.error);
                    assert_eq!(
                        record.outcome == Outcome::Completed,
                        self.reply.is_some(),
                        "{case}: {:?}",
                        record.error
                    );
                    return;
                }
                _ => continue,
            };
            turn.handle(input, NOW);
        }
    }
}
