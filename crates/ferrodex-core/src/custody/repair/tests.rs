//! Tests of the repair of stored histories.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use serde_json::{Value, json};

use super::*;

fn token() -> String {
    URL_SAFE.encode([&[0x80, 0, 0, 0, 0][..], &[7; 68]].concat())
}

fn message(value: &str) -> Value {
    json!({"type": "agent_message", "content": [{"type": "encrypted_content", "encrypted_content": value}]})
}

fn reasoning(blob: Option<&str>) -> Value {
    json!({"type": "reasoning", "id": "rs_1", "summary": [], "content": null, "encrypted_content": blob})
}

fn answer(id: &str) -> Value {
    json!({"type": "message", "id": id, "role": "assistant", "content": [{"type": "output_text", "text": "a"}]})
}

fn refused(scope: MarkScope, expires_at: Option<Timestamp>) -> Fact {
    Fact::Refused(Mark { issuer: Issuer::new(CHATGPT_URL, "me"), scope, expires_at, renewals: 0 })
}

/// A history after a repair, and the damage that the repair found.
struct RepairedHistory {
    items: Vec<Value>,
    damage: Vec<Damage>,
}

/// Repairs `history` one item at a time, with a ledger that has `facts` about [`token`].
fn repair_once(history: &[Value], facts: &[Fact]) -> RepairedHistory {
    let mut repairer = HistoryRepairer::new(&ResolvedConfig::default(), vec!["t".into()]);
    let mut repaired = RepairedHistory { items: Vec::new(), damage: Vec::new() };
    for item in history {
        let stored = ferrodex_wire::json::Document::parse(item.to_string().into()).unwrap();
        let facts = [(Digest::of(token().as_bytes()), facts.into())].into();
        let ledger = LedgerView { facts, ..LedgerView::default() };
        match repairer.repair_items(&[stored.root()], |_| ledger).remove(0) {
            Some(repair) => {
                let parse = |raw: &Raw| serde_json::from_slice::<Value>(raw.as_bytes()).unwrap();
                repaired.items.extend(repair.items.iter().map(parse));
                repaired.damage.push(repair.damage);
            }
            None => repaired.items.push(item.clone()),
        }
    }
    repaired
}

/// Repairs `history`, and checks that a second repair finds no damage.
fn repair(history: &[Value], facts: &[Fact]) -> RepairedHistory {
    let repaired = repair_once(history, facts);
    assert_eq!(repair_once(&repaired.items, facts).damage, [], "{:?}", repaired.items);
    repaired
}

#[test]
fn only_permanent_facts_remove_a_token() {
    let native = Issuer::new(CHATGPT_URL, "you");
    let other = Issuer::new("https://other.example", "key");
    let permanent_mark = refused(MarkScope::Everywhere, None);
    for (facts, expected) in [
        (vec![], None),
        (vec![permanent_mark.clone()], Some(Damage::Ciphertext)),
        (vec![refused(MarkScope::Thread("t".into()), None)], Some(Damage::Ciphertext)),
        (vec![refused(MarkScope::Thread("another".into()), None)], None),
        (vec![refused(MarkScope::Everywhere, Some(Timestamp::MAX))], None),
        (vec![permanent_mark.clone(), Fact::Issued(native)], None),
        (vec![permanent_mark, Fact::Accepted(native)], None),
        (vec![Fact::Issued(other)], Some(Damage::Ciphertext)),
        (vec![Fact::Written], Some(Damage::Text)),
    ] {
        assert_eq!(repair(&[message(&token())], &facts).damage.first().copied(), expected, "{facts:?}");
    }
}

#[test]
fn reasoning_loses_its_blob_and_id_and_the_answer_after_a_removed_token_loses_its_id() {
    let elsewhere = [Fact::Issued(Issuer::new("https://other.example", "key"))];
    for (blob, id) in [(Some(&*token()), "msg-1"), (Some("ocxr1:e30="), "msg_1"), (None, "msg_1")] {
        let RepairedHistory { items, .. } = repair(&[reasoning(blob), answer("msg_1")], &elsewhere);
        assert_eq!((&items[0]["id"], &items[0]["encrypted_content"]), (&json!("rs-1"), &Value::Null));
        assert_eq!(items[1], answer(id));
    }
}

#[test]
fn refused_and_repeated_ids_become_ones_that_codex_does_not_send() {
    let history = ["item_1", "msg_1", "msg_1", "plain", "plain"].map(answer);
    let expected = ["item-1", "msg_1", "msg-1", "plain", "plain"].map(answer);
    let repaired = repair(&history, &[]);
    assert_eq!(repaired.items, expected);
    assert_eq!(repaired.damage, [Damage::Id; 2]);
}

#[test]
fn a_call_and_its_output_get_the_same_shorter_id() {
    let id = "c".repeat(80);
    let call = json!({"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"});
    let RepairedHistory { items, .. } =
        repair(&[call, json!({"type": "function_call_output", "call_id": id, "output": "o"})], &[]);
    assert_eq!(items[0]["call_id"], items[1]["call_id"]);
    assert!(items[0]["call_id"].as_str().unwrap().len() <= 64);
}

#[test]
fn formats_of_an_older_codex_are_left_alone() {
    let history = [
        json!({"type": "local_shell_call", "call_id": null, "action": {}}),
        json!({"type": "function_call_output", "call_id": "c", "output": {"content": "o", "success": true}}),
        json!({"type": "ghost_snapshot"}),
        json!(7),
    ];
    assert_eq!(repair(&history, &[]).damage, []);
}
