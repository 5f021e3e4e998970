//! While other requests hold much memory, a turn keeps its history compressed.

use ferrodex_wire::ClientProtocol;
use ferrodex_wire::reply::ReplyFormat;
use serde_json::json;

use super::driver::Proxy;
use crate::memory::Permit;
use crate::turn::{COMPRESS_ABOVE_BYTES, UpstreamEvent};

fn make_busy(proxy: &Proxy) -> Permit {
    let mut others = proxy.environment.memory.permit(usize::MAX);
    others.force_to(2 * COMPRESS_ABOVE_BYTES);
    others
}

#[test]
fn a_request_is_compressed_once_after_each_send_and_resent_whole() {
    let proxy = Proxy::new(|_| {});
    let _others = make_busy(&proxy);
    let mut turn = proxy.ask("combo/main");
    assert_eq!(turn.compression_count, 0);
    turn.upstream(UpstreamEvent::RequestSent);
    assert_eq!(turn.compression_count, 1);
    turn.refuse(503, "Overloaded.");
    turn.upstream(UpstreamEvent::RequestSent);
    turn.answer("Hi.");
    assert_eq!((turn.compression_count, turn.providers()), (2, vec!["a", "b"]));
    assert_eq!(turn.sends[1].body["messages"], turn.sends[0].body["messages"]);
}

#[test]
fn a_request_is_not_compressed_while_memory_is_plentiful() {
    let mut turn = Proxy::new(|_| {}).ask("a/m");
    turn.upstream(UpstreamEvent::RequestSent);
    assert_eq!((turn.sends.len(), turn.compression_count), (1, 0));
}

#[test]
fn a_request_whose_tools_were_replaced_is_not_read_from_its_body_again() {
    let proxy = Proxy::new(|config| config["providers"]["a"]["adapter"] = "google".into());
    let _others = make_busy(&proxy);
    let body = json!({"model": "a/m", "contents": [{"parts": [{"text": "News?"}]}], "tools": [{"googleSearch": {}}]});
    let mut turn = proxy.start(ClientProtocol::Gemini, ReplyFormat::Sse, &body);
    turn.upstream(UpstreamEvent::RequestSent);
    assert_eq!((turn.sends.len(), turn.compression_count), (1, 0));
}
