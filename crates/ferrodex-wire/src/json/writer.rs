//! Writes JSON that refers to long strings in place of copying them.

use bytes::Bytes;

use super::{Json, Raw, Rope, Text, text};

/// The shortest piece that is shared. For a shorter one, a reference costs about as much as a copy.
const MIN_SHARED_LENGTH: usize = 256;

/// Writes JSON, and inserts the commas itself. Long strings are shared, not copied.
pub struct Writer {
    /// The output, without the shared pieces.
    buffer: Vec<u8>,
    /// Each shared piece, with the offset in `buffer` at which it belongs.
    shared: Vec<(usize, Bytes)>,
    min_shared_length: usize,
    /// Whether a value was just written, so that the next one needs a comma.
    after_value: bool,
}

impl Default for Writer {
    fn default() -> Self {
        Self { min_shared_length: MIN_SHARED_LENGTH, ..Self::contiguous() }
    }
}

impl Writer {
    /// A writer that copies everything into one buffer, for small outputs.
    pub fn contiguous() -> Self {
        Self { buffer: Vec::with_capacity(128), shared: Vec::new(), min_shared_length: usize::MAX, after_value: false }
    }

    pub fn value(&mut self, value: &(impl ToJson + ?Sized)) {
        self.write_comma_if_needed();
        value.write(self);
        self.after_value = true;
    }

    pub fn object(&mut self, write_fields: impl FnOnce(&mut Self)) {
        self.enclose(b'{', write_fields, b'}');
    }

    pub fn array(&mut self, elements: impl FnOnce(&mut Self)) {
        self.enclose(b'[', elements, b']');
    }

    /// Starts a field. The caller must write its value next.
    pub fn key(&mut self, key: &(impl ToJson + ?Sized)) -> &mut Self {
        self.value(key);
        self.buffer.push(b':');
        self.after_value = false;
        self
    }

    /// Writes a field whose key is a literal that needs no escaping. For any other key, use [`Self::key`].
    #[inline]
    pub fn field(&mut self, key: &'static str, value: &(impl ToJson + ?Sized)) {
        self.literal_key(key);
        value.write(self);
        self.after_value = true;
    }

    /// Once this is inlined, the key's length is a constant, and its copy needs no call.
    #[inline(always)]
    fn literal_key(&mut self, key: &'static str) {
        debug_assert_eq!(Text::from(key).escaped(), key);
        self.write_comma_if_needed();
        self.buffer.push(b'"');
        self.buffer.extend_from_slice(key.as_bytes());
        self.buffer.extend_from_slice(b"\":");
    }

    /// Writes the field only if it has a value.
    pub fn optional(&mut self, key: &'static str, value: &Option<impl ToJson>) {
        if let Some(value) = value {
            self.field(key, value);
        }
    }

    /// Writes each of `keys` with the value null, for a client that requires those fields.
    pub(crate) fn nulls(&mut self, keys: &[&'static str]) {
        for key in keys {
            self.field(key, &());
        }
    }

    /// Copies the fields of `object` as they were written, except those named in `skipped`.
    pub fn fields_except(&mut self, object: Json<'_>, skipped: &[&str]) {
        for (key, value) in object.fields().filter(|(key, _)| !skipped.iter().any(|name| key.is(name))) {
            self.key(&key).value(&value);
        }
    }

    /// Returns the output, with each shared piece in its place.
    pub fn finish(self) -> Rope {
        let mut buffer = Bytes::from(self.buffer);
        let mut taken = 0;
        let mut pieces = std::collections::VecDeque::with_capacity(2 * self.shared.len() + 1);
        for (offset, piece) in self.shared {
            pieces.extend([buffer.split_to(offset - taken), piece]);
            taken = offset;
        }
        pieces.push_back(buffer);
        Rope::from_pieces(pieces)
    }

    /// Gives access to the buffer of a contiguous writer, to add framing between values. The next value gets no comma.
    pub(crate) fn raw_buffer(&mut self) -> &mut Vec<u8> {
        self.after_value = false;
        &mut self.buffer
    }

    /// The number of bytes written, not counting shared pieces.
    pub(crate) fn buffered(&self) -> usize {
        self.buffer.len()
    }

    #[inline]
    fn write_comma_if_needed(&mut self) {
        if self.after_value {
            self.after_value = false;
            self.buffer.push(b',');
        }
    }

    fn enclose(&mut self, opener: u8, content: impl FnOnce(&mut Self), closer: u8) {
        self.write_comma_if_needed();
        self.buffer.push(opener);
        content(self);
        self.buffer.push(closer);
        self.after_value = true;
    }

    fn quoted(&mut self, content: impl FnOnce(&mut Self)) {
        self.buffer.push(b'"');
        content(self);
        self.buffer.push(b'"');
    }

    fn write_escaped(&mut self, text: &str) {
        text::escape(text, |piece| self.buffer.extend_from_slice(piece));
    }

    /// Appends bytes that are already valid JSON at this point, and shares them if they are long.
    #[inline]
    fn append(&mut self, piece: &Bytes) {
        if piece.len() < self.min_shared_length {
            self.buffer.extend_from_slice(piece);
        } else {
            self.shared.push((self.buffer.len(), piece.clone()));
        }
    }
}

/// A type that a [`Writer`] can write as one value.
pub trait ToJson {
    fn write(&self, writer: &mut Writer);
}

/// Writes several texts as one string, with a separator between them and without joining them in memory.
pub struct Joined<'a, I>(pub I, pub &'a str);

impl<'t, I: IntoIterator<Item = &'t Text> + Clone> ToJson for Joined<'_, I> {
    fn write(&self, writer: &mut Writer) {
        writer.quoted(|writer| {
            for (index, text) in self.0.clone().into_iter().enumerate() {
                if index > 0 {
                    writer.write_escaped(self.1);
                }
                writer.append(text.escaped());
            }
        });
    }
}

impl ToJson for Text {
    fn write(&self, writer: &mut Writer) {
        writer.quoted(|writer| writer.append(self.escaped()));
    }
}

impl ToJson for str {
    fn write(&self, writer: &mut Writer) {
        writer.quoted(|writer| writer.write_escaped(self));
    }
}

/// A string that needs no escaping, such as the name of an event.
pub(crate) struct Plain<'a>(pub(crate) &'a str);

impl ToJson for Plain<'_> {
    fn write(&self, writer: &mut Writer) {
        debug_assert_eq!(Text::from(self.0).escaped(), self.0);
        writer.quoted(|writer| writer.buffer.extend_from_slice(self.0.as_bytes()));
    }
}

impl ToJson for String {
    fn write(&self, writer: &mut Writer) {
        self.as_str().write(writer);
    }
}

impl ToJson for Raw {
    fn write(&self, writer: &mut Writer) {
        writer.append(&self.0);
    }
}

/// Writes the value as it was written, or `null` if it is absent.
impl ToJson for Json<'_> {
    fn write(&self, writer: &mut Writer) {
        self.raw().write(writer);
    }
}

/// Writes `null`.
impl ToJson for () {
    fn write(&self, writer: &mut Writer) {
        writer.buffer.extend_from_slice(b"null");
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
        writer.array(|writer| {
            for element in self {
                writer.value(element);
            }
        });
    }
}

impl<T: ToJson + ?Sized> ToJson for &T {
    fn write(&self, writer: &mut Writer) {
        (**self).write(writer);
    }
}

/// Implements [`ToJson`] through `serde_json`.
macro_rules! serialized_as_json {
    ($($type:ty),*) => {$(
        impl ToJson for $type {
            fn write(&self, writer: &mut Writer) {
                // Writing to a `Vec` cannot fail.
                let _ = serde_json::to_writer(&mut writer.buffer, self);
            }
        }
    )*};
}

serialized_as_json!(bool, u16, u32, u64, usize, i64, f64, serde_json::Value);
