//! Has a native model write its messages to other agents as text, so that a routed agent can read them.
//!
//! The backend encrypts each parameter whose schema says `encrypted`, and refuses any change to the schemas of the
//! namespace `collaboration`. So the tools go upstream under another namespace without that keyword, and their calls
//! get the first name back.

use crate::json::{Json, Raw, Writer};
use crate::model::request::{Item, ItemKind};
use crate::protocols::responses::item::{read_item, write_item};
use crate::protocols::responses::tool::carries_agent_message;

pub(super) const RESERVED: &str = "collaboration";
pub(super) const RENAMED: &str = "collaboration_plain";

pub(super) fn write_namespace(namespace: Json<'_>, writer: &mut Writer) {
    writer.object(|writer| {
        writer.field("name", RENAMED);
        write_unencrypted(namespace.get("tools"), writer.key("tools"));
        writer.fields_except(namespace, &["name", "tools"]);
    });
}

fn write_unencrypted(json: Json<'_>, writer: &mut Writer) {
    if json.is_object() {
        let kept = json.fields().filter(|(key, value)| !(key.is("encrypted") && value.bool().is_some()));
        writer.object(|writer| kept.for_each(|(key, value)| write_unencrypted(value, writer.key(&key))));
    } else if json.is_array() {
        writer.array(|writer| json.elements().for_each(|element| write_unencrypted(element, writer)));
    } else {
        writer.value(&json);
    }
}

/// An earlier call as the upstream is to see it, if that differs. A call that holds ciphertext keeps the namespace
/// whose schema says so.
pub(super) fn renamed_call(item: &Item) -> Option<Item> {
    let ItemKind::Call(call) = &item.kind else { return None };
    let is_text = call.marked_plain || !carries_agent_message(&call.tool);
    moved(item, RESERVED, RENAMED, false).filter(|_| is_text)
}

/// An output item as the client is to see it, if that differs.
pub(super) fn restored_call(item: Json<'_>) -> Option<Raw> {
    let restored = moved(&item.get("namespace").is(RENAMED).then(|| read_item(item, 0))?, RENAMED, RESERVED, true)?;
    Some(Raw::written(|writer| write_item(&restored, writer)))
}

fn moved(item: &Item, from: &str, to: &str, marks_plain: bool) -> Option<Item> {
    let ItemKind::Call(call) = &item.kind else { return None };
    let mut moved = (*call.tool.namespace.as_ref()? == from).then(|| item.clone())?;
    if let ItemKind::Call(call) = moved.edit() {
        call.tool.namespace = Some(to.into());
        call.marked_plain |= marks_plain && carries_agent_message(&call.tool);
    }
    Some(moved)
}
