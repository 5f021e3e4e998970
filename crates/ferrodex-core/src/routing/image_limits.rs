//! What each vendor takes of images. The figures are from the vendors' documentation, or were measured by their users.

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::profile::{Dialect, ImageLimits};

use crate::config::Provider;

const MB: usize = 1_000_000;

const ANTHROPIC: ImageLimits = ImageLimits {
    max_count: Some(100),
    max_bytes: Some(5 << 20),
    // A request may have 32 MB, and its text needs some of them.
    max_total_bytes: Some(28 * MB),
    max_side: Some(8000),
    max_side_above_count: Some((20, 2000)),
    refuses_gif: false,
};

pub(super) fn of(provider: &Provider, model: &str, protocol: UpstreamProtocol, dialect: Dialect) -> ImageLimits {
    let limits = |count, bytes, side| ImageLimits {
        max_count: Some(count),
        max_bytes: bytes,
        max_side: side,
        ..ImageLimits::default()
    };
    let vendors = match provider.preset.map(|preset| preset.name) {
        Some("groq") => limits(5, Some(4 * MB), Some(5760)),
        Some("mistral") => limits(8, Some(13 * MB), None),
        Some("xai" | "zai") => limits(100, Some(20 * MB), Some(8000)),
        // A request to Bedrock may have 25 MB.
        Some("bedrock") => ImageLimits { max_total_bytes: Some(20 * MB), ..ANTHROPIC },
        // A gateway passes an image on, so the limits of the vendor behind it apply.
        _ if protocol == UpstreamProtocol::Anthropic || model.contains("claude") => ANTHROPIC,
        _ if protocol == UpstreamProtocol::Gemini || model.contains("gemini") => {
            ImageLimits { max_total_bytes: Some(18 * MB), refuses_gif: true, ..limits(3000, Some(7 * MB), None) }
        }
        _ if dialect.is_openai() => ImageLimits { max_total_bytes: Some(500 * MB), ..limits(1500, None, None) },
        _ => ImageLimits::default(),
    };
    ImageLimits { max_count: provider.quirks.max_images.or(vendors.max_count), ..vendors }
}
