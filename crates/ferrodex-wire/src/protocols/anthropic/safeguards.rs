//! The `safeguards` field, with which Claude Code in auto mode asks the server to check each tool call of the reply.

use serde_json::{Map, Value, json};

use crate::ClientProtocol;
use crate::json::{Raw, Text};
use crate::model::request::Request;
use crate::reply::Verdict;

const TOOL_USE_CHECK: &str = "dangerous_tool_use";

pub fn is_requested(request: &Request) -> bool {
    request.protocol == ClientProtocol::Anthropic && context(request).is_some()
}

/// What the client says of its folder, its Git state and the user's rules, as JSON. `None` if it asks for no check.
pub fn context(request: &Request) -> Option<Text> {
    let safeguards = request.field("safeguards")?.reopen();
    let check = safeguards.root().elements().find(|safeguard| safeguard.get("type").is(TOOL_USE_CHECK))?;
    Some(check.get("classifier_context").source_text())
}

/// The value of `safeguard_results`.
pub(super) fn results(verdicts: &[(Text, Verdict)]) -> Raw {
    let result = |verdict: &Verdict| match verdict {
        Verdict::Allowed => json!({"type": "evaluated", "outcome": "not_flagged"}),
        Verdict::Blocked(reason) => json!({"type": "evaluated", "outcome": "flagged", "explanation": reason}),
        Verdict::Unavailable => json!({"type": "unavailable", "reason": "error"}),
        Verdict::TooLong => json!({"type": "unavailable", "reason": "input_too_long"}),
    };
    let by_call: Map<String, Value> = verdicts.iter().map(|(id, verdict)| (id.to_string(), result(verdict))).collect();
    Raw::of(&json!([{"type": TOOL_USE_CHECK, "status": {"type": "available", "tool_uses": by_call}}]))
}
