//! A mock provider, which plays the script that each request carries.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use memchr::memmem;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::Error;
use crate::wire::{Event, Protocol, Wire, sse};
use crate::workload::{BLOB, Fault, MARK, Script};

type Reply = Response<UnsyncBoxBody<Bytes, Error>>;
const SILENCE: Duration = Duration::from_secs(600);
/// A larger body is checked on another thread, so that the mock's own pause is not taken for the proxy's.
const HUGE_BODY_BYTES: u64 = 32 << 20;

#[derive(Default, Serialize)]
struct Stats {
    calls: usize,
    /// Calls that have neither finished nor been hung up on.
    open: usize,
    peak_open: usize,
    blobs_sent: usize,
    blobs_seen: usize,
    /// The client port of each connection that had a call.
    connections: BTreeSet<u16>,
}

fn with_stats<T>(tag: &str, read: impl FnOnce(&mut Stats) -> T) -> T {
    static STATS: Mutex<BTreeMap<String, Stats>> = Mutex::new(BTreeMap::new());
    read(STATS.lock().unwrap_or_else(PoisonError::into_inner).entry(tag.into()).or_default())
}

/// Counts as open until it is dropped.
struct Call(Script);

impl Drop for Call {
    fn drop(&mut self) {
        with_stats(&self.0.tag, |stats| stats.open -= 1);
    }
}

impl Call {
    /// Refuses a request that has lost part of its history.
    fn check(body: &[u8], peer: u16) -> Result<Self, &'static str> {
        let script = Script::find(body).ok_or("the last user message is missing")?;
        let is_whole = memmem::find(body, b"\"previous_response_id\"").is_none();
        if is_whole && memmem::find_iter(body, MARK).count() < script.marks {
            return Err("part of the history is missing");
        }
        with_stats(&script.tag, |stats| {
            stats.calls += 1;
            stats.open += 1;
            stats.peak_open = stats.peak_open.max(stats.open);
            stats.blobs_sent += if is_whole { script.blobs } else { 0 };
            stats.blobs_seen += memmem::find_iter(body, BLOB).count();
            stats.connections.insert(peer);
        });
        Ok(Self(script))
    }

    /// Each batch of events is one write; an error cuts the connection.
    fn play(&self, protocol: Protocol) -> mpsc::Receiver<Result<Vec<Event>, Error>> {
        let (script, (out, batches)) = (self.0.clone(), mpsc::channel(16));
        tokio::spawn(async move {
            let (mut wire, mut due) = (Wire::new(protocol, &script), Instant::now());
            out.send(Ok(wire.start())).await.ok()?;
            for delta in script.reply() {
                out.send(Ok(vec![wire.delta(delta)])).await.ok()?;
                if script.pace_ms > 0 {
                    due += Duration::from_millis(script.pace_ms);
                    sleep_until(due).await;
                }
            }
            match script.fault {
                Fault::Cut => out.send(Err("cut".into())).await.ok()?,
                Fault::Eof => {}
                Fault::Stall => sleep(SILENCE).await,
                Fault::None | Fault::Mute => out.send(Ok(wire.finish())).await.ok()?,
            }
            Some(())
        });
        batches
    }
}

/// Serves HTTP on `port`, and HTTPS on the port below with the key and certificate in the file `pem`.
pub async fn serve(port: u16, pem: &str) -> Result<(), Error> {
    #[expect(deprecated, reason = "it is the provider that ferrodex uses")]
    let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions()?.with_no_client_auth();
    let tls = tls.with_single_cert(vec![CertificateDer::from_pem_file(pem)?], PrivateKeyDer::from_pem_file(pem)?)?;
    let (tls, plain, secure) = (tokio_rustls::TlsAcceptor::from(Arc::new(tls)), listen(port)?, listen(port - 1)?);
    loop {
        let ((stream, peer), tls) = tokio::select! {
            accepted = plain.accept() => (accepted?, None),
            accepted = secure.accept() => (accepted?, Some(tls.clone())),
        };
        stream.set_nodelay(true)?;
        tokio::spawn(async move {
            match tls {
                Some(tls) => converse(tls.accept(stream).await?, peer.port()).await,
                None => converse(stream, peer.port()).await,
            }
        });
    }
}

fn listen(port: u16) -> Result<TcpListener, Error> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(([127, 0, 0, 1], port).into())?;
    Ok(socket.listen(4096)?)
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, peer: u16) -> Result<(), Error> {
    let service = service_fn(move |request| answer(request, peer));
    Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades().await?)
}

fn plain(status: u16, body: &Value) -> Result<Reply, Error> {
    let body = Full::from(body.to_string()).map_err(Error::from).boxed_unsync();
    Ok(Response::builder().status(status).header("content-type", "application/json").body(body)?)
}

async fn answer(request: Request<Incoming>, peer: u16) -> Result<Reply, Error> {
    let refuse = |status, why: &str| plain(status, &json!({"error": {"message": format!("mock: {why}")}}));
    let protocol = match request.uri().path() {
        "/v1/responses" if request.headers().contains_key("sec-websocket-key") => return upgrade(request, peer),
        "/v1/responses" => Protocol::Responses,
        "/v1/chat/completions" => Protocol::Chat,
        "/v1/messages" => Protocol::Anthropic,
        path if path.ends_with(":streamGenerateContent") => Protocol::Gemini,
        "/v1/models" => return plain(200, &json!({"object": "list", "data": [{"id": "m", "object": "model"}]})),
        path => match path.strip_prefix("/stats/") {
            Some(tag) => return plain(200, &with_stats(tag, |stats| json!(stats))),
            None => return refuse(404, "no such path"),
        },
    };
    let is_huge = request.body().size_hint().lower() > HUGE_BODY_BYTES;
    let body = request.into_body().collect().await?;
    let check = move || Call::check(&body.to_bytes(), peer);
    let checked = if is_huge { spawn_blocking(check).await? } else { check() };
    let call = match checked {
        Ok(call) => call,
        Err(why) => return refuse(400, why),
    };
    if call.0.fault == Fault::Mute {
        sleep(SILENCE).await;
    }
    let frames = stream::unfold((call.play(protocol), call), async |(mut batches, call)| {
        Some((batches.recv().await?.map(|batch| Frame::data(sse(&batch).into())), (batches, call)))
    });
    Ok(Response::builder().header("content-type", "text/event-stream").body(StreamBody::new(frames).boxed_unsync())?)
}

fn upgrade(request: Request<Incoming>, peer: u16) -> Result<Reply, Error> {
    let accept = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
    tokio::spawn(async move {
        let stream = TokioIo::new(hyper::upgrade::on(request).await?);
        let mut socket = WebSocketStream::from_raw_socket(stream, Role::Server, None).await;
        while let Some(message) = socket.next().await {
            let call = Call::check(&message?.into_data(), peer)?;
            let mut batches = call.play(Protocol::Responses);
            while let Some(batch) = batches.recv().await {
                socket.send_all(&mut stream::iter(batch?).map(|(_, data)| Ok(data.into()))).await?;
            }
        }
        Ok::<_, Error>(())
    });
    let head = Response::builder().status(101).header("connection", "upgrade").header("upgrade", "websocket");
    Ok(head.header("sec-websocket-accept", accept).body(UnsyncBoxBody::default())?)
}
