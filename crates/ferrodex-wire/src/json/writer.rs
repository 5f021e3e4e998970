//! Writing JSON around borrowed pieces.

use std::collections::VecDeque;

use bytes::Bytes;

use super::{Json, Raw, Text, text};

/// Below this a reference costs about as much as a copy.
const SHARE_FROM: usize = 256;

/// Pieces are gathered into chunks of this size on their way to a socket; a piece this large goes as it is.
const CHUNK: usize = 64 << 10;

/// Writes JSON, placing commas itself. Long strings are referenced, not copied.
pub struct Writer {
    own: Vec<u8>,
    /// Each borrowed piece, with the offset in `own` at which it belongs.
    shared: Vec<(usize, Bytes)>,
    share_from: usize,
    after_value: bool,
}

impl Default for Writer {
    fn default() -> Self {
        Self { share_from: SHARE_FROM, ..Self::contiguous() }
    }
}

impl Writer {
    /// A writer that copies everything into one buffer, for small outputs.
    pub fn contiguous() -> Self {
        Self { own: Vec::with_capacity(128), shared: Vec::new(), share_from: usize::MAX, after_value: false }
    }

    pub fn value(&mut self, value: &(impl ToJson + ?Sized)) {
        self.separate();
        value.write(self);
        self.after_value = true;
    }

    pub fn object(&mut self, members: impl FnOnce(&mut Self)) {
        self.enclose(b'{', members, b'}');
    }

    pub fn array(&mut self, elements: impl FnOnce(&mut Self)) {
        self.enclose(b'[', elements, b']');
    }

    /// Starts a member; write its value next.
    pub fn key(&mut self, key: &(impl ToJson + ?Sized)) -> &mut Self {
        self.value(key);
        self.own.push(b':');
        self.after_value = false;
        self
    }

    /// A member whose key is a literal, which must need no escape. Any other goes through [`Self::key`].
    pub fn field(&mut self, key: &'static str, value: &(impl ToJson + ?Sized)) {
        self.literal_key(key);
        value.write(self);
        self.after_value = true;
    }

    #[inline]
    fn literal_key(&mut self, key: &'static str) {
        debug_assert_eq!(Text::from(key).escaped(), key);
        self.separate();
        self.quoted(|writer| writer.own.extend_from_slice(key.as_bytes()));
        self.own.push(b':');
    }

    /// Writes the member only if it has a value.
    pub fn optional(&mut self, key: &'static str, value: &Option<impl ToJson>) {
        if let Some(value) = value {
            self.field(key, value);
        }
    }

    /// Writes each of `keys` as null, for a reader that demands them.
    pub(crate) fn nulls(&mut self, keys: &[&'static str]) {
        keys.iter().for_each(|key| self.field(key, &()));
    }

    /// Copies the members of `object` as they were written, but for those named in `skipped`.
    pub fn fields_except(&mut self, object: Json<'_>, skipped: &[&str]) {
        for (key, value) in object.fields().filter(|(key, _)| !skipped.iter().any(|name| key.is(name))) {
            self.key(&key).value(&value);
        }
    }

    pub fn finish(self) -> Rope {
        let (mut own, mut taken) = (Bytes::from(self.own), 0);
        let mut pieces = VecDeque::with_capacity(2 * self.shared.len() + 1);
        for (at, piece) in self.shared {
            pieces.extend([own.split_to(at - taken), piece]);
            taken = at;
        }
        pieces.push_back(own);
        Rope { len: pieces.iter().map(Bytes::len).sum(), pieces }
    }

    /// The buffer of a contiguous writer, for the framing between values.
    pub(crate) fn between_values(&mut self) -> &mut Vec<u8> {
        self.after_value = false;
        &mut self.own
    }

    pub(crate) fn buffered(&self) -> usize {
        self.own.len()
    }

    #[inline]
    fn separate(&mut self) {
        if std::mem::take(&mut self.after_value) {
            self.own.push(b',');
        }
    }

    fn enclose(&mut self, opener: u8, content: impl FnOnce(&mut Self), closer: u8) {
        self.separate();
        self.own.push(opener);
        content(self);
        self.own.push(closer);
        self.after_value = true;
    }

    fn quoted(&mut self, content: impl FnOnce(&mut Self)) {
        self.own.push(b'"');
        content(self);
        self.own.push(b'"');
    }

    fn escaped(&mut self, text: &str) {
        text::escape(text, |piece| self.own.extend_from_slice(piece));
    }

    #[inline]
    fn piece(&mut self, piece: &Bytes) {
        if piece.len() < self.share_from {
            self.own.extend_from_slice(piece);
        } else {
            self.shared.push((self.own.len(), piece.clone()));
        }
    }
}

/// Something that a [`Writer`] can write as one value.
pub trait ToJson {
    fn write(&self, writer: &mut Writer);
}

/// Several texts as one string, with a separator between them.
pub struct Joined<'a, I>(pub I, pub &'a str);

impl<'t, I: IntoIterator<Item = &'t Text> + Clone> ToJson for Joined<'_, I> {
    fn write(&self, writer: &mut Writer) {
        writer.quoted(|writer| {
            for (index, text) in self.0.clone().into_iter().enumerate() {
                if index > 0 {
                    writer.escaped(self.1);
                }
                writer.piece(text.escaped());
            }
        });
    }
}

impl ToJson for Text {
    fn write(&self, writer: &mut Writer) {
        writer.quoted(|writer| writer.piece(self.escaped()));
    }
}

impl ToJson for str {
    fn write(&self, writer: &mut Writer) {
        writer.quoted(|writer| writer.escaped(self));
    }
}

impl ToJson for String {
    fn write(&self, writer: &mut Writer) {
        self.as_str().write(writer);
    }
}

impl ToJson for Raw {
    fn write(&self, writer: &mut Writer) {
        writer.piece(&self.0);
    }
}

/// As it was written, or `null` if it is absent.
impl ToJson for Json<'_> {
    fn write(&self, writer: &mut Writer) {
        self.raw().write(writer);
    }
}

/// `null`.
impl ToJson for () {
    fn write(&self, writer: &mut Writer) {
        writer.own.extend_from_slice(b"null");
    }
}

impl<T: ToJson> ToJson for Option<T> {
    fn write(&self, writer: &mut Writer) {
        match self {
            Some(value) => value.write(writer),
            None => ().write(writer),
        }
    }
}

impl<T: ToJson> ToJson for [T] {
    fn write(&self, writer: &mut Writer) {
        writer.array(|writer| self.iter().for_each(|element| writer.value(element)));
    }
}

impl<T: ToJson + ?Sized> ToJson for &T {
    fn write(&self, writer: &mut Writer) {
        (**self).write(writer);
    }
}

macro_rules! serialized_as_json {
    ($($type:ty),*) => {$(
        impl ToJson for $type {
            fn write(&self, writer: &mut Writer) {
                // A growable buffer cannot refuse a write.
                let _ = serde_json::to_writer(&mut writer.own, self);
            }
        }
    )*};
}

serialized_as_json!(bool, u16, u32, u64, usize, i64, f64, serde_json::Value);

/// A body made of shared pieces, which is never joined in memory on its way to an HTTP upstream.
#[derive(Clone, Default)]
pub struct Rope {
    pieces: VecDeque<Bytes>,
    len: usize,
}

impl Rope {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether this is that very buffer, and not merely equal to it.
    pub fn is(&self, whole: &Bytes) -> bool {
        self.len == whole.len() && self.pieces.front().is_some_and(|piece| std::ptr::eq(&**piece, &**whole))
    }

    pub fn into_chunks(self) -> Chunks {
        Chunks(self)
    }

    /// The whole body in one buffer, as a WebSocket message needs it.
    pub fn into_bytes(mut self) -> Bytes {
        if self.pieces.len() == 1 {
            return self.pieces.pop_front().unwrap_or_default();
        }
        self.pieces.make_contiguous().concat().into()
    }
}

impl From<Bytes> for Rope {
    fn from(bytes: Bytes) -> Self {
        Self { len: bytes.len(), pieces: VecDeque::from([bytes]) }
    }
}

/// A [`Rope`] in pieces that are worth a system call each.
pub struct Chunks(Rope);

impl Chunks {
    /// The bytes still to come.
    pub fn remaining(&self) -> usize {
        self.0.len
    }
}

impl Iterator for Chunks {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let Rope { pieces, len } = &mut self.0;
        let (mut count, mut size) = (0, 0);
        while size < CHUNK
            && let Some(piece) = pieces.get(count).filter(|piece| piece.len() < CHUNK)
        {
            (count, size) = (count + 1, size + piece.len());
        }
        let chunk = if count <= 1 {
            pieces.pop_front()?
        } else {
            let mut chunk = Vec::with_capacity(size);
            pieces.drain(..count).for_each(|piece| chunk.extend_from_slice(&piece));
            chunk.into()
        };
        *len -= chunk.len();
        Some(chunk)
    }
}
