//! Who may call, and the limits on what they send.

use std::io::Write;

use ferrodex_testkit::items::{NATIVE, agent_message, user};
use ferrodex_testkit::{
    Answer, Caller, Frame, Part, Purpose, Reply, Rig, Route, Transport, UNDECRYPTABLE, case, failed, within,
};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{idle_rig, rig, rig_with};

/// A route that reads its body and sends it upstream.
const SEARCH: &str = "/v1/alpha/search";

pub(crate) async fn connect(rig: &Rig) -> TcpStream {
    TcpStream::connect(rig.origin().trim_start_matches("http://")).await.unwrap()
}

/// Sends all of `request` before it reads, as simple clients do, and reads until the proxy closes.
pub(crate) async fn exchange(mut stream: TcpStream, request: &[u8]) -> String {
    stream.write_all(request).await.unwrap();
    let mut reply = String::new();
    within("the connection to close", stream.read_to_string(&mut reply)).await.unwrap();
    reply
}

fn head(length: usize, more: &str) -> String {
    format!("POST {SEARCH} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n{more}\r\n")
}

#[track_caller]
fn assert_refused(reply: &Reply, status: u16, words: &str) {
    assert_eq!(reply.status, status, "{}", reply.body);
    assert!(reply.error()["message"].as_str().unwrap().contains(words), "{}", reply.body);
}

#[tokio::test]
async fn a_web_page_gets_nowhere_over_http_or_a_socket() {
    let rig = rig().await;
    for (name, value) in [
        ("origin", "https://page.example"),
        ("origin", "http://localhost:3000"),
        ("origin", "null"),
        ("host", "localhost.page.example"),
        ("host", "127.0.0.1.page.example:80"),
    ] {
        let page = rig.caller().header(name, value);
        let reply = page.post(SEARCH, "{}").await;
        assert_eq!((reply.status, &reply.error()["code"]), (403, &json!(format!("{name}_rejected"))), "{value}");
        assert_eq!(reply.header("access-control-allow-origin"), "");
        assert_eq!(page.try_connect().await.err(), Some(403), "{value}");
    }
    assert!(rig.native.requests(Purpose::Other).is_empty());
    for (name, value) in [("origin", rig.origin()), ("host", "LocalHost:1"), ("host", "[::1]:1")] {
        assert_eq!(rig.caller().header(name, value).post(SEARCH, "{}").await.status, 200, "{value}");
    }
}

#[tokio::test]
async fn a_listed_origin_may_ask_and_read() {
    let rig = rig_with(|config| config["corsAllowOrigins"] = json!(["https://mine.example/"])).await;
    let page = rig.caller().header("origin", "https://mine.example");
    let asking = page.build(reqwest::Method::OPTIONS, SEARCH).header("access-control-request-headers", "authorization");
    let allowed = asking.send().await.unwrap();
    assert_eq!(allowed.headers()["access-control-allow-headers"], "authorization");
    assert_eq!(allowed.headers()["access-control-allow-origin"], "https://mine.example");
    assert_eq!(page.post(SEARCH, "{}").await.header("access-control-allow-origin"), "https://mine.example");
}

#[tokio::test]
async fn beyond_loopback_every_caller_needs_a_key_and_none_goes_upstream() {
    let mut rig = idle_rig().await;
    rig.config["hostname"] = "0.0.0.0".into();
    rig.write_config();
    rig.run(&["serve"]).await.failed_with(&["0.0.0.0", "apiKeys"]);

    rig.config["apiKeys"] = json!([{"key": "teamkey-key"}, {"key": "teamkey-chat", "allowedProviders": ["chat"]}]);
    rig.env.push(("OPENCODEX_API_AUTH_TOKEN".into(), "teamkey-env".into()));
    rig.start().await;
    let stranger = Caller::bare(rig.origin()).header("host", "office.example");
    assert_eq!(stranger.get("/healthz").await.json()["service"], "ferrodex");
    assert_eq!(stranger.try_connect().await.err(), Some(401));
    for (name, value) in [("accept", "*/*"), ("authorization", "Bearer teamkey-ke"), ("x-api-key", "teamkey-key")] {
        assert_refused(&stranger.clone().header(name, value).post(SEARCH, "{}").await, 401, "apiKeys");
    }
    assert_refused(
        &stranger.clone().header("x-ferrodex-api-key", "teamkey-chat").post(SEARCH, "{}").await,
        403,
        "openai",
    );
    assert!(rig.native.requests(Purpose::Other).is_empty());

    for (name, value) in [
        ("authorization", "bearer teamkey-key"),
        ("x-opencodex-api-key", "teamkey-env"),
        ("x-ferrodex-api-key", "teamkey-key"),
    ] {
        let member = stranger.clone().header("x-api-key", "teamkey-key").header(name, value);
        assert_eq!(member.post(SEARCH, "{}").await.status, 200, "{name}");
        let sent = rig.native.requests(Purpose::Other).pop().unwrap();
        assert!(sent.headers.values().all(|value| !value.to_str().unwrap().contains("teamkey")), "{name}");
    }
}

#[tokio::test]
async fn bodies_are_decoded_up_to_the_limit_and_no_further() {
    const LIMIT: usize = 5 << 20;
    let rig = rig_with(|config| config["maxBodyBytes"] = LIMIT.into()).await;
    let pack = |encoding, plain: &[u8]| match encoding {
        "zstd" => zstd::encode_all(plain, 1).unwrap(),
        "gzip" => {
            let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            packer.write_all(plain).unwrap();
            packer.finish().unwrap()
        }
        _ => plain.to_vec(),
    };
    for encoding in ["identity", "zstd", "gzip"] {
        let caller = rig.caller().header("content-encoding", encoding);
        for length in [1, LIMIT] {
            assert_eq!(caller.post(SEARCH, pack(encoding, &vec![b'x'; length])).await.status, 200, "{encoding}");
            assert_eq!(rig.native.requests(Purpose::Other).pop().unwrap().raw.len(), length, "{encoding}");
        }
        assert_refused(&caller.post(SEARCH, pack(encoding, &vec![b'x'; LIMIT + 1])).await, 413, "maxBodyBytes");
    }
    for encoding in ["zstd", "gzip"] {
        let mut cut = pack(encoding, b"some words");
        cut.pop();
        assert_refused(&rig.caller().header("content-encoding", encoding).post(SEARCH, cut).await, 400, "Encoding");
    }
    assert_refused(&rig.caller().header("content-encoding", "br").post(SEARCH, "{}").await, 415, "zstd, gzip");
}

#[tokio::test]
async fn a_client_that_sends_all_before_it_reads_still_learns_the_limit() {
    let rig = rig_with(|config| config["maxBodyBytes"] = 1000.into()).await;
    let body = "x".repeat(16 << 20);
    let chunked = format!("POST {SEARCH} HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n1000000\r\n");
    for head in [head(body.len(), ""), chunked] {
        let reply = exchange(connect(&rig).await, (head + &body).as_bytes()).await;
        assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("maxBodyBytes"), "{reply}");
        assert!(reply.contains("connection: close"), "{reply}");
    }
}

#[tokio::test]
async fn bytes_in_flight_are_capped_and_given_back() {
    let rig = rig_with(|config| config["maxInFlightBytes"] = 1000.into()).await;
    let holder = hold_memory(&rig, 600).await;
    assert_refused(&rig.caller().post(SEARCH, [b' '; 600]).await, 503, "maxInFlightBytes");
    assert_eq!(rig.caller().post(SEARCH, [b' '; 400]).await.status, 200);
    drop(holder);
    rig.backup.hung_up().await;
    assert_eq!(rig.caller().post(SEARCH, [b' '; 1000]).await.status, 200);
}

/// Starts a turn of `bytes` that gets no answer, and so holds that much for as long as the connection is open.
async fn hold_memory(rig: &Rig, bytes: usize) -> TcpStream {
    rig.backup.script(Answer::Silence);
    let mut body = br#"{"model":"backup/m","input":"Go.","stream":true}"#.to_vec();
    body.resize(bytes, b' ');
    let mut holder = connect(rig).await;
    holder.write_all(head(bytes, "").replace(SEARCH, "/v1/responses").as_bytes()).await.unwrap();
    holder.write_all(&body).await.unwrap();
    rig.backup.stalled().await;
    holder
}

const CROWD: usize = 9 << 20;
const ROOM: usize = 300_000;

/// A proxy that others leave only [`ROOM`] bytes of, for as long as the connection is open.
async fn crowded() -> (Rig, TcpStream) {
    let rig = rig_with(|config| config["maxInFlightBytes"] = (CROWD + ROOM).into()).await;
    let holder = hold_memory(&rig, CROWD).await;
    (rig, holder)
}

/// Takes two thirds of [`ROOM`].
fn long_text() -> String {
    "my private words".repeat(ROOM / 24)
}

#[tokio::test]
async fn a_request_gives_up_its_room_once_its_answer_streams() {
    let (rig, _holder) = crowded().await;
    for route in Route::ALL {
        case(route);
        let rest = Part::call("exec_command", json!({"cmd": "ls"}));
        rig.upstream(route).script([Part::text("half"), Part::Frame(Frame::Hold), rest]);
        let body = rig.caller().request(route.model(), &[user(&long_text())]);
        let mut reply = rig.caller().begin("/v1/responses", body.to_string()).await;
        reply.until("output_text.delta").await;
        assert_eq!(rig.caller().post(SEARCH, long_text()).await.status, 200);
        rig.upstream(route).release();
        assert_eq!(reply.finish().await.ok().calls()[0]["name"], "exec_command");
    }
}

#[tokio::test]
async fn a_request_that_gave_up_its_room_is_still_marked_and_kept_out_of_the_log() {
    for encoding in ["identity", "zstd"] {
        case(encoding);
        let (mut rig, holder) = crowded().await;
        let error = Frame::Json(failed("server_error", &format!("{UNDECRYPTABLE} Near: my private words")));
        rig.native.script([Part::text("half"), Part::Frame(Frame::Hold), Part::Frame(error)]);
        let history = [agent_message(&rig.native.mint(Rig::ACCOUNT)), user(&long_text())];
        let body = rig.caller().request(NATIVE, &history).to_string().into_bytes();
        let body = if encoding == "zstd" { zstd::encode_all(&*body, 1).unwrap() } else { body };
        let mut reply = rig.caller().header("content-encoding", encoding).begin("/v1/responses", body).await;
        reply.until("output_text.delta").await;
        assert_eq!(rig.caller().post(SEARCH, long_text()).await.status, 200);
        rig.native.release();
        reply.finish().await.failed_with(UNDECRYPTABLE);

        rig.turn(NATIVE, &history).await.ok();
        assert_eq!(rig.native.last().blobs().len(), 0);
        drop(holder);
        let log = json!(rig.logs().await).to_string();
        assert!(log.contains("could not be decrypted") && !log.contains("private"), "{log}");
    }
}

#[tokio::test]
async fn slow_senders_are_told_which_limit_they_met_and_idle_ones_are_just_closed() {
    let rig = rig_with(|config| (config["headerTimeoutSec"], config["bodyTimeoutSec"]) = (1.into(), 1.into())).await;
    let send = async |request: &str| exchange(connect(&rig).await, request.as_bytes()).await;
    let half_a_body = head(2, "") + "{";
    let (headers, body, idle) = tokio::join!(send("POST / HTTP/1.1\r\nho"), send(&half_a_body), send(""));
    assert!(headers.starts_with("HTTP/1.1 408") && headers.contains("headerTimeoutSec"), "{headers}");
    assert!(body.starts_with("HTTP/1.1 408") && body.contains("bodyTimeoutSec"), "{body}");
    assert_eq!(idle, "");
}

#[tokio::test]
async fn connections_past_the_limit_are_turned_away_until_one_closes() {
    let rig = rig_with(|config| config["maxConnections"] = 1.into()).await;
    let first = connect(&rig).await;
    let request = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n";
    let reply = exchange(connect(&rig).await, request).await;
    assert!(reply.starts_with("HTTP/1.1 503") && reply.contains("maxConnections"), "{reply}");
    // An HTTP library gives up on an answer that overtakes its request, which only some tries would show.
    for _ in 0..50 {
        assert_eq!(rig.caller().get("/healthz").await.status, 503);
    }
    assert!(exchange(first, request).await.starts_with("HTTP/1.1 200"));
    within("a free place", async { while rig.caller().get("/healthz").await.status != 200 {} }).await;
}

#[tokio::test]
async fn an_open_socket_keeps_its_place_among_the_connections() {
    let rig = rig_with(|config| config["maxConnections"] = 1.into()).await;
    let mut socket = rig.caller().connect().await;
    socket.exchange(rig.caller().request("chat/m", &[user("Go.")])).await.ok();
    assert_eq!(rig.caller().try_connect().await.err(), Some(503));
}

#[tokio::test]
async fn no_alias_or_combo_leads_around_a_keys_scope() {
    let rig = rig_with(|config| {
        config["apiKeys"] = json!([{"key": "teamkey", "allowedModels": ["backup/m"]}]);
        config["providers"]["chat"]["modelAliases"] = json!({"m": "quick"});
        let targets = json!([{"provider": "chat", "model": "m"}, {"provider": "backup", "model": "m"}]);
        config["combos"] = json!({"main": {"targets": targets}});
    })
    .await;
    let member = rig.caller().header("x-ferrodex-api-key", "teamkey");
    for via in Transport::ALL {
        for model in ["chat/m", "quick", "backup/other", NATIVE] {
            member.turn(via, model, &[user("Go.")]).await.failed_with("allowedModels");
        }
        member.turn(via, "combo/main", &[user("Go.")]).await.ok();
    }
    assert_eq!([&rig.chat, &rig.native, &rig.backup].map(|upstream| upstream.sends().len()), [0, 0, 3]);
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_up_its_upstream_and_no_other_turn() {
    // Far more than the sockets on the way can hold.
    const FLOOD: usize = 56 << 20;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let rig = rig_with(|config| config["providers"]["chat"]["baseUrl"] = url.into()).await;
    let body = rig.caller().request("chat/m", &[user("Go.")]).to_string();
    let mut client = connect(&rig).await;
    client.write_all((head(body.len(), "").replace(SEARCH, "/v1/responses") + &body).as_bytes()).await.unwrap();

    let (mut upstream, _) = within("the send", listener.accept()).await.unwrap();
    upstream.read_u8().await.unwrap();
    upstream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n").await.unwrap();
    let event = format!("data: {}\n\n", ferrodex_testkit::chunk(json!({"content": "x".repeat(1 << 16)}), None));
    let write_timeout = std::time::Duration::from_millis(500);
    let mut written = 0;
    while let Ok(sent) = tokio::time::timeout(write_timeout, upstream.write_all(event.as_bytes())).await {
        sent.unwrap();
        written += event.len();
        assert!(written < FLOOD, "the proxy takes what its client does not");
    }
    rig.turn("backup/m", &[user("Go.")]).await.ok();
}

#[tokio::test]
async fn a_key_that_is_taken_away_stops_working_on_an_open_socket() {
    let mut rig = rig_with(|config| config["apiKeys"] = json!([{"key": "teamkey"}])).await;
    let member = rig.caller().header("x-ferrodex-api-key", "teamkey");
    let (mut socket, request) = (member.connect().await, member.request("chat/m", &[user("Go.")]));
    socket.exchange(request.clone()).await.ok();
    rig.config["apiKeys"] = json!([]);
    rig.write_config();
    let refusal = async { while !socket.exchange(request.clone()).await.ending().contains("client key") {} };
    within("the edit to apply", refusal).await;
}

#[tokio::test]
async fn a_request_too_deep_or_too_dense_is_refused_by_name() {
    let rig = rig().await;
    let dense = format!(r#"{{"model":"chat/m","input":[{}0]}}"#, "0,".repeat(500_000));
    assert_refused(&rig.caller().post("/v1/responses", dense).await, 400, "500000 entries");
    assert_refused(&rig.caller().post("/v1/responses", "[".repeat(129)).await, 400, "maxNesting");
}
