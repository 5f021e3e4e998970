//! The changes that an error itself points to. They are shortcuts: if they do not help, the steps follow.

use ferrodex_wire::ClientProtocol;
use ferrodex_wire::failure::{LimitFix, Mention, RejectionKind};
use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{Content, Item, ItemKind, ItemPosition, Part, Role};
use ferrodex_wire::optional_fields::OptionalField;
use ferrodex_wire::profile::EFFORTS;

use super::change::{Change, Changes};
use super::search::RefusedSend;
use crate::history::images::is_image;

/// Where in the client's request an error says that the fault is.
#[derive(Default)]
pub(crate) struct NamedItems {
    pub(crate) positions: Vec<ItemPosition>,
    /// The error points to one part of an item, and not only to the item.
    pub(crate) names_part: bool,
}

/// A client asks every model for the same effort, so one that cannot reason is asked again without it. An effort that
/// the config sets is left for the user to correct.
pub(super) fn effort(send: &RefusedSend<'_>) -> Vec<Change> {
    let was_sent = send.history.request.options.effort.is_some() && !send.is_spliced;
    let is_configured = send.profile.effort(None).is_some();
    Vec::from_iter((send.failure.refuses_effort() && was_sent && !is_configured).then_some(Change::Effort))
}

/// The form of the messages or of the schemas that the error asks for. None of these changes loses a word of the thread.
pub(super) fn form(send: &RefusedSend<'_>) -> Vec<Change> {
    let failure = send.failure;
    let asked_for = [
        (failure.needs_alternating_roles(), Change::AlternateRoles),
        (failure.refuses_empty_text(), Change::NullContent),
        (failure.refuses_regex(), Change::Keyword("pattern".to_owned())),
    ];
    asked_for.into_iter().filter_map(|(is_asked_for, change)| is_asked_for.then_some(change)).collect()
}

/// A Messages client has to state an output limit, and guesses one for a model that it does not know. Other clients
/// mean the limit that they state.
pub(super) fn output_limit(send: &RefusedSend<'_>, changes: &Changes) -> Vec<Change> {
    let request = send.history.request;
    let sent = changes
        .output_limit(request.options.max_output_tokens)
        .filter(|_| request.protocol == ClientProtocol::Anthropic);
    let change = sent.and_then(|sent| match send.failure.output_limit_fix(sent)? {
        LimitFix::LowerTo(cap) => Some(Change::OutputLimit { from: cap + 1, to: Some(cap) }),
        LimitFix::Omit => Some(Change::OutputLimit { from: sent, to: None }),
    });
    Vec::from_iter(change)
}

/// The fields and keywords that the error mentions. Those that it mentions as names win over those that may be chance.
pub(super) fn fields(send: &RefusedSend<'_>) -> Vec<Change> {
    let mention = |name: &str, only_if_named: bool| match send.failure.mention_of(name) {
        Mention::InProse if only_if_named => Mention::None,
        mention => mention,
    };
    let fields: Vec<_> =
        send.optional.fields.iter().map(|field| (field, mention(field.name(), field.only_if_named))).collect();
    let is_named_more_closely = |parent: &OptionalField| {
        let is_child =
            |field: &OptionalField| field.path.split_once('.').is_some_and(|(start, _)| start == parent.path);
        fields.iter().any(|(field, mention)| *mention != Mention::None && is_child(field))
    };
    let closest = fields.iter().filter(|(field, mention)| *mention != Mention::None && !is_named_more_closely(field));
    let mut named: Vec<(Change, Mention)> =
        closest.map(|(field, mention)| (field_change(field, send), *mention)).collect();
    let keywords = send.optional.keywords.iter();
    named.extend(keywords.map(|(keyword, is_plain)| (Change::Keyword(keyword.clone()), mention(keyword, *is_plain))));
    let best = named.iter().map(|(_, mention)| *mention).fold(Mention::InProse, Ord::max);
    let mut changes: Vec<Change> =
        named.into_iter().filter(|(_, mention)| *mention == best).map(|(change, _)| change).collect();
    changes.dedup();
    changes
}

/// The change that leaves `field` out. If its value may be the cause, other values of the field are still sent.
pub(super) fn field_change(field: &OptionalField, send: &RefusedSend<'_>) -> Change {
    let may_be_cause = |value: &String| EFFORTS.contains(&value.as_str()) || send.failure.mentions_value(value);
    Change::Field { path: field.path.clone(), value: field.value.clone().filter(may_be_cause) }
}

pub(super) fn no_images(send: &RefusedSend<'_>) -> Vec<Change> {
    Vec::from_iter((send.may_describe_images && send.failure.refuses_all_images()).then_some(Change::NoImages))
}

/// A cap on the number of images, if the error states one.
pub(super) fn image_count(send: &RefusedSend<'_>) -> Vec<Change> {
    let sent = send.filtered.items.iter().flat_map(|item| item.kind.parts()).filter(|part| is_image(part)).count();
    let cap = send.failure.image_cap(sent).filter(|_| send.named_items.positions.is_empty());
    Vec::from_iter(cap.map(Change::ImageCount))
}

/// The items, parts or images that a rejection in a known wording is about.
pub(super) fn items(send: &RefusedSend<'_>, changes: &Changes) -> Vec<Change> {
    let Some(rejection) = &send.failure.rejection else { return Vec::new() };
    let items = send.history.items();
    let is_named = |id: &Text| rejection.reference.ids.iter().any(|named| *id == &**named);
    let has_named_id = |item: &&Item| {
        item.id.as_ref().is_some_and(is_named) || matches!(&item.kind, ItemKind::Call(call) if is_named(&call.call_id))
    };
    let mut positions = send.named_items.positions.clone();
    if positions.is_empty() {
        positions.extend(items.iter().filter(has_named_id).map(Item::item_position));
    }
    let is_about_image = rejection.kind == RejectionKind::Image;
    let mut suspects: Vec<Change> =
        positions.into_iter().flat_map(|position| changes_at(send, position, is_about_image)).collect();
    if suspects.is_empty() && is_about_image {
        // The model has read the images before its last output, so they are suspects only if there are no others.
        let recent = items.iter().rev().take_while(|item| !item.kind.is_model_output());
        suspects.extend(recent.flat_map(|item| attachments(send, item)).filter(|change| !changes.contains(change)));
        if suspects.is_empty() {
            suspects.extend(items.iter().rev().flat_map(|item| attachments(send, item)));
        }
    }
    suspects
}

/// The part at `position` if the error names a part, and otherwise the item. For an error about an image that does not
/// point to one, every attachment of the item.
fn changes_at(send: &RefusedSend<'_>, position: ItemPosition, is_about_image: bool) -> Vec<Change> {
    let history = &send.history;
    let Some(item) = history.items().get(position.item) else { return Vec::new() };
    let is_named = |part: &&Part| send.named_items.names_part && Some(part.position) == position.part;
    let part = item.kind.parts().iter().find(is_named);
    if is_about_image && !part.is_some_and(is_media) {
        return attachments(send, item).collect();
    }
    let is_users = matches!(item.kind, ItemKind::Message { role: Role::User, .. } | ItemKind::AgentMessage(_));
    let is_question = is_users
        && history
            .question()
            .is_some_and(|question| (history.question_start()..=question.position).contains(&item.position));
    let change = match part {
        Some(part) if is_question && !is_media(part) => None,
        Some(part) => history.ids().part(item.position, part.position).map(|id| Change::Part(id.any)),
        None if matches!(item.kind, ItemKind::Message { .. }) => None,
        None => history.ids().item(item.position).map(|id| Change::AsText(id.any)),
    };
    Vec::from_iter(change)
}

fn is_media(part: &Part) -> bool {
    matches!(part.content, Content::Media(_))
}

fn attachments<'a>(send: &RefusedSend<'a>, item: &'a Item) -> impl Iterator<Item = Change> + use<'a> {
    let ids = send.history.ids();
    let media = item.kind.parts().iter().filter(|part| is_media(part));
    media.filter_map(|part| ids.part(item.position, part.position)).map(|id| Change::Part(id.any))
}
