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

fn refused(scope: Scope, lapses: Option<Timestamp>) -> Fact {
    Fact::Refused(Mark { issuer: Issuer::new(CHATGPT_URL, "me"), scope, expires_at: lapses, renewals: 0 })
}

/// Heals `history` an item at a time, with `facts` known of [`token`], and checks that the result needs no more.
fn healed(history: &[Value], facts: &[Fact]) -> (Vec<Value>, Vec<Damage>) {
    let once = |history: &[Value]| {
        let (mut healer, mut items, mut faults) =
            (HistoryRepairer::new(&ResolvedConfig::default(), vec!["t".into()]), vec![], vec![]);
        for item in history {
            let stored = ferrodex_wire::json::Document::parse(item.to_string().into()).unwrap();
            let known = [(Digest::of(token().as_bytes()), facts.into())].into();
            match healer.heal(&[stored.root()], |_| LedgerView { facts: known, ..LedgerView::default() }).remove(0) {
                Some(cure) => {
                    items.extend(cure.items.iter().map(|raw| serde_json::from_slice::<Value>(raw.as_bytes()).unwrap()));
                    faults.push(cure.fault);
                }
                None => items.push(item.clone()),
            }
        }
        (items, faults)
    };
    let (items, faults) = once(history);
    assert_eq!(once(&items).1, [], "{items:?}");
    (items, faults)
}

#[test]
fn only_settled_facts_cost_a_token() {
    let (native, other) = (Issuer::new(CHATGPT_URL, "you"), Issuer::new("https://other.example", "key"));
    let for_good = refused(Scope::Everywhere, None);
    for (facts, expected) in [
        (vec![], None),
        (vec![for_good.clone()], Some(Damage::Ciphertext)),
        (vec![refused(Scope::Thread("t".into()), None)], Some(Damage::Ciphertext)),
        (vec![refused(Scope::Thread("another".into()), None)], None),
        (vec![refused(Scope::Everywhere, Some(Timestamp::MAX))], None),
        (vec![for_good.clone(), Fact::Issued(native)], None),
        (vec![for_good, Fact::Accepted(native)], None),
        (vec![Fact::Issued(other)], Some(Damage::Ciphertext)),
        (vec![Fact::Written], Some(Damage::Text)),
    ] {
        assert_eq!(healed(&[message(&token())], &facts).1.first().copied(), expected, "{facts:?}");
    }
}

#[test]
fn reasoning_loses_its_blob_and_its_id_and_so_does_the_answer_after_a_token() {
    let elsewhere = [Fact::Issued(Issuer::new("https://other.example", "key"))];
    for (blob, id) in [(Some(&*token()), "msg-1"), (Some("ocxr1:e30="), "msg_1"), (None, "msg_1")] {
        let (items, _) = healed(&[reasoning(blob), answer("msg_1")], &elsewhere);
        assert_eq!((&items[0]["id"], &items[0]["encrypted_content"]), (&json!("rs-1"), &Value::Null));
        assert_eq!(items[1], answer(id));
    }
}

#[test]
fn refused_and_repeated_ids_become_ones_that_codex_does_not_send() {
    let history = ["item_1", "msg_1", "msg_1", "plain", "plain"].map(answer);
    let expected = ["item-1", "msg_1", "msg-1", "plain", "plain"].map(answer);
    assert_eq!(healed(&history, &[]), (expected.into(), vec![Damage::Id; 2]));
}

#[test]
fn a_call_and_its_output_get_the_same_shorter_id() {
    let id = "c".repeat(80);
    let call = json!({"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"});
    let (items, _) = healed(&[call, json!({"type": "function_call_output", "call_id": id, "output": "o"})], &[]);
    assert_eq!(items[0]["call_id"], items[1]["call_id"]);
    assert!(items[0]["call_id"].as_str().unwrap().len() <= 64);
}

#[test]
fn shapes_of_an_older_codex_are_left_alone() {
    let history = [
        json!({"type": "local_shell_call", "call_id": null, "action": {}}),
        json!({"type": "function_call_output", "call_id": "c", "output": {"content": "o", "success": true}}),
        json!({"type": "ghost_snapshot"}),
        json!(7),
    ];
    assert_eq!(healed(&history, &[]).1, []);
}
