//! A client that acts as Codex does, over HTTP and WebSocket.

use axum::http::{HeaderMap, HeaderName};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::items::{PROMPT, new_id, said, tools};
use crate::reply::ends_turn;
use crate::{Reply, WAIT_TIMEOUT, within};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// HTTP, answered with one JSON object.
    Json,
    Sse,
    Ws,
}

impl Transport {
    pub const ALL: [Self; 3] = [Self::Json, Self::Sse, Self::Ws];
    /// The two that Codex uses.
    pub const STREAMS: [Self; 2] = [Self::Sse, Self::Ws];
}

/// An unsigned access token for a made-up ChatGPT account.
pub fn login(account: &str) -> String {
    let claims = json!({"exp": 4_102_444_800_u64,
        "https://api.openai.com/auth": {"chatgpt_plan_type": "pro", "chatgpt_account_id": account}});
    let [head, claims] = [json!({"alg": "none"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    format!("{head}.{claims}.sig")
}

/// One thread of one user. Get it from [`crate::Rig::caller`].
#[derive(Clone, Debug)]
pub struct Caller {
    /// `http://127.0.0.1:PORT`.
    pub origin: String,
    /// Sent with every request.
    pub headers: HeaderMap,
    http: reqwest::Client,
}

impl Caller {
    /// A caller that sends no headers of its own.
    pub fn bare(origin: &str) -> Self {
        // reqwest wants a TLS provider even for plain HTTP. Failing means that one is there already.
        #[expect(deprecated, reason = "this client never speaks TLS")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
        Self { origin: origin.into(), headers: HeaderMap::new(), http: http.build().unwrap() }
    }

    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        self
    }

    /// The same caller, logged in to this ChatGPT account.
    #[must_use]
    pub fn account(self, account: &str) -> Self {
        self.header("authorization", &format!("Bearer {}", login(account))).header("chatgpt-account-id", account)
    }

    #[must_use]
    pub fn thread(self, thread: &str) -> Self {
        self.header("session-id", thread).header("thread-id", thread)
    }

    /// The same caller on a thread that the proxy has never seen.
    #[must_use]
    pub fn new_thread(self) -> Self {
        self.thread(&new_id("thread"))
    }

    /// A socket request that adds `items` to the response of `earlier`.
    pub fn continuation(&self, model: &str, earlier: &Reply, items: &[Value]) -> Value {
        let mut body = self.request(model, &[]);
        (body["input"], body["previous_response_id"]) = (items.into(), earlier.response()["id"].clone());
        body
    }

    /// A request as Codex builds it: its prompt, then `items`, with the usual tools.
    pub fn request(&self, model: &str, items: &[Value]) -> Value {
        let input = [&[said("developer", PROMPT)], items].concat();
        let thread = self.headers.get("thread-id").map_or("", |id| id.to_str().unwrap());
        json!({"model": model, "input": input, "tools": tools(), "tool_choice": "auto", "parallel_tool_calls": true,
               "reasoning": {"effort": "medium", "summary": "auto"}, "store": false, "stream": true,
               "include": ["reasoning.encrypted_content"], "prompt_cache_key": thread})
    }

    pub async fn turn(&self, via: Transport, model: &str, items: &[Value]) -> Reply {
        self.send(via, self.request(model, items)).await
    }

    /// Sends a Responses request, on a socket of its own if `via` says so.
    pub async fn send(&self, via: Transport, mut body: Value) -> Reply {
        match via {
            Transport::Json => body["stream"] = false.into(),
            Transport::Sse => {}
            Transport::Ws => {
                let mut socket = self.connect().await;
                let mut reply = socket.exchange(body).await;
                reply.events.extend(socket.close().await);
                return reply;
            }
        }
        self.post("/v1/responses", body.to_string()).await
    }

    /// As much of a streamed reply as arrives, from a proxy that may die at any moment.
    pub async fn salvage(&self, via: Transport, mut body: Value) -> Reply {
        if via == Transport::Ws {
            let Ok(mut socket) = self.open_socket().await else { return Reply::default() };
            body["type"] = "response.create".into();
            // If this fails, so does the first read.
            let _ = socket.0.send(Message::text(body.to_string())).await;
            let mut reply = socket.finish().await;
            reply.events.extend(socket.close().await);
            return reply;
        }
        let request = self.build(reqwest::Method::POST, "/v1/responses").header("content-type", "application/json");
        let Ok(response) = request.body(body.to_string()).send().await else { return Reply::default() };
        Streaming::of(response).salvage().await
    }

    pub async fn get(&self, path: &str) -> Reply {
        Streaming::open(self.build(reqwest::Method::GET, path)).await.finish().await
    }

    pub async fn post(&self, path: &str, body: impl Into<Vec<u8>>) -> Reply {
        self.begin(path, body).await.finish().await
    }

    /// Posts JSON, and returns as soon as the reply's headers are in.
    pub async fn begin(&self, path: &str, body: impl Into<Vec<u8>>) -> Streaming {
        let mut request = self.build(reqwest::Method::POST, path).body(body.into());
        if !self.headers.contains_key("content-type") {
            request = request.header("content-type", "application/json");
        }
        Streaming::open(request).await
    }

    /// A request of any shape, with this caller's headers.
    pub fn build(&self, method: reqwest::Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.origin)).headers(self.headers.clone())
    }

    pub async fn connect(&self) -> Socket {
        self.try_connect().await.unwrap_or_else(|status| panic!("the upgrade was refused with {status}"))
    }

    /// Opens `/v1/responses` as a socket, or returns the status that refused it.
    pub async fn try_connect(&self) -> Result<Socket, u16> {
        self.open_socket().await.map_err(|error| match error {
            Error::Http(refusal) => refusal.status().as_u16(),
            error => panic!("the upgrade failed: {error}"),
        })
    }

    async fn open_socket(&self) -> Result<Socket, Error> {
        let address = self.origin.trim_start_matches("http://");
        let mut request = format!("ws://{address}/v1/responses").into_client_request().unwrap();
        request.headers_mut().insert("openai-beta", "responses_websockets=2026-02-06".parse().unwrap());
        request.headers_mut().extend(self.headers.clone());
        let stream = TcpStream::connect(address.split('/').next().unwrap()).await?;
        stream.set_nodelay(true)?;
        Ok(Socket(within("the upgrade", client_async(request, stream)).await?.0))
    }
}

/// An HTTP reply that is still arriving. Dropping it hangs up.
pub struct Streaming {
    response: reqwest::Response,
    body: Vec<u8>,
}

impl Streaming {
    pub async fn open(request: reqwest::RequestBuilder) -> Self {
        Self { response: within("a reply", request.send()).await.unwrap(), body: Vec::new() }
    }

    /// Reads until the body so far contains `text`.
    pub async fn until(&mut self, text: &str) {
        // Keep-alives must not keep a test alive.
        let deadline = Instant::now() + WAIT_TIMEOUT;
        while !String::from_utf8_lossy(&self.body).contains(text) {
            assert!(Instant::now() < deadline, "timed out waiting for {text:?}");
            assert!(self.read().await, "the reply ended without {text:?}: {}", String::from_utf8_lossy(&self.body));
        }
    }

    pub async fn finish(mut self) -> Reply {
        within("the reply to end", async { while self.read().await {} }).await;
        let (status, headers) = (self.response.status().as_u16(), self.response.headers().clone());
        Reply::new(status, headers, String::from_utf8(self.body).expect("the reply is not UTF-8"))
    }

    pub(crate) fn of(response: reqwest::Response) -> Self {
        Self { response, body: Vec::new() }
    }

    /// Reads a reply that may be cut off, and returns its whole events.
    pub async fn salvage(mut self) -> Reply {
        while let Ok(Some(chunk)) = self.response.chunk().await {
            self.body.extend(chunk);
        }
        let status = self.response.status();
        let text = String::from_utf8_lossy(&self.body);
        let whole = text.rfind("\n\n").map_or(if status.is_success() { "" } else { &text }, |end| &text[..end]);
        Reply::new(status.as_u16(), self.response.headers().clone(), whole.to_owned())
    }

    async fn read(&mut self) -> bool {
        let chunk = within("more of the reply", self.response.chunk()).await.expect("the reply was cut off");
        chunk.map(|chunk| self.body.extend(chunk)).is_some()
    }
}

/// A Responses socket. Dropping it hangs up.
pub struct Socket(WebSocketStream<TcpStream>);

impl Socket {
    /// Sends one text message as it is.
    pub async fn say(&mut self, message: impl ToString) {
        self.0.send(Message::text(message.to_string())).await.unwrap();
    }

    /// Sends `body` as a `response.create`.
    pub async fn create(&mut self, mut body: Value) {
        body["type"] = "response.create".into();
        self.say(body).await;
    }

    pub async fn exchange(&mut self, body: Value) -> Reply {
        self.create(body).await;
        self.finish().await
    }

    /// Reads to the end of the current turn, or of the socket.
    pub async fn finish(&mut self) -> Reply {
        self.read(ends_turn).await
    }

    /// Reads up to the first event of this type.
    pub async fn until(&mut self, kind: &str) -> Reply {
        let reply = self.read(|event| event["type"] == kind || ends_turn(event)).await;
        assert!(!reply.of(kind).is_empty(), "the turn ended without {kind}: {}", reply.ending());
        reply
    }

    /// Closes the socket, and returns the events that were still on their way.
    pub async fn close(mut self) -> Vec<Value> {
        // The peer may have closed it first.
        let _ = self.0.close(None).await;
        self.read(|_| false).await.events
    }

    async fn read(&mut self, last: impl Fn(&Value) -> bool) -> Reply {
        let mut reply = Reply { status: 200, ..Reply::default() };
        // Keep-alives must not keep a test alive.
        let deadline = Instant::now() + WAIT_TIMEOUT;
        while !reply.events.last().is_some_and(&last) {
            match timeout_at(deadline, self.0.next()).await.expect("timed out waiting for the turn to end") {
                Some(Ok(Message::Text(text))) => reply.events.push(serde_json::from_str(&text).unwrap()),
                Some(Ok(Message::Binary(_))) => panic!("Codex takes a binary message for a broken socket"),
                Some(Ok(Message::Close(_)) | Err(_)) | None => break,
                Some(Ok(_)) => {}
            }
        }
        reply
    }
}
