//! The load client. A reply counts only if its deltas and its finished message both equal the scripted text, it has
//! the scripted calls, and it ends in `response.completed`.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::Request;
use hyper::body::Frame;
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use crate::Error;
use crate::workload::{Conversation, Script, session_id};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    port: u16,
    /// Conversations that run at once, spread over `sessions` session ids.
    streams: usize,
    sessions: usize,
    /// Requests per conversation, one after another; none starts after `budget_ms`.
    count: usize,
    budget_ms: u64,
    /// The client hangs up on a request after this long.
    timeout_ms: u64,
    history: usize,
    reasoning: bool,
    nest: usize,
    /// Whether the request declares OpenAI's search tool.
    search: bool,
    via: Via,
    /// A client key of ferrodex.
    #[serde(default)]
    key: Option<String>,
    script: Script,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Via {
    Http,
    Zstd,
    /// One WebSocket, on which each request after the first continues the last response.
    Socket,
}

#[derive(Default, Serialize)]
pub struct Verdict {
    ok: bool,
    status: u16,
    /// From the start of the upload to the first text delta.
    first_ms: Option<f64>,
    total_ms: f64,
    /// The longest wait between two text deltas.
    max_gap_ms: f64,
    deltas: usize,
    terminal: String,
    error: String,
}

pub async fn run(spec: Spec) -> Vec<Verdict> {
    let conversations: Vec<_> =
        (0..spec.streams).map(|n| Conversation::new(n, spec.history, spec.reasoning, spec.nest, spec.search)).collect();
    let mut tasks = JoinSet::new();
    for (n, conversation) in conversations.into_iter().enumerate() {
        let session = session_id(n % spec.sessions);
        tasks.spawn(Client { spec: spec.clone(), conversation, session, socket: None }.converse(n));
    }
    tasks.join_all().await.into_iter().flatten().collect()
}

fn ms_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

struct Client {
    spec: Spec,
    conversation: Conversation,
    session: String,
    /// With the id of its last response.
    socket: Option<(WebSocketStream<TcpStream>, String)>,
}

impl Client {
    async fn converse(mut self, n: usize) -> Vec<Verdict> {
        let (began, mut verdicts) = (Instant::now(), Vec::new());
        while verdicts.len() < self.spec.count && began.elapsed() < Duration::from_millis(self.spec.budget_ms) {
            self.spec.script.serial = std::process::id() as usize * 1_000_000 + n * self.spec.count + verdicts.len();
            let (start, timeout_ms, mut reply) = (Instant::now(), self.spec.timeout_ms, Reply::default());
            let call = async {
                if self.spec.via == Via::Socket {
                    self.on_socket(&mut reply).await?
                } else {
                    self.post(&mut reply).await?
                }
                reply.verify(&self.spec.script)
            };
            match tokio::time::timeout(Duration::from_millis(timeout_ms), call).await {
                Ok(Ok(())) => reply.verdict.ok = true,
                Ok(Err(error)) => reply.verdict.error = error.to_string().chars().take(300).collect(),
                Err(_) => reply.verdict.error = "client hung up".into(),
            }
            verdicts.push(Verdict { total_ms: ms_since(start), ..reply.verdict });
        }
        verdicts
    }

    fn headers(&self) -> [(&'static str, &str); 4] {
        let session = &self.session;
        [
            self.spec
                .key
                .as_deref()
                .map_or(("authorization", "Bearer sk-rig-dummy-key"), |key| ("x-ferrodex-api-key", key)),
            ("originator", "codex_cli_rs"),
            ("session-id", session),
            ("thread-id", session),
        ]
    }

    async fn connect(&self) -> Result<TcpStream, Error> {
        let stream = TcpStream::connect(("127.0.0.1", self.spec.port)).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    async fn post(&self, reply: &mut Reply) -> Result<(), Error> {
        let mut parts = self.conversation.body(&self.spec.script).to_vec();
        let mut request =
            self.headers().into_iter().fold(Request::post("/v1/responses"), |it, (name, value)| it.header(name, value));
        if self.spec.via == Via::Zstd {
            parts = vec![zstd::encode_all(&parts.concat()[..], 3)?.into()];
            request = request.header("content-encoding", "zstd");
        }
        let request = request
            .header("host", format!("127.0.0.1:{}", self.spec.port))
            .header("accept", "text/event-stream")
            .header("content-type", "application/json")
            .header("content-length", parts.iter().map(Bytes::len).sum::<usize>())
            .body(StreamBody::new(stream::iter(parts).map(|part| Ok::<_, Infallible>(Frame::data(part)))))?;

        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(self.connect().await?)).await?;
        // Dropping the set closes the socket.
        let mut connection_task = JoinSet::new();
        connection_task.spawn(connection);
        let start = Instant::now();
        let response = sender.send_request(request).await?;
        reply.verdict.status = response.status().as_u16();
        let (mut body, mut pending) = (response.into_body(), Vec::new());
        if reply.verdict.status != 200 {
            return Err(String::from_utf8_lossy(&body.collect().await?.to_bytes()).into());
        }
        while let Some(frame) = body.frame().await {
            let now_ms = ms_since(start);
            pending.extend_from_slice(&frame?.into_data().unwrap_or_default());
            let whole = memchr::memrchr(b'\n', &pending).map_or(0, |at| at + 1);
            let payloads = str::from_utf8(&pending[..whole])?.lines().filter_map(|line| line.strip_prefix("data:"));
            payloads.filter(|data| data.trim() != "[DONE]").try_for_each(|data| reply.take(data, now_ms))?;
            pending.drain(..whole);
        }
        Ok(())
    }

    async fn on_socket(&mut self, reply: &mut Reply) -> Result<(), Error> {
        let (mut socket, previous) = match self.socket.take() {
            Some((socket, id)) => (socket, Some(id)),
            None => {
                let mut request = format!("ws://127.0.0.1:{}/v1/responses", self.spec.port).into_client_request()?;
                for (name, value) in self.headers() {
                    request.headers_mut().insert(name, value.parse()?);
                }
                (tokio_tungstenite::client_async(request, self.connect().await?).await?.0, None)
            }
        };
        let (message, start) = (self.conversation.message(&self.spec.script, previous.as_deref()), Instant::now());
        socket.send(message.into()).await?;
        while reply.verdict.terminal.is_empty() {
            reply.take(socket.next().await.ok_or("the socket was closed")??.to_text()?, ms_since(start))?;
        }
        self.socket = Some((socket, reply.id.clone()));
        Ok(())
    }
}

#[derive(Default)]
struct Reply {
    verdict: Verdict,
    id: String,
    streamed: String,
    finished: String,
    calls: usize,
    last_ms: Option<f64>,
}

impl Reply {
    fn take(&mut self, data: &str, now_ms: f64) -> Result<(), Error> {
        let (event, verdict): (Value, _) = (serde_json::from_str(data)?, &mut self.verdict);
        match event["type"].as_str().unwrap_or("error") {
            "response.output_text.delta" => {
                self.streamed += event["delta"].as_str().unwrap_or_default();
                verdict.deltas += 1;
                verdict.first_ms.get_or_insert(now_ms);
                verdict.max_gap_ms = verdict.max_gap_ms.max(now_ms - self.last_ms.replace(now_ms).unwrap_or(now_ms));
            }
            "response.output_item.done" => {
                self.finished += event["item"]["content"][0]["text"].as_str().unwrap_or_default();
                self.calls += usize::from(event["item"]["type"] == "function_call");
            }
            kind @ "response.completed" => {
                verdict.terminal = kind.into();
                self.id = event["response"]["id"].as_str().unwrap_or_default().into();
            }
            kind @ ("response.failed" | "response.incomplete" | "error") => {
                verdict.terminal = kind.into();
                let why = [&event["response"]["error"], &event["response"]["incomplete_details"]];
                return Err(why.into_iter().find(|why| !why.is_null()).unwrap_or(&event).to_string().into());
            }
            _ => {}
        }
        Ok(())
    }

    fn verify(&self, script: &Script) -> Result<(), Error> {
        let expected: String = script.reply().collect();
        let (streamed, finished, wanted) = (self.streamed.len(), self.finished.len(), expected.len());
        if self.verdict.terminal.is_empty() {
            Err("the stream ended with no terminal event".into())
        } else if self.streamed != expected || self.finished != expected {
            Err(format!("wrong text: {streamed} bytes streamed, {finished} finished, {wanted} expected").into())
        } else if self.calls != script.calls {
            Err(format!("{} calls, not {}", self.calls, script.calls).into())
        } else {
            Ok(())
        }
    }
}
