//! Codex histories with every kind of item, in any order, and with every kind of damage.

use fastrand::Rng;
use ferrodex_testkit::{Issued, items};
use serde_json::{Value, json};

/// Starts each text that must reach the upstream.
pub(super) const SAID: &str = "Said ";
/// Stands for an escape that has lost its other half.
pub(super) const LONE_SURROGATE: &str = "<lone surrogate>";

const IMAGE: &str = "data:image/png;base64,iVBORw0KGgo=";

pub(super) fn tools() -> Vec<Value> {
    let union = json!({"oneOf": [{"type": "object", "properties": {"a": {"type": ["string", "null"]}}},
                                 {"type": "object", "properties": {"b": {"$ref": "#/$defs/b", "type": "string"}}}],
                       "$defs": {"b": {"type": "string"}}});
    let awkward = [
        items::namespace(&format!("mcp__{}", "server".repeat(7)), &[items::function(&"find".repeat(9), json!({}))]),
        items::namespace("a", &[items::function("b", json!({}))]),
        items::function("a__b", json!({})),
        json!({"type": "function", "name": "7z", "description": "", "parameters": union}),
        json!({"type": "tool_search", "execution": "client", "description": "Finds tools.",
               "parameters": {"type": "object", "properties": {"query": {"type": "string"}}}}),
        json!({"type": "web_search", "external_web_access": true}),
    ];
    [items::tools(), awkward.into()].concat()
}

pub(super) fn history(rng: &mut Rng, issued: &mut Issued) -> Vec<Value> {
    (0..rng.usize(..14)).map(|_| item(rng, issued)).collect()
}

fn text(rng: &mut Rng) -> String {
    match rng.u8(..8) {
        0 => String::new(),
        1 => " \n".to_owned(),
        2 => format!("é \"😀\" \\ {LONE_SURROGATE}"),
        _ => format!("{SAID}{}", rng.u32(..)),
    }
}

fn parts(rng: &mut Rng, mut issued: Option<&mut Issued>) -> Vec<Value> {
    let part = |_| match (rng.u8(..9), &mut issued) {
        (0, _) => items::image_part(IMAGE),
        (1, _) => items::image_part("nonsense"),
        (2, Some(issued)) => items::sealed_part(&issued.mint("")),
        (3, Some(_)) => items::sealed_part(&text(rng)),
        _ => items::text_part(&text(rng)),
    };
    [(); 3].into_iter().map(part).collect::<Vec<_>>().split_off(rng.usize(..=3))
}

fn item(rng: &mut Rng, issued: &mut Issued) -> Value {
    let long = "c".repeat(70);
    let id = rng.choice(["c1", "c2", "c3", "run:0", "", &long]).unwrap();
    let arguments = rng.choice([r#"{"cmd":"ls"}"#, "", r#"{"a":1 "b""#, "[1]", "null", r#"{"cmd":"\ud83d"}"#]).unwrap();
    let mut item = match rng.u8(..20) {
        0 | 1 => items::shown(parts(rng, None)),
        2 => items::said(rng.choice(["developer", "system"]).unwrap(), &text(rng)),
        3 | 4 => items::assistant(&text(rng)),
        5 => json!({"role": "assistant", "content": [items::text_part(&text(rng))]}),
        6 => items::reasoning(&issued.mint("")),
        7 => {
            json!({"type": "reasoning", "status": "completed", "content": [{"type": "reasoning_text", "text": "Hm."}]})
        }
        8..=10 => items::call_of(id, rng.choice(["exec_command", "gone.tool", ""]).unwrap(), arguments),
        11 => json!({"type": "custom_tool_call", "call_id": id, "name": "apply_patch", "input": text(rng)}),
        12 | 13 => items::output(id, text(rng)),
        14 => items::output(id, parts(rng, Some(issued))),
        15 => items::agent_item("MESSAGE", &parts(rng, Some(issued))),
        16 => items::compaction(&issued.mint("")),
        17 => json!({"type": "web_search_call", "action": {"type": "search", "queries": [text(rng)]}}),
        18 => json!({"type": "function_call", "call_id": id, "namespace": "collaboration", "name": "send_message",
                     "arguments": json!({"message": issued.mint("")}).to_string()}),
        _ => json!({"type": "configuration_update", "reasoning": {"effort": "medium"}}),
    };
    if rng.u8(..6) == 0 {
        item["id"] = rng.choice(["resp_1_msg", "fc_1", "msg_1"]).unwrap().into();
    }
    item
}
