//! Decides which attachments a target cannot take, and what replaces them.

use ferrodex_wire::model::request::{Content, MediaKind, MediaLocation, Part};
use ferrodex_wire::profile::Profile;

use crate::notes;

/// How to report a part that is left out.
#[derive(Clone, Copy)]
pub(super) struct PartReplacement {
    /// The text that the model gets in place of the part.
    pub(super) note: &'static str,
    /// The description for the request log.
    pub(super) loss: &'static str,
}

const INVALID: PartReplacement = PartReplacement { note: notes::MEDIA_INVALID, loss: "invalid attachment left out" };
const IMAGE: PartReplacement = PartReplacement { note: notes::IMAGE_UNSUPPORTED, loss: "image left out" };
const DOCUMENT: PartReplacement = PartReplacement { note: notes::PART_UNSUPPORTED, loss: "document left out" };

/// Returns the replacement for `part` if it is an attachment that is invalid, or that the target does not support.
pub(super) fn replacement_for(part: &Part, profile: &Profile) -> Option<PartReplacement> {
    let Content::Media(media) = &part.content else { return None };
    let may_be_image = match &media.location {
        MediaLocation::Inline { media_type, .. } => media_type.escaped().starts_with(b"image/"),
        MediaLocation::Remote(_) => true,
        MediaLocation::Invalid => return Some(INVALID),
    };
    match media.kind {
        MediaKind::Image if !may_be_image => Some(INVALID),
        MediaKind::Image if profile.no_images => Some(IMAGE),
        MediaKind::Document if profile.no_documents => Some(DOCUMENT),
        _ => None,
    }
}
