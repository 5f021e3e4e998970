//! Stalled peers, and inputs and replies that do not end.

#[cfg(target_os = "linux")]
mod machine;

use std::process::Stdio;

use ferrodex_testkit::items::{NATIVE, user};
use ferrodex_testkit::{Caller, Frame, Part, Transport, case, created, within};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::{idle_rig, rig, rig_with};

const MIB: usize = 1 << 20;

#[tokio::test]
async fn bodies_that_are_declared_and_not_sent_refuse_no_other_turn() {
    let rig = rig_with(|config| {
        config["maxBodyBytes"] = MIB.into();
        config["maxInFlightBytes"] = (2 * MIB).into();
    })
    .await;
    let head = format!(
        "POST /v1/responses HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\nexpect: 100-continue\r\n\
         content-length: {MIB}\r\n\r\n"
    );
    let mut stalled = Vec::new();
    for _ in 0..4 {
        let mut stream = TcpStream::connect(rig.origin().trim_start_matches("http://")).await.unwrap();
        stream.write_all(head.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        within("the body to be asked for", stream.read_exact(&mut status)).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 100");
        stalled.push(stream);
    }
    rig.turn("chat/m", &[user("Go.")]).await.ok();
}

#[tokio::test]
async fn an_event_that_is_still_arriving_counts_toward_the_memory_limit_and_blames_no_provider() {
    let rig = rig_with(|config| {
        config["maxBodyBytes"] = MIB.into();
        config["maxInFlightBytes"] = (2 * MIB).into();
    })
    .await;
    let endless_line = Frame::Raw([b"data: ".to_vec(), vec![b'x'; 3 * MIB]].concat());
    for (via, model, upstream) in [(Transport::Sse, "chat/m", &rig.chat), (Transport::Ws, NATIVE, &rig.native)] {
        case(model);
        upstream.script([endless_line.clone(), Frame::Stall]);
        rig.turn_via(via, model, &[user("Go.")]).await.failed_with("maxInFlightBytes");
    }
    let health = rig.caller().get("/healthz").await.json();
    assert!(health["providers"].as_array().unwrap().iter().all(|key| key["rests"] == json!([])), "{health}");
}

#[tokio::test]
async fn large_events_before_any_output_are_passed_on_and_not_held() {
    let rig = rig_with(|config| config["maxEventBytes"] = MIB.into()).await;
    let large = json!({"type": "response.in_progress", "padding": "x".repeat(MIB / 2)});
    rig.native.script([created().into(), large.into(), Frame::Stall]);
    let mut socket = rig.caller().connect().await;
    socket.create(rig.caller().request(NATIVE, &[user("Go.")])).await;
    assert_eq!(socket.until("response.in_progress").await.of("response.created").len(), 1);
}

#[tokio::test]
async fn usage_that_does_not_change_keeps_no_turn_open() {
    let rig = rig_with(|config| config["stallTimeoutSec"] = 1.into()).await;
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 50, "completion_tokens": 1}});
    rig.chat.script([Part::text("So"), Part::Frame(Frame::Repeat(usage))]);
    rig.turn("chat/m", &[user("Go.")]).await.failed_with("stallTimeoutSec");
}

#[tokio::test]
async fn metrics_spell_out_control_characters() {
    let rig = rig().await;
    rig.turn("chat/\u{1b}[2J\0\u{202e}", &[user("Go.")]).await.ok();
    let page = rig.caller().build(reqwest::Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    assert!(page.contains(r#"model="\\u001b[2J\\u0000\\u202e""#), "{page}");
}

#[cfg(unix)]
#[tokio::test]
async fn a_log_that_nobody_reads_stops_no_turn_and_no_stop() {
    let rig = idle_rig().await;
    let mut command = rig.command(&["serve"]);
    command.env("FERRODEX_LOG_FORMAT", "json").stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut proxy = command.spawn().unwrap();
    let mut line = String::new();
    BufReader::new(proxy.stdout.as_mut().unwrap()).read_line(&mut line).await.unwrap();
    let caller = Caller::bare(line.split_whitespace().last().unwrap());

    // The name is logged with six bytes for each character, so the pipe and the queue soon fill.
    let model = "\u{1}".repeat(128);
    within("the queue to fill", async {
        while caller.get("/healthz").await.json()["droppedLogLines"] == 0 {
            for _ in 0..50 {
                caller.turn(Transport::Sse, &format!("chat/{model}"), &[user("Go.")]).await.ok();
            }
        }
    })
    .await;
    ferrodex_testkit::signal(&proxy, "TERM");
    assert!(within("the proxy to end", proxy.wait()).await.unwrap().success());
}

#[tokio::test]
async fn a_proxy_that_is_full_is_reported_as_that() {
    let rig = rig_with(|config| config["maxConnections"] = 1.into()).await;
    let _socket = rig.caller().connect().await;
    for command in [&["health"][..], &["status"], &["doctor", "--offline"]] {
        let printed = rig.run(command).await.printed();
        assert!(printed.contains("503") && printed.contains("maxConnections"), "{printed}");
    }
}
