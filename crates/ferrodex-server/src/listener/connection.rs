//! One client connection, from its first byte to its close or its upgrade.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::Response;
use ferrodex_wire::reply::ErrorResponse;
use http::{HeaderValue, Request, StatusCode, header};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;

use super::auth::Endpoints;
use super::guard;
use super::read_size::{MAX_BUFFER_BYTES, ShortTailReads, UnreadBody};
use crate::error_response;
use crate::open_files::ConnectionLimits;
use crate::state::State;
use crate::workers::Worker;

/// How long a closing connection is still read. Closing it with unread data would reset it, and the client would
/// lose the response that explains the error.
const LINGER: Duration = Duration::from_secs(5);
/// How often to look for room while no connection can be served or rejected.
const FULL_POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Connections {
    state: Arc<State>,
    router: TowerToHyperService<Router>,
    /// Each connection holds a clone of one of these, so their reference counts are the number of connections plus one.
    served: Arc<()>,
    rejected: Arc<()>,
    limits: ConnectionLimits,
}

impl Connections {
    pub(crate) fn new(state: &Arc<State>, router: Router, limits: ConnectionLimits) -> Self {
        let router = TowerToHyperService::new(router);
        Self { state: Arc::clone(state), router, served: Arc::default(), rejected: Arc::default(), limits }
    }

    /// Waits until another connection could be served or rejected. Meanwhile new ones wait in the system's backlog.
    pub(crate) async fn wait_for_room(&self) {
        while !self.may_serve() && Arc::strong_count(&self.rejected) > self.limits.rejected {
            sleep(FULL_POLL_INTERVAL).await;
        }
    }

    fn may_serve(&self) -> bool {
        Arc::strong_count(&self.served) <= self.limits.served
    }

    /// Gives `stream` a task of its own on `worker`, so that a panic ends no other connection.
    pub(crate) fn accept(&mut self, stream: TcpStream, peer: SocketAddr, worker: &Worker) {
        let Ok(stream) = worker.take_over(stream) else { return };
        let Ok(local) = stream.local_addr() else { return };
        let _spawns_on_worker = worker.runtime.enter();
        let _ = stream.set_nodelay(true);
        let config = self.state.config.load();
        let stream = with_write_timeout(counted(stream, &worker.connections), config.stall_timeout);
        if config.max_connections != self.limits.configured {
            self.limits = ConnectionLimits::for_config(config.max_connections, self.limits.worker_count);
        }
        if self.may_serve() {
            let served = serve(
                counted(stream, &self.served),
                Endpoints::new(peer, local),
                self.router.clone(),
                Arc::clone(&self.state),
            );
            if self.state.stopping.is_cancelled() {
                // A shutdown need not wait for this connection: it can only be a health check, or be refused.
                tokio::spawn(served);
            } else {
                self.state.tasks.spawn(served);
            }
        } else {
            let message = self.limits.refusal();
            let error = error_response::new(StatusCode::SERVICE_UNAVAILABLE, "too_many_connections", &message);
            let mut stream = counted(stream, &self.rejected);
            tokio::spawn(async move {
                // Clients treat a response that arrives before their request as a broken connection.
                let _ = timeout(LINGER, stream.read_u8()).await;
                reject(stream, error).await;
            });
        }
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// Fails a write that the client has taken nothing of for `limit`, which closes the connection and cancels its turn.
///
/// This is done on the connection, and not by the turn, so that it also covers a reply whose turn has ended already,
/// and the routes that have no turn.
fn with_write_timeout(stream: impl Stream, limit: Duration) -> impl Stream {
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(limit));
    Box::pin(stream)
}

/// Ties a clone of `count` to the stream itself, so that the connection still counts after an upgrade to a WebSocket.
fn counted<S: Stream>(stream: S, count: &Arc<()>) -> impl Stream + use<S> {
    let held = Arc::clone(count);
    InspectReader::new(stream, move |_| _ = &held)
}

/// At a stop, the connection closes once its running request is answered. One that opens later gets one answer.
async fn serve(stream: impl Stream, endpoints: Endpoints, router: TowerToHyperService<Router>, state: Arc<State>) {
    let began_after_stop = state.stopping.is_cancelled();
    let shared = Arc::new((endpoints, router, Arc::clone(&state)));
    let unread = UnreadBody::default();
    let stream = ShortTailReads { stream, unread: unread.clone() };
    let service = service_fn(move |request: Request<Incoming>| {
        unread.set(request.body().size_hint().lower());
        let shared = Arc::clone(&shared);
        async move {
            let (endpoints, router, state) = &*shared;
            respond(request, endpoints, router, state).await
        }
    });
    let header_timeout = state.config.load().header_timeout;
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .keep_alive(!began_after_stop)
        .header_read_timeout(header_timeout)
        .max_buf_size(MAX_BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    let stopping = if began_after_stop { CancellationToken::new() } else { state.stopping.clone() };
    let Some(outcome) = stopping.run_until_cancelled(&mut connection).await else {
        Pin::new(&mut connection).graceful_shutdown();
        state.overdue.run_until_cancelled(connection).await;
        return;
    };
    let Some(http1::Parts { io, read_buf, .. }) = connection.into_parts() else { return };
    match outcome {
        Ok(()) => _ = tokio::spawn(linger(io.into_inner())),
        // With nothing read, the connection was only idle.
        Err(error) if error.is_timeout() && !read_buf.is_empty() => {
            let seconds = header_timeout.as_secs();
            let message =
                format!("the headers took over {seconds} s to arrive; try again, or raise `headerTimeoutSec`");
            let error = error_response::new(StatusCode::REQUEST_TIMEOUT, "header_timeout", &message);
            tokio::spawn(reject(io.into_inner(), error));
        }
        Err(_) => {}
    }
}

async fn respond(
    mut request: Request<Incoming>,
    endpoints: &Endpoints,
    router: &TowerToHyperService<Router>,
    state: &Arc<State>,
) -> Result<Response, Infallible> {
    let config = state.config.load_full();
    let has_body = !request.body().is_end_stream();
    let cors_origin = guard::cors_origin(request.headers(), &config);
    let mut response = match guard::intercept(&mut request, endpoints, state, &config).await {
        Some(response) => response,
        None => {
            request.extensions_mut().insert(config);
            router.call(request).await?
        }
    };
    // hyper closes the connection if an error left the body unread. The client must be told, or it would reuse it.
    if has_body && response.status().as_u16() >= 400 {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    if let Some(origin) = cors_origin {
        guard::allow_origin(origin, &mut response);
    }
    Ok(response)
}

/// Writes an error response by hand, because hyper can respond only to a request that it has read.
async fn reject(mut stream: impl Stream, error: ErrorResponse) {
    let head = format!(
        "HTTP/1.1 {}\r\ncontent-type: application/json\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
        StatusCode::from_u16(error.status).unwrap_or_default(),
        error.body.len()
    );
    let _ = timeout(LINGER, stream.write_all(&[head.as_bytes(), &error.body].concat())).await;
    let _ = stream.shutdown().await;
    linger(stream).await;
}

async fn linger(mut stream: impl Stream) {
    let _ = timeout(LINGER, io::copy(&mut stream, &mut io::sink())).await;
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    const LIMIT: Duration = Duration::from_secs(300);

    #[tokio::test(start_paused = true)]
    async fn a_write_fails_only_when_the_client_has_read_nothing_for_the_whole_timeout() {
        let (server, mut client) = io::duplex(10);
        let slow_client = tokio::spawn(async move {
            for _ in 0..5 {
                sleep(LIMIT / 2).await;
                client.read_exact(&mut [0; 10]).await.unwrap();
            }
            client
        });
        let started = Instant::now();
        let error = with_write_timeout(server, LIMIT).write_all(&[0; 100]).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        assert_eq!(started.elapsed(), LIMIT * 5 / 2 + LIMIT);
        drop(slow_client);
    }
}
