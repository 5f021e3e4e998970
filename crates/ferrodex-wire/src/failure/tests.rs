use serde_json::json;

use super::*;
use crate::testing::document;

const UNDECRYPTABLE: &str = "Encrypted function output content could not be decrypted or decoded.";

fn http(status: u16, body: Value) -> Failure {
    Failure::from_http(status, &HeaderMap::new(), body.to_string().as_bytes(), jiff::Timestamp::UNIX_EPOCH)
}

fn with_message(status: u16, message: &str) -> Failure {
    http(status, json!({"error": {"message": message}}))
}

fn event(event: Value) -> Option<Failure> {
    Failure::in_event(document(&event.to_string()).root())
}

#[test]
fn a_rejection_is_the_same_in_every_envelope() {
    let error = json!({"type": "invalid_request_error", "code": null, "message": UNDECRYPTABLE});
    let inner = json!({"error": error}).to_string();
    let failures = [
        http(400, json!({"error": error})),
        http(502, json!({"detail": UNDECRYPTABLE})),
        http(400, json!([{"error": error}])),
        http(400, json!({"code": "invalid-argument", "error": UNDECRYPTABLE})),
        http(400, json!({"error": {"message": "Provider returned error", "metadata": {"raw": inner}}})),
        with_message(400, &inner),
        with_message(400, &format!("litellm.BadRequestError: OpenAIException - {inner}. Received Model Group=m")),
        with_message(500, &json!({"error": {"message": inner}}).to_string()),
        event(json!({"type": "error", "status_code": 400, "error": error})).unwrap(),
        event(json!({"type": "error", "code": null, "message": UNDECRYPTABLE})).unwrap(),
        event(json!({"type": "error", "detail": UNDECRYPTABLE})).unwrap(),
        event(json!({"detail": UNDECRYPTABLE})).unwrap(),
        event(json!({"type": "response.failed", "response": {"error": error}})).unwrap(),
        event(json!({"type": "response.done", "response": {"status": "failed", "error": error}})).unwrap(),
        Failure::from_payload(UNDECRYPTABLE.as_bytes()),
        Failure::from_close(1011, UNDECRYPTABLE),
    ];
    for (index, failure) in failures.into_iter().enumerate() {
        assert_eq!(failure.message, UNDECRYPTABLE, "envelope {index}");
        assert_eq!(failure.rejection.map(|rejection| rejection.kind), Some(RejectionKind::Parts), "envelope {index}");
    }
}

#[test]
fn every_wording_for_a_bad_opaque_value_is_known_whatever_its_status() {
    for (status, message) in [
        (400, "The encrypted content gAAA...xyz= could not be verified."),
        (
            400,
            "Upstream request failed: [invalid_request_error] reasoning `encrypted_content` was not issued to this caller",
        ),
        (400, "Could not decode the compaction blob. Ensure it is unmodified from the compact response."),
        (422, "Could not decrypt the provided encrypted_content."),
        (400, "The requested item was created under a different Azure OpenAI resource."),
        (401, "input item ID does not belong to this connection"),
        (400, "messages.1.content.0: Invalid `signature` in `thinking` block"),
        (400, "Invalid `data` in `redacted_thinking` block"),
        (400, "Corrupted thought signature."),
        (400, "Unable to submit request because Thought signature is not valid."),
    ] {
        assert_eq!(
            with_message(status, message).rejection.map(|rejection| rejection.kind),
            Some(RejectionKind::Reasoning),
            "{message}"
        );
    }
}

#[test]
fn a_rejection_says_what_it_names() {
    let named = |status, message| with_message(status, message).rejection.unwrap().reference;
    let ends = named(400, "The encrypted content gAAA...x-z= could not be verified.").ends;
    assert_eq!(ends, Some(("gAAA".into(), "x-z=".into())));
    assert_eq!(named(400, "The encrypted content for item rs_1a could not be verified.").ids, ["rs_1a"]);
    assert_eq!(named(404, "Item with id 'rs_9' not found. Items are not persisted.").ids, ["rs_9"]);
    assert_eq!(named(400, "No tool output found for function call call_7.").ids, ["call_7"]);
    assert_eq!(named(400, "Invalid 'input[4].output[2].image_url'. Expected a valid URL").position, Some((4, Some(2))));
    assert_eq!(named(400, "[ApiIdParam] [input[3].id] [invalid_id_prefix] Invalid").position, Some((3, None)));
    assert_eq!(named(400, "messages.12.content.1: bad block").position, Some((12, Some(1))));
}

#[test]
fn the_message_outranks_the_status() {
    for (status, message, kind) in [
        (400, "Your request exceeded model token limit: 8 (requested: 9)", FailureKind::Overflow),
        (400, "messages.3: prompt is too long: 9 tokens > 8 maximum", FailureKind::Overflow),
        (500, "request (9 tokens) exceeds the available context size (8 tokens)", FailureKind::Overflow),
        (413, "", FailureKind::Overflow),
        (400, "API key not valid. Please pass a valid API key.", FailureKind::Auth),
        (429, "Insufficient Balance", FailureKind::Quota),
        (429, "Slow down.", FailureKind::RateLimited),
        (400, "Invalid value for 'reasoning.effort'.", FailureKind::Invalid),
        (400, "Previous response with id 'resp_1' not found.", FailureKind::UnknownContinuation),
        (529, "Overloaded", FailureKind::Server),
    ] {
        assert_eq!(with_message(status, message).kind, kind, "{message}");
    }
}

#[test]
fn errors_inside_a_success_are_found_and_ordinary_events_are_not() {
    let kind = |value| event(value).map(|failure| failure.kind);
    assert_eq!(kind(json!({"error": {"code": 502, "message": "Down"}})), Some(FailureKind::Server));
    assert_eq!(
        kind(json!({"choices": [{"error": {"code": 429, "message": "Later"}}]})),
        Some(FailureKind::RateLimited)
    );
    assert_eq!(kind(json!({"base_resp": {"status_code": 1008, "status_msg": "no funds"}})), Some(FailureKind::Quota));
    assert_eq!(kind(json!({"x_groq": {"error": "over capacity"}})), Some(FailureKind::Server));
    assert_eq!(kind(json!({"choices": [], "error": null, "base_resp": {"status_code": 0}})), None);
    assert_eq!(kind(json!({"type": "response.output_text.delta", "delta": UNDECRYPTABLE})), None);
}

#[test]
fn a_delay_is_read_from_headers_details_or_the_message() {
    let with_header = |name: &'static str, value: &str| {
        let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
        Failure::from_http(429, &headers, b"", jiff::Timestamp::UNIX_EPOCH).retry_after.unwrap().as_millis()
    };
    assert_eq!(with_header("retry-after", "1.5"), 1500);
    assert_eq!(with_header("retry-after", "Thu, 01 Jan 1970 00:01:00 GMT"), 60_000);
    assert_eq!(with_header("retry-after-ms", "250"), 250);
    let in_message = |message| with_message(429, message).retry_after.unwrap().as_millis();
    assert_eq!(in_message("Please try again in 1m2.5s. Visit"), 62_500);
    assert_eq!(in_message("Please retry after 20 seconds."), 20_000);
    let gemini = http(429, json!({"error": {"message": "Quota", "details": [{"retryDelay": "37s"}]}}));
    assert_eq!(gemini.retry_after, Some(Duration::from_secs(37)));
}

#[test]
fn a_repeated_key_is_redacted_everywhere() {
    let mut failure = with_message(401, "Incorrect API key: sk-secret-1");
    failure.redact(["sk-secret-1"]);
    assert!(!format!("{failure:?}").contains("sk-secret-1"));
    assert_eq!(failure.message, "Incorrect API key: [redacted]");
}

#[test]
fn an_output_limit_that_is_too_high_comes_down_to_the_stated_cap() {
    for (message, lower) in [
        (
            "max_tokens: 32000 > 8192, which is the maximum allowed for claude-3-5-haiku-20241022",
            Some(LimitFix::LowerTo(8192)),
        ),
        ("`max_completion_tokens` must be less than or equal to `16384`", Some(LimitFix::LowerTo(16_384))),
        (
            "a maxOutputTokens value of 32000 but the range is from 1 (inclusive) to 8193 (exclusive)",
            Some(LimitFix::LowerTo(8192)),
        ),
        ("max_tokens is too large", Some(LimitFix::Omit)),
        ("`max_tokens` must be greater than `thinking.budget_tokens`", None),
        ("temperature is out of range", None),
    ] {
        assert_eq!(Failure::new(FailureKind::Invalid, message).output_limit_fix(32_000), lower, "{message}");
    }
}

#[test]
fn an_outage_that_names_an_item_does_not_blame_it() {
    let kind =
        |body: &str| Failure::from_http(502, &HeaderMap::new(), body.as_bytes(), jiff::Timestamp::UNIX_EPOCH).kind;
    assert_eq!(kind("Timed out while fetching input[3].content[0]"), FailureKind::Server);
    assert_eq!(kind("Invalid 'input[3].id': string too long."), FailureKind::Rejected);
}

#[test]
fn an_error_whose_status_misleads_gets_the_kind_of_its_cause() {
    use FailureKind::*;
    for (status, error, kind) in [
        (400, json!({"message": "You have reached your specified workspace API usage limits."}), Quota),
        (429, json!({"code": "insufficient_quota", "message": "See /error-code#token-limit"}), RateLimited),
        (413, json!({"code": "rate_limit_exceeded", "message": "Request too large for this minute"}), RateLimited),
        (500, json!({"code": "misalignment_policy_violation", "message": "No."}), Policy),
        (403, json!({"message": "Flagged.", "metadata": {"reasons": ["violence"]}}), Policy),
        (400, json!({"type": "invalid_model", "message": "Invalid model: x"}), UnknownModel),
        (400, json!({"status": "FAILED_PRECONDITION", "message": "User location is not supported."}), UnknownModel),
        (400, json!({"type": "too_many_prompt_tokens", "message": "No."}), Overflow),
    ] {
        assert_eq!(http(status, json!({"error": error})).kind, kind, "{error}");
    }
    let headers = HeaderMap::from_iter([(http::header::RETRY_AFTER, 5.into())]);
    assert_eq!(Failure::from_http(402, &headers, b"{}", jiff::Timestamp::UNIX_EPOCH).kind, RateLimited);
}

#[test]
fn a_limit_of_hours_or_days_outlasts_the_delay_that_it_states() {
    let details = json!([{"violations": [{"quotaId": "RequestsPerDayPerModel"}]}, {"retryDelay": "20s"}]);
    for error in [json!({"message": "Spent.", "details": details}), json!({"message": "Spent.", "code": "1308"})] {
        assert_eq!(http(429, json!({"error": error})).retry_after, Some(Duration::from_hours(1)));
    }
}

#[test]
fn a_reason_outside_the_message_is_added_to_it() {
    for error in
        [json!({"message": "Bad", "param": "the reason"}), json!({"message": "Bad", "metadata": {"raw": "the reason"}})]
    {
        assert_eq!(http(400, json!({"error": error})).message, "Bad: the reason");
    }
}
