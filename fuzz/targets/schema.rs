//! A tool's schema is rewritten into valid JSON of a bounded size, and never loses its properties.
#![no_main]

use std::collections::BTreeSet;

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::json::Document;
use ferrodex_wire::optional_fields::{FieldRules, LeftOut};
use ferrodex_wire::profile::Profile;
use ferrodex_wire::schema::Schema;

const MAX_FACTOR: usize = 40;
const ALWAYS_ALLOWED_BYTES: usize = 512 << 10;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(document) = Document::parse(input.to_vec().into()) else { return };
    let Some(schema) = Schema::read(document.root()) else { return };
    let max_bytes = ALWAYS_ALLOWED_BYTES + MAX_FACTOR * input.len();
    let profile = Profile::default();
    let portable = schema.portable(&profile.quirks);
    assert!(portable.as_bytes().len() <= max_bytes);
    let rewritten = Document::parse_to_depth(portable.as_bytes().clone(), 512).expect("invalid JSON");
    if document.root().fields().filter(|(key, _)| key.is("properties")).count() == 1 {
        let names = |schema: &Document| -> BTreeSet<String> {
            schema.root().get("properties").fields().filter_map(|(name, _)| name.string()).collect()
        };
        assert!(names(&document).is_subset(&names(&rewritten)), "a property was lost");
    }

    let body = [br#"{"tools":[{"type":"function","function":{"name":"f","parameters":"#, input, b"}}]}"].concat();
    let rules = FieldRules { protocol: UpstreamProtocol::Chat, profile: &profile, is_spliced: false };
    let optional = rules.optional_parts(body.clone().into());
    let keywords = optional.keywords.iter().map(|(keyword, _)| keyword.as_str()).collect();
    let plain = rules.without(body.into(), &LeftOut { keywords, ..LeftOut::default() }).0.into_bytes();
    assert!(plain.len() <= max_bytes);
});
