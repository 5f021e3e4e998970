//! Writes the top level of a request body, with the config's `extraBody` and `dropParams` applied.

use super::Profile;
use crate::json::{Rope, ToJson, Writer};

impl Profile {
    /// Writes a request body, applying `extraBody` and `dropParams` to its top level.
    pub(crate) fn body(&self, write_fields: impl FnOnce(&mut BodyWriter<'_>)) -> Rope {
        let mut writer = Writer::default();
        writer.object(|writer| {
            write_fields(&mut BodyWriter { writer, profile: self });
            for (key, value) in &self.extra_body {
                writer.key(key).value(value);
            }
        });
        writer.finish()
    }
}

/// Writes the top-level fields of a request body, except those that the config drops or replaces.
pub(crate) struct BodyWriter<'a> {
    writer: &'a mut Writer,
    profile: &'a Profile,
}

impl BodyWriter<'_> {
    /// Writes the field `key` with the value that `write_value` writes.
    pub(crate) fn field_with(&mut self, key: &str, write_value: impl FnOnce(&mut Writer)) {
        let is_replaced = self.profile.extra_body.contains_key(key);
        if !is_replaced && !self.profile.drop_params.iter().any(|name| name == key) {
            write_value(self.writer.key(key));
        }
    }

    pub(crate) fn field(&mut self, key: &str, value: &(impl ToJson + ?Sized)) {
        self.field_with(key, |writer| writer.value(value));
    }

    /// Writes the field only if it has a value.
    pub(crate) fn optional(&mut self, key: &str, value: &Option<impl ToJson>) {
        if let Some(value) = value {
            self.field(key, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_config_can_add_replace_and_drop_fields() {
        let extra_body = serde_json::from_str(r#"{"b":"theirs","d":4}"#).unwrap();
        let profile = Profile { extra_body, drop_params: vec!["c".into()], ..Profile::default() };
        let body = profile.body(|body| {
            for key in ["a", "b", "c"] {
                body.field(key, "ours");
            }
        });
        assert_eq!(body.into_bytes(), r#"{"a":"ours","b":"theirs","d":4}"#);
    }
}
