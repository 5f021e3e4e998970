//! The plainer forms of a request that are tried when an error does not say what is wrong.
//!
//! Each step adds its changes to those before it. The steps that touch only what is new come first, because they are
//! the likeliest to help, and they keep the prefix that the provider has cached.

use std::collections::HashSet;

use ferrodex_wire::model::request::{Content, Item, ItemKind, Part, Role};

use super::change::Change;
use super::named;
use super::question::{History, is_users_text};
use super::search::RefusedSend;
use crate::custody::ledger::Slot;
use crate::custody::rule::Trust;
use crate::digest::Digest;
use crate::history::images::is_image;
use crate::history::pairs;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StepKind {
    /// Leaves out opaque values.
    Values,
    /// Replaces images and documents with notes.
    Attachments,
    /// Leaves out the optional fields, and sends the schemas in their plain subset.
    Settings,
    /// Sends items as alternating plain text.
    Text,
    /// Replaces the arguments and the outputs of calls with notes.
    ToolNotes,
    /// Replaces all but the question with notes.
    Notes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// What differs from the checkpoint.
    New,
    All,
}

pub(super) struct Step {
    pub(super) kind: StepKind,
    pub(super) reach: Reach,
    /// With fewer sends left than steps, those with the lowest priority share the send of the step after them.
    pub(super) priority: u8,
}

const fn step(kind: StepKind, reach: Reach, priority: u8) -> Step {
    Step { kind, reach, priority }
}

pub(super) const STEPS: [Step; 12] = [
    step(StepKind::Values, Reach::New, 9),
    step(StepKind::Attachments, Reach::New, 8),
    step(StepKind::Settings, Reach::New, 7),
    step(StepKind::Text, Reach::New, 6),
    step(StepKind::Notes, Reach::New, 11),
    step(StepKind::Attachments, Reach::All, 4),
    step(StepKind::Values, Reach::All, 1),
    step(StepKind::Settings, Reach::All, 5),
    step(StepKind::Text, Reach::All, 10),
    step(StepKind::Notes, Reach::New, 2),
    step(StepKind::ToolNotes, Reach::All, 3),
    step(StepKind::Notes, Reach::All, 0),
];
/// The one step that is taken back if it does not help, since the steps after it keep every word.
pub(super) const FIRST_NOTES_STEP: usize = 4;

impl Step {
    pub(super) fn makes_notes(&self) -> bool {
        matches!(self.kind, StepKind::Notes | StepKind::ToolNotes)
    }

    /// Whether it replaces history that has been accepted before.
    pub(super) fn is_last_resort(&self) -> bool {
        self.makes_notes() && self.reach == Reach::All
    }

    /// The step's changes, with those first that should be restored first. `unanswered` has the texts of the question
    /// that an earlier request has failed with.
    pub(super) fn changes(&self, send: &RefusedSend<'_>, unanswered: &[Change]) -> Vec<Change> {
        let history = &send.history;
        let is_reached =
            |position: usize| self.reach == Reach::All || send.difference.is_new.get(position) == Some(&true);
        let items = || history.items().iter().rev().filter(|item| is_reached(item.position));
        match self.kind {
            StepKind::Values => {
                let values = send.filtered.sent_values.iter().rev().filter(|sent| match (self.reach, sent.trust) {
                    (Reach::New, Trust::Proven) => false,
                    (Reach::New, Trust::Unchecked) => is_reached(sent.position.item),
                    (Reach::New, Trust::OnTrial | Trust::OtherAccount) => true,
                    // A compaction holds all the earlier context, so it stays until the last step.
                    (Reach::All, _) => sent.slot != Slot::Compaction,
                });
                values.map(|sent| Change::Value(sent.key.short())).collect()
            }
            StepKind::Attachments => {
                let describes = may_refuse_all_images(send);
                let is_attachment = |part: &Part| {
                    matches!(part.content, Content::Media(_) | Content::Other(_)) && !(describes && is_image(part))
                };
                let notes = items().flat_map(|item| part_notes(history, item, is_attachment));
                notes.chain(describes.then_some(Change::NoImages)).collect()
            }
            StepKind::Settings => self.settings(send),
            StepKind::Text => {
                let needs_text = items_with_structure(send);
                let items = items().filter(|item| needs_text.contains(&item.position));
                let mut changes: Vec<Change> = items
                    .filter_map(|item| history.ids().item(item.position))
                    .map(|id| Change::AsText(id.own))
                    .collect();
                changes.extend((self.reach == Reach::All && !send.is_spliced).then_some(Change::SystemAsText));
                changes
            }
            StepKind::ToolNotes | StepKind::Notes => {
                let question = history.question().map(|question| question.position);
                let is_tools = |item: &&Item| {
                    matches!(item.kind, ItemKind::Call(_) | ItemKind::Output(_) | ItemKind::Other { .. })
                };
                let mut items: Vec<&Item> =
                    items().filter(|item| self.kind == StepKind::Notes || is_tools(item)).collect();
                items.sort_by_key(|item| restore_rank(item));
                let is_last_step = self.kind == StepKind::Notes && self.reach == Reach::All;
                let mut changes = Vec::from_iter(is_last_step.then_some(Change::FewerNotes));
                for item in items {
                    let texts: Vec<Change> =
                        part_notes(history, item, is_users_text).filter(|_| Some(item.position) == question).collect();
                    let is_protected = |change: &Change| {
                        texts.contains(change) && (!unanswered.contains(change) || texts.last() == Some(change))
                    };
                    changes.extend(notes(history, item).into_iter().filter(|change| !is_protected(change)));
                }
                changes
            }
        }
    }

    fn settings(&self, send: &RefusedSend<'_>) -> Vec<Change> {
        let mut changes = Vec::new();
        if self.reach == Reach::All || send.difference.has_new_settings || send.difference.has_new_tools {
            let fields = send.optional.fields.iter().filter(|field| !field.only_if_named);
            changes.extend(fields.map(|field| named::field_change(field, send)));
        }
        if self.reach == Reach::All || send.difference.has_new_tools {
            let keywords = send.optional.keywords.iter().filter(|(_, is_plain)| !is_plain);
            changes.extend(keywords.map(|(keyword, _)| Change::Keyword(keyword.clone())));
        }
        changes
    }
}

/// Whether the request had images that could go as descriptions, and the target has accepted none of them before.
fn may_refuse_all_images(send: &RefusedSend<'_>) -> bool {
    let mut with_images = send.filtered.items.iter().filter(|item| item.kind.parts().iter().any(is_image)).peekable();
    let is_new =
        |item: &Item| !send.difference.has_checkpoint || send.difference.is_new.get(item.position) == Some(&true);
    send.may_describe_images && with_images.peek().is_some() && with_images.all(is_new)
}

/// What the user and the model wrote is worth the most, and the output of a tool is the likeliest cause.
fn restore_rank(item: &Item) -> u8 {
    match item.kind {
        ItemKind::Compaction(_) | ItemKind::Message { .. } => 0,
        ItemKind::Output(_) => 2,
        _ => 1,
    }
}

/// The positions of the items that would be sent differently as plain text. A call stands for its outputs too,
/// unless they are newer than it.
fn items_with_structure(send: &RefusedSend<'_>) -> HashSet<usize> {
    let call_positions = pairs::calls_of_outputs(send.history.items());
    let mut positions = HashSet::new();
    let mut previous: Option<&ItemKind> = None;
    for item in &send.filtered.items {
        let has_structure = match &item.kind {
            ItemKind::Message { role: Role::System | Role::Developer, .. } if previous.is_none() => continue,
            ItemKind::Reasoning(reasoning) if !send.is_spliced && reasoning.signature.is_none() => continue,
            ItemKind::Tools(_) | ItemKind::CompactionTrigger | ItemKind::Signature(_) => continue,
            // A translated message is plain already, but it may not alternate with the one before it.
            ItemKind::Message { role: Role::User, .. } if !send.is_spliced => {
                previous.is_some_and(|kind| !kind.is_model_output())
            }
            ItemKind::Message { role: Role::Assistant, .. } if !send.is_spliced => false,
            ItemKind::Output(_) => {
                let call = call_positions.get(item.position).copied().flatten();
                call.is_none_or(|call| send.difference.is_new.get(call) != send.difference.is_new.get(item.position))
            }
            _ => true,
        };
        if has_structure {
            positions.insert(item.position);
        }
        previous = Some(&item.kind);
    }
    positions
}

/// The changes that replace all that `item` says.
fn notes(history: &History<'_>, item: &Item) -> Vec<Change> {
    match &item.kind {
        ItemKind::Call(_) | ItemKind::Other { .. } => {
            Vec::from_iter(history.ids().item(item.position).map(|id| Change::Item(id.own)))
        }
        ItemKind::Compaction(blob) => vec![Change::Value(Digest::of_text(blob).short())],
        _ => part_notes(history, item, |part| !matches!(part.content, Content::Opaque(_))).collect(),
    }
}

/// The changes that keep the new items of a request out, its question included, but not the client's instructions.
pub(super) fn notes_for_policy(history: &History<'_>, is_new: &[bool]) -> Vec<Change> {
    let stays = |item: &Item| {
        matches!(item.kind, ItemKind::Message { role: Role::System | Role::Developer, .. } | ItemKind::Compaction(_))
    };
    let new = history.items().iter().zip(is_new).filter(|(item, is_new)| **is_new && !stays(item));
    new.flat_map(|(item, _)| notes(history, item)).collect()
}

fn part_notes<'a, F: Fn(&Part) -> bool>(
    history: &History<'a>,
    item: &'a Item,
    is_wanted: F,
) -> impl Iterator<Item = Change> + use<'a, F> {
    let ids = history.ids();
    let parts = item.kind.parts().iter().filter(move |part| is_wanted(part));
    parts.filter_map(|part| ids.part(item.position, part.position)).map(|id| Change::Part(id.own))
}
