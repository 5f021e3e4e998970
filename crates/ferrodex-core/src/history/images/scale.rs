//! Makes one image fit a provider's bounds. Each turn sends the same images again, so the results are cached.

use std::io::Cursor;
use std::sync::{LazyLock, Mutex, PoisonError};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::MediaLocation;
use hashlink::LruCache;
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult};

use crate::digest::Digest;

/// A larger image is not decoded. At four bytes a pixel, this is about 200 MB.
const MAX_DECODED_PIXELS: u64 = 50_000_000;
const JPEG_QUALITY: u8 = 85;
/// An image that has too many bytes even at this size is given up.
const SMALLEST_SIDE: u32 = 256;
const MAX_CACHED_IMAGES: usize = 4096;
const MAX_CACHED_BYTES: usize = 48 << 20;

static CACHE: LazyLock<Mutex<Cache>> =
    LazyLock::new(|| Mutex::new(Cache { results: LruCache::new_unbounded(), bytes: 0 }));
/// Held while an image is decoded, so that [`MAX_DECODED_PIXELS`] bounds the memory of all turns together.
static DECODING: Mutex<()> = Mutex::new(());

/// What a provider takes of one image.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Bounds {
    pub(super) max_side: Option<u32>,
    /// Of base64.
    pub(super) max_bytes: Option<usize>,
    pub(super) refuses_gif: bool,
}

#[derive(Clone)]
pub(super) enum Fitted {
    Unchanged,
    Replaced(MediaLocation),
    /// It is out of bounds, and cannot be decoded or made small enough.
    Impossible,
}

struct Cache {
    results: LruCache<(Digest, Bounds), Fitted>,
    bytes: usize,
}

impl Cache {
    fn insert(&mut self, key: (Digest, Bounds), fitted: Fitted) {
        let size =
            |fitted: &Fitted| if let Fitted::Replaced(location) = fitted { super::inline_bytes(location) } else { 0 };
        self.bytes += size(&fitted);
        self.bytes -= self.results.insert(key, fitted).as_ref().map_or(0, size);
        while self.bytes > MAX_CACHED_BYTES || self.results.len() > MAX_CACHED_IMAGES {
            self.bytes -= self.results.remove_lru().map_or(0, |(_, oldest)| size(&oldest));
        }
    }
}

pub(super) fn fit(location: &MediaLocation, bounds: Bounds) -> Fitted {
    let MediaLocation::Inline { media_type, base64 } = location else { return Fitted::Unchanged };
    if bounds == Bounds::default() {
        return Fitted::Unchanged;
    }
    let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let key = (Digest::derive("image", [&media_type.escaped()[..], base64.escaped()]), bounds);
    if let Some(fitted) = cache().results.get(&key) {
        return fitted.clone();
    }
    let has_too_many_bytes = bounds.max_bytes.is_some_and(|max| base64.escaped().len() > max);
    let file = STANDARD.decode(base64.escaped()).unwrap_or_default();
    let fitted = match read_header(&file) {
        Ok((format, side)) => {
            let is_refused =
                (bounds.refuses_gif && format == ImageFormat::Gif) || bounds.max_side.is_some_and(|max| side > max);
            if has_too_many_bytes || is_refused {
                convert(&file, format, bounds).ok().flatten().map_or(Fitted::Impossible, Fitted::Replaced)
            } else if *media_type != format.to_mime_type() {
                // Providers refuse an image whose bytes are of another type than it says.
                Fitted::Replaced(inline(format, &file))
            } else {
                Fitted::Unchanged
            }
        }
        Err(_) if has_too_many_bytes => Fitted::Impossible,
        // The provider may know a format that this build does not.
        Err(_) => Fitted::Unchanged,
    };
    cache().insert(key, fitted.clone());
    fitted
}

/// Returns the format and the longer side.
fn read_header(file: &[u8]) -> ImageResult<(ImageFormat, u32)> {
    let format = image::guess_format(file)?;
    let (width, height) = ImageReader::with_format(Cursor::new(file), format).into_dimensions()?;
    Ok((format, width.max(height)))
}

/// Returns `None` if the image has too many pixels to decode, or cannot be made small enough.
fn convert(file: &[u8], format: ImageFormat, bounds: Bounds) -> ImageResult<Option<MediaLocation>> {
    let _one_at_a_time = DECODING.lock().unwrap_or_else(PoisonError::into_inner);
    let mut decoder = ImageReader::with_format(Cursor::new(file), format).into_decoder()?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_DECODED_PIXELS || decoder.total_bytes() > 4 * MAX_DECODED_PIXELS {
        return Ok(None);
    }
    // The new file has no metadata, so a photo has to be turned upright.
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    let mut side = width.max(height).min(bounds.max_side.unwrap_or(u32::MAX));
    image = scaled(image, side);
    image.apply_orientation(orientation);

    let fits = |file: &Vec<u8>| bounds.max_bytes.is_none_or(|max| file.len().div_ceil(3) * 4 <= max);
    // A screenshot stays sharp as a PNG.
    if format != ImageFormat::Jpeg {
        let mut png = Vec::new();
        image.write_to(Cursor::new(&mut png), ImageFormat::Png)?;
        if fits(&png) {
            return Ok(Some(inline(ImageFormat::Png, &png)));
        }
    }
    image = image.into_rgb8().into();
    loop {
        let mut jpeg = Vec::new();
        image.write_with_encoder(JpegEncoder::new_with_quality(&mut jpeg, JPEG_QUALITY))?;
        if fits(&jpeg) {
            return Ok(Some(inline(ImageFormat::Jpeg, &jpeg)));
        }
        side = side / 4 * 3;
        if side < SMALLEST_SIDE {
            return Ok(None);
        }
        image = scaled(image, side);
    }
}

/// `thumbnail` averages whole pixels and needs no buffer of floats, which would take four times the memory.
fn scaled(image: DynamicImage, side: u32) -> DynamicImage {
    if image.width().max(image.height()) <= side { image } else { image.thumbnail(side, side) }
}

fn inline(format: ImageFormat, file: &[u8]) -> MediaLocation {
    MediaLocation::Inline { media_type: format.to_mime_type().into(), base64: Text::from(STANDARD.encode(file)) }
}
