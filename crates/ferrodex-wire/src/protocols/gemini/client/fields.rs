//! Reads JSON as loosely as Google's API does, since its own examples and SDKs rely on that.

use crate::json::Json;

/// The field `camel_case` of `object`, which a client may also write in snake case.
pub(super) fn field<'a>(object: Json<'a>, camel_case: &str) -> Json<'a> {
    let value = object.get(camel_case);
    if value.exists() {
        return value;
    }
    object.fields().find(|(key, _)| is_named(*key, camel_case)).map_or(value, |(_, value)| value)
}

/// Whether `key` is `camel_case` in either spelling.
pub(super) fn is_named(key: Json<'_>, camel_case: &str) -> bool {
    key.str().is_some_and(|key| same_name(&key, camel_case))
}

pub(super) fn same_name(written: &str, camel_case: &str) -> bool {
    let letters = written.bytes().filter(|byte| *byte != b'_').map(|byte| byte.to_ascii_lowercase());
    letters.eq(camel_case.bytes().map(|byte| byte.to_ascii_lowercase()))
}

/// The elements of a list. A single object counts as a list of one.
pub(super) fn one_or_many(list: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    list.elements().chain(list.is_object().then_some(list))
}
