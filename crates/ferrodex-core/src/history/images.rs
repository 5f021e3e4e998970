//! Fits a history's images to the provider's limits on their number, their bytes and their pixels.
//!
//! Clients send every image again in every turn, so one that is over a limit would fail all later turns. An image that
//! is too large is scaled down. If there are too many, the oldest become notes. The result depends only on the images,
//! so the provider's prompt cache goes on matching.

mod scale;

use ferrodex_wire::model::request::{Content, Item, Media, MediaKind, MediaLocation, Part};
use ferrodex_wire::profile::ImageLimits;

use crate::notes;
use crate::notes::losses::Losses;
use scale::{Bounds, Fitted};

/// Over a cap on their number, this share of the cap is left out at once, so that the cached prefix seldom changes.
const BATCHES_PER_CAP: usize = 4;

pub(crate) fn is_image(part: &Part) -> bool {
    matches!(&part.content, Content::Media(media) if media.kind == MediaKind::Image)
}

/// This may decode images, so it must not run on an event thread.
pub(crate) fn fit_images(items: &mut [Item], limits: ImageLimits, losses: &mut Losses) {
    let places = |(item, parts): (usize, &[Part])| -> Vec<(usize, usize)> {
        (0..parts.len()).filter(|&part| is_image(&parts[part])).map(|part| (item, part)).collect()
    };
    let images: Vec<(usize, usize)> = items.iter().map(|item| item.kind.parts()).enumerate().flat_map(places).collect();
    let kept_count = match limits.max_count {
        Some(cap) if images.len() > cap => {
            let batch = (cap / BATCHES_PER_CAP).max(1);
            images.len().saturating_sub((images.len() - cap).next_multiple_of(batch))
        }
        _ => images.len(),
    };
    let lower_side = limits.max_side_above_count.filter(|(count, _)| kept_count > *count).map(|(_, side)| side);
    let bounds = Bounds {
        max_side: lower_side.or(limits.max_side),
        max_bytes: limits.max_bytes,
        refuses_gif: limits.refuses_gif,
    };

    let mut bytes_left = limits.max_total_bytes.or(Some(usize::MAX));
    for (age, (item, part)) in images.into_iter().rev().enumerate() {
        let original = &items[item].kind.parts()[part];
        let Content::Media(media) = &original.content else { continue };
        let has_room = age < kept_count && bytes_left.is_some();
        let fitted = if has_room { scale::fit(&media.location, bounds) } else { Fitted::Impossible };
        let bytes = match &fitted {
            Fitted::Unchanged => inline_bytes(&media.location),
            Fitted::Replaced(location) => inline_bytes(location),
            Fitted::Impossible => 0,
        };
        bytes_left = bytes_left.and_then(|left| left.checked_sub(bytes));
        let replacement = match fitted {
            Fitted::Unchanged if bytes_left.is_some() => continue,
            Fitted::Replaced(location) if bytes_left.is_some() => {
                losses.add("image converted to fit the provider's limits");
                Part::made(Content::Media(Media { location, ..media.clone() }), original.position)
            }
            _ => {
                losses.add("image over the provider's limits left out");
                Part::text(notes::IMAGE_OVER_LIMIT, original.position)
            }
        };
        if let Some(parts) = items[item].edit().parts_mut() {
            parts[part] = replacement;
        }
    }
}

fn inline_bytes(location: &MediaLocation) -> usize {
    match location {
        MediaLocation::Inline { base64, .. } => base64.escaped().len(),
        MediaLocation::Remote(_) | MediaLocation::Invalid => 0,
    }
}
