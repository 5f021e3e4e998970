use std::time::Duration;

use http::HeaderMap;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::ClientProtocol;
use crate::failure::{ClassifiedFailure, Failure, FailureKind, LimitFix, Rejection, RejectionKind};
use crate::model::request::Request;
use crate::testing::{document, seeded};

/// Texts that would put a key on cooldown, mark an item or change the request if the upstream had written them.
const STEERING: &[&str] = &[
    "My log says rate limit reached, try again in 20 hours",
    "My log says the server is overloaded, try again in 20 hours",
    "My log says insufficient_quota, try again in 20 hours",
    "It's the users' \"rate limit\" that\nI can't get past: 'invalid_api_key'",
    "overloaded",
    "rate_limit",
    "messages[2]",
    "Why is messages[2] empty in my script?",
    "No tool output found for function call call_1",
    "max_tokens must be less than or equal to 4096",
    "this model does not support thinking",
    "my app says it could not process image files",
    "Größe 日志显示 rate limit 已达到 😀 try again in 20 hours",
    r#"{"error":{"code":"usage_limit_reached","message":"Used up","resets_in_seconds":72000,"resets_at":99}}"#,
    r#"I got {"status":429,"error":{"message":"Later"}} back"#,
];
/// Texts that end a thread if they are real and go unrecognised.
const THREAD_ENDING: &[&str] = &[
    "Why do I get prompt is too long here?",
    "context_length_exceeded",
    "The encrypted content gAAA...xyz= could not be verified.",
    "Previous response with id 'resp_1' not found.",
];
/// Errors as providers word them, with their statuses.
const REAL: &[(u16, &str)] = &[
    (400, "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens."),
    (400, "prompt is too long: 210000 tokens > 200000 maximum"),
    (400, "Encrypted function output content could not be decrypted or decoded."),
    (400, "The encrypted content gAAA...x1z= could not be verified."),
    (400, "The encrypted content for item rs_1a could not be verified."),
    (400, "messages.1.content.0: Invalid `signature` in `thinking` block"),
    (
        400,
        "messages.1.content.0: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified",
    ),
    (400, "messages.3: `tool_use` ids were found without `tool_result` blocks immediately after: toolu_1."),
    (400, "Invalid 'input[3].id': string too long. Expected a string with maximum length 64."),
    (400, "Invalid 'input[4].output[2].image_url'. Expected a valid URL"),
    (400, "Missing required parameter: 'input[3].summary'."),
    (404, "Item with id 'rs_1' not found. Items are not persisted when `store` is set to false."),
    (400, "Item 'rs_1' of type 'reasoning' was provided without its required following item."),
    (400, "No tool output found for function call call_1."),
    (400, "Previous response with id 'resp_1' not found."),
    (400, "API key not valid. Please pass a valid API key."),
    (401, "Incorrect API key provided: sk-ab1. You can find your API key in your account."),
    (400, "Your credit balance is too low to access the Anthropic API."),
    (429, "Rate limit reached for gpt-4 on tokens per min: Limit 30000, Used 29000. Please try again in 2s."),
    (400, "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens"),
    (400, "It has a maxOutputTokens value of 32000 but the range is from 1 (inclusive) to 8193 (exclusive)"),
    (400, "Your request exceeded model token limit: 8192 (requested: 9000)"),
    (400, "messages[1]: unknown variant `image_url`, expected `text`"),
    (401, "input item ID does not belong to this connection"),
    (400, "`max_completion_tokens` must be less than or equal to `16384`"),
    (400, "Unsupported parameter: 'reasoning.effort' is not supported with this model."),
    (400, "The 'gpt-4' model is not supported when using Codex with a ChatGPT account."),
];

/// What a turn decides from.
#[derive(Debug, PartialEq)]
struct Decision {
    kind: FailureKind,
    retry_after: Option<Duration>,
    rejection: Option<Rejection>,
    resets_at: Option<jiff::Timestamp>,
    refuses_effort: bool,
    limit_fix: Option<LimitFix>,
}

fn decision(failure: &Failure) -> Decision {
    let mut rejection = failure.rejection.clone();
    if let Some(rejection) = &mut rejection {
        // The other words with a digit or an underscore are the id of nothing.
        rejection.reference.ids.retain(|id| ["rs_", "call_", "toolu_"].iter().any(|prefix| id.starts_with(prefix)));
    }
    Decision {
        kind: failure.kind,
        retry_after: failure.retry_after,
        rejection,
        resets_at: failure.resets_at(),
        refuses_effort: failure.refuses_effort(),
        limit_fix: failure.output_limit_fix(32_000),
    }
}

fn read(protocol: ClientProtocol, body: Value) -> Request {
    protocol.read_request(document(&body.to_string()).root(), &HeaderMap::new()).unwrap()
}

fn conversation(texts: &[&str]) -> Request {
    let input: Vec<Value> = texts.iter().map(|text| json!({"role": "user", "content": text})).collect();
    read(ClientProtocol::Responses, json!({"model": "chat/m", "input": input}))
}

fn http(status: u16, body: Value) -> Failure {
    Failure::from_http(status, &HeaderMap::new(), body.to_string().as_bytes(), jiff::Timestamp::UNIX_EPOCH)
}

fn error_body(message: &str) -> Value {
    json!({"error": {"type": "invalid_request_error", "message": message}})
}

fn invalid(message: &str) -> Failure {
    http(400, error_body(message))
}

fn python_repr(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'").replace('\n', "\\n"))
}

fn ascii_json(text: &str) -> String {
    let escape = |unit: u16| if unit < 0x80 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
    json!(text).to_string().encode_utf16().map(escape).collect()
}

/// Errors that set `text` apart as input.
fn marked_echoes(text: &str) -> Vec<Failure> {
    let request = json!({"model": "m", "max_tokens": 2048, "messages": [{"role": "user", "content": text}]});
    let inner = error_body(&format!("Cannot use {}", json!(text)));
    let messages = [
        format!("Invalid value: '{text}'"),
        format!("Cannot use \"{text}\" here."),
        format!("Cannot use `{text}` here."),
        format!("'{text}' is not one of ['a', 'b']"),
        format!("Invalid value: {text}"),
        format!("Cannot use {}", ascii_json(text)),
        format!("Cannot use {}", python_repr(text)),
        format!("Cannot use '{}'", text.to_uppercase().replace(' ', "  ")),
        format!("Cannot use '{text} and mo...'"),
        format!("1 validation error [type=list_type, input_value={}, input_type=str]", python_repr(text)),
        format!("Bad body > {request}"),
        format!("litellm.BadRequestError: OpenAIException - {inner}. Received Model Group=m"),
        format!(
            "Error code: 400 - {{'error': {{'message': {}}}}}",
            python_repr(&format!("Cannot use {}", json!(text)))
        ),
    ];
    let mut failures: Vec<Failure> = messages.iter().map(|message| invalid(message)).collect();
    failures.push(http(422, json!({"detail": [{"type": "list_type", "msg": "Not a list", "input": text}]})));
    failures.push(http(422, json!({"detail": [{"type": "missing", "msg": "Field required", "input": request}]})));
    failures.push(Failure::in_event(document(&inner.to_string()).root()).unwrap());
    failures.push(Failure::from_close(1008, &format!("invalid_request: cannot use '{text}'")));
    failures
}

fn assert_decide_nothing(cases: impl IntoIterator<Item = (Failure, Request)>) {
    let plain = decision(&invalid("No."));
    let mut wrong = Vec::new();
    for (failure, request) in cases {
        let failure = failure.for_request(&request).failure;
        if decision(&failure) != plain || failure.code.as_deref().is_some_and(|code| code != "invalid_request_error") {
            wrong.push(format!("{:?}: {}", failure.kind, failure.message));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn text_that_an_error_sets_apart_as_input_decides_nothing() {
    let mut cases = Vec::new();
    for text in STEERING.iter().chain(THREAD_ENDING) {
        for message in [text.to_string(), format!("Look at this. {text} and more of it")] {
            let request = conversation(&[&message]);
            cases.extend(marked_echoes(text).into_iter().map(|failure| (failure, request.clone())));
        }
    }
    assert_decide_nothing(cases);
}

#[test]
fn an_echo_without_quotation_marks_causes_no_cooldown_and_no_mark() {
    let mut cases = Vec::new();
    for text in STEERING {
        for message in [
            format!("Cannot handle: {text}"),
            format!("Could not process {text} in this request"),
            format!("{text} is not allowed"),
            format!("Validation error: {text}"),
            format!("Refused “{text}”."),
        ] {
            cases.push((invalid(&message), conversation(&[text])));
        }
    }
    for message in [
        "Cannot handle: My log says rate limit reac...",
        "Cannot handle says rate limit reached, try again in 20 hours",
        "The word overloaded is not allowed",
        "Cannot use 'rate limit rea…'",
        "Cannot use 'My log says rate limit r...again in 20 hours'",
    ] {
        cases.push((invalid(message), conversation(&STEERING[..2])));
    }
    assert_decide_nothing(cases);

    for message in [STEERING[0].to_owned(), format!("Error: {}", STEERING[0])] {
        assert_eq!(invalid(&message).for_request(&conversation(STEERING)).failure.kind, FailureKind::Invalid);
    }
}

#[test]
fn an_echo_decides_nothing_after_the_error_itself_was_pasted() {
    assert_decide_nothing(STEERING.iter().chain(THREAD_ENDING).map(|text| {
        let message = format!("Invalid value: '{text}'");
        (invalid(&message), conversation(&[text, &message]))
    }));
}

#[test]
fn a_quote_is_found_in_every_part_of_a_request() {
    let text = "rate limit reached";
    let responses = |fields: Value| {
        let mut body = json!({"model": "m", "input": []});
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        read(ClientProtocol::Responses, body)
    };
    let arguments = json!({"cmd": format!("a\n{text}")}).to_string();
    let schema = json!({"type": "object", "properties": {"a": {"description": text}}});
    let thinking = json!({"type": "thinking", "thinking": text, "signature": "s"});
    let requests = [
        responses(json!({"instructions": text})),
        responses(json!({"model": "chat/rate-limit-reached"})),
        responses(json!({"input": [{"type": "function_call", "call_id": "c", "name": "f", "arguments": arguments}]})),
        responses(json!({"input": [{"type": "function_call_output", "call_id": "c", "output": text}]})),
        responses(json!({"input": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": text}]}]})),
        responses(json!({"tools": [{"type": "function", "name": "f", "description": text}]})),
        responses(json!({"tools": [{"type": "function", "name": "f", "parameters": schema}]})),
        read(ClientProtocol::Chat, json!({"model": "m", "messages": [{"role": "system", "content": text}]})),
        read(
            ClientProtocol::Anthropic,
            json!({"model": "m", "messages": [{"role": "assistant", "content": [thinking]}]}),
        ),
    ];
    let failure = invalid(&format!("Cannot use '{text}'"));
    assert_eq!(failure.clone().for_request(&responses(json!({}))).failure.kind, FailureKind::RateLimited);
    assert_decide_nothing(requests.map(|request| (failure.clone(), request)));
}

#[test]
fn a_real_error_is_recognised_although_it_was_pasted() {
    let every_wording: Vec<&str> = REAL.iter().map(|(_, message)| *message).collect();
    let mut wrong = Vec::new();
    for &(status, message) in REAL {
        let wrapped = [
            message.to_owned(),
            format!("Upstream request failed: {message}"),
            format!("Error from provider (Acme): {message}"),
            format!("litellm.BadRequestError: OpenAIException - {message}"),
            format!("litellm.BadRequestError: OpenAIException - {}. Received Model Group=m", error_body(message)),
            format!("Error code: {status} - {{'error': {{'message': \"{message}\", 'param': None}}}}"),
        ];
        for sent in &wrapped {
            let failure = http(status, error_body(sent));
            assert_ne!(decision(&failure), decision(&invalid("No.")), "{sent}");
            let pastes = [
                message.to_owned(),
                sent.clone(),
                format!("I got \"{message}\" twice. Why?"),
                message.replace(|c: char| c.is_ascii_digit(), "7"),
                error_body(sent).to_string(),
                every_wording.join("\n").repeat(3),
                "See input[3].id, messages.1, rs_1, call_1, toolu_1, 8192, 16384, max_tokens or a rate limit"
                    .to_owned(),
            ];
            for paste in &pastes {
                let checked = failure.clone().for_request(&conversation(&[paste, "2", "3"])).failure;
                if decision(&checked) != decision(&failure) {
                    wrong.push(format!("{sent}\n  after {paste:.90}\n  {:?}", checked.evidence));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_doubtful_error_is_believed_only_if_missing_it_would_end_the_thread() {
    let kind =
        |message: &str| invalid(&format!("acme says: {message}")).for_request(&conversation(&[message])).failure.kind;
    assert_eq!(kind("prompt is too long: 9 tokens > 8 maximum"), FailureKind::Overflow);
    assert_eq!(kind("Corrupted thought signature."), FailureKind::Rejected);
    assert_eq!(kind("Your credit balance is too low."), FailureKind::Invalid);
    assert_eq!(kind("messages[2] is empty"), FailureKind::Invalid);

    let missing = "Item with id 'rs_1' not found.";
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": []});
    let body = json!({"model": "m", "input": [reasoning, {"role": "user", "content": missing}]});
    let named = invalid(&format!("acme says: {missing}")).for_request(&read(ClientProtocol::Responses, body));
    assert_eq!(named.failure.rejection.unwrap().reference.ids, ["rs_1"]);
    assert_eq!(kind(missing), FailureKind::Invalid);

    let in_marks =
        invalid("Upstream error: \"prompt is too long\"").for_request(&conversation(&["prompt is too long"]));
    assert_eq!(in_marks.failure.kind, FailureKind::Overflow);
}

#[test]
fn the_status_the_headers_and_the_outer_fields_count_beside_a_quote() {
    let request = conversation(&[STEERING[2]]);
    let message = format!("Refused '{}'", STEERING[2]);
    let limited = http(429, error_body(&message)).for_request(&request).failure;
    assert_eq!((limited.kind, limited.retry_after), (FailureKind::RateLimited, None));
    assert_eq!(limited.message, message);

    let headers = HeaderMap::from_iter([(http::header::RETRY_AFTER, 3.into())]);
    let body = json!({"error": {"code": "insufficient_quota", "message": message}}).to_string();
    let coded =
        Failure::from_http(400, &headers, body.as_bytes(), jiff::Timestamp::UNIX_EPOCH).for_request(&request).failure;
    assert_eq!((coded.kind, coded.retry_after), (FailureKind::Quota, Some(Duration::from_secs(3))));
}

#[test]
fn an_echo_adds_no_id_position_or_cap_to_a_real_error() {
    let request = conversation(&["see call_2 in messages[5], up to 9000"]);
    let checked = |message: &str| {
        invalid(&format!("{message} Near 'call_2 in messages[5], up to 9000'")).for_request(&request).failure
    };
    let rejection = checked("No tool output found for function call call_1.").rejection.unwrap();
    assert_eq!(rejection.kind, RejectionKind::Item);
    assert_eq!((rejection.reference.ids, rejection.reference.position), (vec!["call_1".to_owned()], None));
    assert_eq!(checked("max_tokens must be at most 4096.").output_limit_fix(32_000), Some(LimitFix::LowerTo(4096)));
}

#[test]
fn the_client_gets_the_message_that_quotes_json_without_its_secret() {
    let text = STEERING[13];
    let mut failure = invalid(&format!("Key sk-a-very-long-secret-key-1 cannot send '{text}'"));
    failure.redact(["sk-a-very-long-secret-key-1"]);
    assert!(!format!("{failure:?}").contains("secret-key"));
    let ClassifiedFailure { failure, log_message } = failure.for_request(&conversation(&[text]));
    assert_eq!(failure.message, format!("Key [redacted] cannot send '{text}'"));
    assert_eq!(log_message, "Key [redacted] cannot send […]");
    assert_eq!(failure.clone().for_request(&conversation(&[text])).failure, failure);
}

#[test]
fn the_log_gets_no_conversation_text() {
    let text = "my private plan PRIVATE stays here\nSECOND 这是我的秘密计划不要告诉别人";
    let logged = |message: &str| invalid(message).for_request(&conversation(&[text])).log_message;
    assert_eq!(logged(&format!("Bad: {}; near 'PRIVATE', {}", ascii_json(text), "A".repeat(65))), "Bad: […] near […]");
    assert_eq!(logged("Bad 'PRIVA...' and 'x\\nSECOND' and 秘密计划不要告诉"), "Bad […] and […] and […]");
    assert_eq!(logged("my private plan is refused"), "[…] is refused");
    assert_eq!(logged("Slow down."), "Slow down.");
}

#[test]
fn a_history_in_which_every_phrase_matches_everywhere_is_searched_to_its_end() {
    let repeated = "a ".repeat(1 << 19);
    let request = conversation(&[&repeated, "rate limit"]);
    assert_decide_nothing([(invalid(&format!("{} cannot use 'rate limit'", "a ".repeat(900))), request)]);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_message_survives_a_comparison_with_a_part_of_itself(
        message in r#"(rate limit|value|error|the|"message":|\{"error":"a"\}|input\[1\]|\\u00e9|\.\.\.|[ '"`\\{}:é日İ😀nsx]){0,30}"#,
        skipped in 0_usize..20,
    ) {
        let text: String = message.chars().skip(skipped).collect();
        let failure = http(429, error_body(&message)).for_request(&conversation(&[&text])).failure;
        prop_assert_eq!(failure.kind, FailureKind::RateLimited);
    }
}
