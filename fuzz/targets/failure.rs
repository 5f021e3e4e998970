//! Any error body becomes a failure that can be returned to a client, with no key in it, whatever it
//! has in common with the conversation.
#![no_main]

use ferrodex_wire::failure::{ClassifiedFailure, Failure, FailureKind};
use ferrodex_wire::json::Document;
use ferrodex_wire::protocols::responses;
use ferrodex_wire::reply::{ClientError, Outbox, ReplyFormat};
use http::{HeaderMap, HeaderValue};
use jiff::Timestamp;
use serde_json::{Value, json};

const KEY: &str = "sk-fuzz-key";

// The input is a status, a line for `Retry-After`, and a body.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut lines = input.splitn(3, |&byte| byte == b'\n');
    let (Some(status), Some(delay), Some(body)) = (lines.next(), lines.next(), lines.next()) else { return };
    let status: Option<u16> = String::from_utf8_lossy(status).parse().ok();
    let mut headers = HeaderMap::new();
    headers.extend(HeaderValue::from_bytes(delay).ok().map(|delay| (http::header::RETRY_AFTER, delay)));
    let mut failure = match status {
        Some(status @ 300..1000) => Failure::from_http(status, &headers, body, Timestamp::UNIX_EPOCH),
        Some(code) => Failure::from_close(code, &String::from_utf8_lossy(body)),
        None => Failure::from_payload(body),
    };
    assert!(!failure.message.is_empty());
    assert!(failure.kind != FailureKind::Rejected || failure.rejection.is_some());

    failure.redact([KEY]);
    // The conversation has the second half of the error, so that there are quotes to find.
    let text = String::from_utf8_lossy(&body[body.len() / 2..]);
    let body = Document::parse(json!({"model": "m", "input": text}).to_string().into()).expect("it is JSON");
    let request = responses::read_request(body.root()).expect("it is a request");
    let ClassifiedFailure { failure, log_message } = failure.for_request(&request);
    assert!(!failure.message.is_empty());
    assert!(failure.kind != FailureKind::Rejected || failure.rejection.is_some());
    assert!(!log_message.contains(KEY), "the key was logged");

    let client_error =
        ClientError { retry: failure.kind.is_transient(), own_login: input.len().is_multiple_of(2), failure };
    let mut reply = responses::reply(&request, !input.len().is_multiple_of(3), Timestamp::UNIX_EPOCH);
    let refusal = reply.fail(&client_error, true, &mut Outbox::new(ReplyFormat::Json)).expect("no refusal");
    let returned: Value = serde_json::from_slice(&refusal.body).expect("the refusal is not JSON");
    assert!(!returned.to_string().contains(KEY), "the key was passed on");
});
