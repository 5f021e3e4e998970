//! One client connection, from its first byte to its close or its upgrade.

use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use futures_util::future::{Either, ok};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;

use crate::state::State;
use crate::{guard, refusal, routes};

pub(crate) struct Connections {
    state: Arc<State>,
    router: TowerToHyperService<Router>,
}

impl Connections {
    pub(crate) fn new(state: &Arc<State>) -> Self {
        Self { state: Arc::clone(state), router: TowerToHyperService::new(routes::router(state)) }
    }

    /// Serves `stream` in a task of its own. At a stop, it closes once its running request is answered.
    pub(crate) fn serve(&self, stream: TcpStream) {
        let (state, router) = (Arc::clone(&self.state), self.router.clone());
        let _ = stream.set_nodelay(true);
        self.state.tasks.spawn(async move {
            let service = service_fn(|mut request| match guard::admit(&mut request, &state) {
                Ok(()) => Either::Left(router.call(request)),
                Err(refused) => Either::Right(ok(refusal::respond(refused))),
            });
            let mut connection =
                pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades());
            if state.stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        });
    }
}
