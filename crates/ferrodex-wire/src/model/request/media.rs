//! Images and documents, and where their bytes are.

use crate::json::{Joined, Json, Text, ToJson, Writer};

/// An image or a document.
#[derive(Debug, Clone)]
pub struct Media {
    pub kind: MediaKind,
    pub location: MediaLocation,
    /// An image's `detail`, or a document's file name.
    pub label: Option<Text>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MediaKind {
    Image,
    Document,
}

/// Where the bytes of an image or a document are.
#[derive(Debug, Clone)]
pub enum MediaLocation {
    Inline {
        media_type: Text,
        base64: Text,
    },
    Remote(Text),
    /// The client sent neither a base64 `data:` URL nor a web address.
    Invalid,
}

impl MediaLocation {
    /// Reads media whose type and base64 data are in separate fields.
    pub(crate) fn inline(media_type: Json<'_>, base64: Json<'_>) -> Self {
        // Some writers escape every slash, and some break base64 into lines.
        let normalized =
            |text: Text| if text.contains("\\") { text.decode().replace(['\r', '\n'], "").into() } else { text };
        match media_type.text().zip(base64.text().filter(|base64| !base64.is_empty())) {
            Some((media_type, base64)) => {
                Self::Inline { media_type: normalized(media_type), base64: normalized(base64) }
            }
            None => Self::Invalid,
        }
    }

    /// Reads a `data:` or web URL without copying its payload.
    pub fn from_url(url: Text) -> Self {
        // Some writers escape every slash; a URL has no other reason for an escape.
        let url = if url.contains("\\") { Text::from(&*url.decode()) } else { url };
        if url.escaped().starts_with(b"https://") || url.escaped().starts_with(b"http://") {
            return Self::Remote(url);
        }
        match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((media_type, base64)) if media_type.contains("/") && !base64.is_empty() && !base64.contains("\\") => {
                Self::Inline { media_type, base64 }
            }
            _ => Self::Invalid,
        }
    }
}

/// Writes the location as a URL.
impl ToJson for MediaLocation {
    fn write(&self, writer: &mut Writer) {
        match self {
            Self::Inline { media_type, base64 } => {
                Joined([&Text::from(format!("data:{media_type};base64,")), base64], "").write(writer);
            }
            Self::Remote(url) => url.write(writer),
            Self::Invalid => "".write(writer),
        }
    }
}
