//! What makes a slow link and a busy gateway quick: compression, connections that are opened early, and workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ferrodex_testkit::items::*;
use ferrodex_testkit::{Codex, Rig, Route, Transport, within};
use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::{idle_rig, rig_with};

/// A reverse proxy for WebSockets, in front of a rig.
struct CountingRelay {
    /// With a client key.
    base_url: String,
    uploaded: Arc<AtomicUsize>,
}

impl CountingRelay {
    async fn to(rig: &Rig, added_header: &'static str) -> Self {
        let key = rig.run(&["key", "create", &added_header[..3]]).await.ok().stdout;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base_url = format!("http://{}/k/{}/v1", listener.local_addr().unwrap(), key.trim());
        let (address, uploaded) = (rig.origin().replace("http://", ""), Arc::<AtomicUsize>::default());
        let count = Arc::clone(&uploaded);
        tokio::spawn(async move {
            loop {
                let (from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
                let (mut from_proxy, mut to_proxy) = TcpStream::connect(&address).await.unwrap().into_split();
                let (mut from_client, count) = (BufReader::new(from_client), Arc::clone(&count));
                tokio::spawn(async move { tokio::io::copy(&mut from_proxy, &mut to_client).await });
                tokio::spawn(async move {
                    let mut bytes = Vec::new();
                    from_client.read_until(b'\n', &mut bytes).await?;
                    bytes.extend(format!("{added_header}\r\n").bytes());
                    while !bytes.is_empty() {
                        count.fetch_add(bytes.len(), Ordering::Relaxed);
                        to_proxy.write_all(&std::mem::take(&mut bytes)).await?;
                        from_client.read_buf(&mut bytes).await?;
                    }
                    std::io::Result::Ok(())
                });
            }
        });
        Self { base_url, uploaded }
    }

    fn uploaded(&self) -> usize {
        self.uploaded.load(Ordering::Relaxed)
    }
}

const FORWARDED: &str = "x-forwarded-for: 192.0.2.1";

#[tokio::test]
async fn real_codex_compresses_its_messages_to_a_gateway_but_not_to_its_own_machine() {
    let mut rig = idle_rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    rig.start().await;
    let prompt = "Say ok. ".repeat(10_000);
    let mut uploads = Vec::new();
    for header in ["accept-language: en", FORWARDED] {
        let relay = CountingRelay::to(&rig, header).await;
        let wiring = format!("openai_base_url=\"{}\"", relay.base_url);
        assert_eq!(codex.exec_unwired(&rig, "chat/m", &["-c", &wiring, &prompt]).await.ok().answer(), "ok");
        assert!(rig.chat.last().prose().contains(prompt.trim()));
        uploads.push(relay.uploaded());
    }
    assert!(uploads[0] > prompt.len() && uploads[1] < prompt.len() / 2, "{uploads:?}");
    assert!(rig.logs().await.iter().all(|row| row["transport"] == "websocket"));
}

#[tokio::test]
async fn messages_to_an_upstream_that_agrees_are_compressed() {
    let gateway = rig_with(|_| {}).await;
    let relay = CountingRelay::to(&gateway, FORWARDED).await;
    let provider = json!({"adapter": "openai-responses", "baseUrl": relay.base_url, "websockets": true, "liveModels": false,
        "quirks": ["openai-backed"]});
    let rig = rig_with(|config| config["providers"]["far"] = provider).await;
    let (caller, prompt) = (rig.caller(), "Say ok. ".repeat(10_000));
    let mut socket = caller.connect().await;
    let first = socket.exchange(caller.request("far/chat/m", &[user(&prompt)])).await.ok();
    socket.exchange(caller.continuation("far/chat/m", &first, &[user(&prompt)])).await.ok();
    assert_eq!(gateway.chat.last().prose().matches(prompt.trim()).count(), 2);
    assert!(relay.uploaded() < prompt.len() / 10, "{}", relay.uploaded());
}

#[tokio::test]
async fn a_client_that_starts_gets_its_provider_connected() {
    const TLS_HANDSHAKE: u8 = 22;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let first_byte = async || within("a connection", listener.accept()).await.unwrap().0.read_u8().await.unwrap();
    let mut rig = rig_with(|config| config["providers"]["chat"]["liveModels"] = false.into()).await;
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    rig.config["providers"]["chat"]["baseUrl"] = format!("https://{}/v1", listener.local_addr().unwrap()).into();
    rig.crash_and_restart().await;

    let caller = rig.caller();
    caller.build(reqwest::Method::HEAD, "/api/hello").send().await.unwrap();
    assert_eq!(first_byte().await, TLS_HANDSHAKE);
    caller.connect().await.exchange(with(caller.request("chat/m", &[]), json!({"generate": false}))).await.ok();
    assert_eq!(first_byte().await, TLS_HANDSHAKE);
}

#[tokio::test]
async fn several_workers_serve_and_log_every_turn() {
    let mut rig = rig_with(|config| config["workers"] = 3.into()).await;
    let converse = async |route: Route, via| {
        let caller = rig.caller().new_thread();
        let history = caller.turn(via, route.model(), &[user("Go.")]).await.ok().after(&[user("Go.")]);
        assert_eq!(caller.turn(via, route.model(), &[history, vec![user("More.")]].concat()).await.ok().text(), "ok");
    };
    join_all(Route::ALL.into_iter().flat_map(|route| Transport::ALL.map(|via| converse(route, via)))).await;
    rig.kill().await;
    assert_eq!(rig.logs().await.len(), 30);
    assert_eq!(rig.run(&["usage", "--json"]).await.ok().json()["total"]["requests"], 30);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn only_a_gateway_takes_every_core_by_default() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let gateway = json!({"publicHost": "gateway.example.com"});
    for (keys, expected) in [(json!({}), 1), (gateway.clone(), cores), (with(gateway, json!({"workers": 5})), 5)] {
        let mut rig = idle_rig().await;
        rig.config = with(rig.config.take(), keys);
        rig.write_config();
        let (proxy, _) = rig.spawn(&["serve", "--port", "0"]).await;
        let threads = std::fs::read_dir(format!("/proc/{}/task", proxy.id().unwrap())).unwrap();
        let names = threads.filter_map(|thread| std::fs::read_to_string(thread.unwrap().path().join("comm")).ok());
        assert_eq!(1 + names.filter(|name| name.starts_with("worker-")).count(), expected);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_burst_of_connections_waits_while_the_proxy_is_busy() {
    let rig = rig_with(|_| {}).await;
    let address = rig.origin().replace("http://", "");
    rig.signal("STOP");
    let connections = within("every connection", join_all((0..300).map(|_| TcpStream::connect(&address)))).await;
    rig.signal("CONT");
    assert!(connections.iter().all(Result::is_ok));
}
