//! Makes an OpenAI model write its messages to other agents as plain text, so that an agent on another provider can
//! read them.
//!
//! The backend encrypts each parameter whose schema says `encrypted`, and refuses any change to the schemas in the
//! namespace `collaboration`. So those tools are sent upstream in another namespace, without that keyword, and the
//! original namespace is restored on their calls.

use crate::json::{Json, Raw, Writer};
use crate::model::request::{Item, ItemKind};
use crate::protocols::responses::item::{read_item, write_item};
use crate::protocols::responses::tool::carries_agent_message;

/// The namespace that the client uses, and whose schemas the backend fixes.
pub(super) const RESERVED: &str = "collaboration";
/// The namespace that the upstream sees in its place.
pub(super) const RENAMED: &str = "collaboration_plain";

/// Writes the reserved namespace under its other name, without the `encrypted` keyword.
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
        writer.object(|writer| {
            for (key, value) in kept {
                write_unencrypted(value, writer.key(&key));
            }
        });
    } else if json.is_array() {
        writer.array(|writer| {
            for element in json.elements() {
                write_unencrypted(element, writer);
            }
        });
    } else {
        writer.value(&json);
    }
}

/// Returns an earlier call as the upstream should see it, or `None` if it needs no change. A call that holds ciphertext
/// stays in the reserved namespace, whose schema says that it is encrypted.
pub(super) fn renamed_call(item: &Item) -> Option<Item> {
    let ItemKind::Call(call) = &item.kind else { return None };
    let is_text = call.marked_plain || !carries_agent_message(&call.tool);
    if !is_text || *call.tool.namespace.as_ref()? != RESERVED {
        return None;
    }
    let mut renamed = item.clone();
    if let ItemKind::Call(call) = renamed.edit() {
        call.tool.namespace = Some(RENAMED.into());
    }
    Some(renamed)
}

/// Returns an item of the reply as the client should see it, or `None` if it needs no change.
pub(super) fn restored_call(json: Json<'_>) -> Option<Raw> {
    if !json.get("namespace").is(RENAMED) {
        return None;
    }
    let mut item = read_item(json, 0);
    let ItemKind::Call(call) = item.edit() else { return None };
    if *call.tool.namespace.as_ref()? != RENAMED {
        return None;
    }
    call.tool.namespace = Some(RESERVED.into());
    call.marked_plain |= carries_agent_message(&call.tool);
    Some(Raw::written(|writer| write_item(&item, writer)))
}
