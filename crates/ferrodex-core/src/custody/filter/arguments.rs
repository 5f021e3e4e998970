//! Filters the call arguments that hold opaque values.

use std::collections::HashSet;

use ferrodex_wire::json::{Raw, Text};
use ferrodex_wire::model::request::{Item, ItemKind};

use super::HistoryFilter;
use crate::custody::ledger::Slot;
use crate::custody::rule::Disposition;
use crate::digest::Digest;
use crate::notes;

impl HistoryFilter<'_> {
    /// If `item` is a call, applies the rule to its opaque arguments. An argument that is withheld becomes a note.
    pub(super) fn filter_arguments(&mut self, item: &mut Item) {
        let ItemKind::Call(call) = &item.kind else { return };
        let mut withheld_names = HashSet::new();
        let mut has_text = false;
        let mut has_ciphertext = false;
        for argument in self.argument_slots.declared_or_inferred(call) {
            let key = Digest::of_text(&argument.value);
            match self.decide_and_record(Slot::Argument, &argument.value, key, item, None) {
                Disposition::Send(_) => has_ciphertext = true,
                Disposition::SendAsText | Disposition::OpenEnvelope => has_text = true,
                Disposition::Withhold => _ = withheld_names.insert(argument.name),
            }
        }

        // OpenAI tries to decrypt these arguments unless the call is marked as plain. A note is text too.
        let has_withheld = !withheld_names.is_empty();
        let becomes_plain = !call.marked_plain && !has_ciphertext && (has_text || has_withheld);
        if !has_withheld && !becomes_plain {
            return;
        }
        let ItemKind::Call(call) = item.edit() else { return };
        call.marked_plain |= becomes_plain;
        if has_withheld && let Some(arguments) = call.input.parse_object() {
            self.filtered.losses.add("call argument withheld");
            call.input = replace_with_notes(&arguments, &withheld_names);
        }
    }
}

/// Returns the JSON object `arguments` with a note as the value of each field in `withheld_names`.
fn replace_with_notes(arguments: &Raw, withheld_names: &HashSet<Text>) -> Text {
    let rewritten = Raw::written(|writer| {
        writer.object(|writer| {
            for (name, value) in arguments.reopen().root().fields() {
                if name.text().is_some_and(|name| withheld_names.contains(&name)) {
                    writer.key(&name).value(notes::PART_WITHHELD);
                } else {
                    writer.key(&name).value(&value);
                }
            }
        });
    });
    rewritten.to_text()
}
