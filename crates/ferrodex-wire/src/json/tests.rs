//! Checks the parser and the writer, mostly against `serde_json`.

use proptest::prelude::*;
use serde_json::Value;
use serde_json::value::RawValue;

use super::*;
use crate::testing::{document, seeded};

fn rebuilt(json: Json<'_>) -> Value {
    if json.is_object() {
        json.fields().map(|(key, value)| (key.string().unwrap(), rebuilt(value))).collect()
    } else if json.is_array() {
        json.elements().map(rebuilt).collect()
    } else if let Some(text) = json.text() {
        Value::from(text.decode())
    } else {
        serde_json::from_slice(json.bytes()).unwrap()
    }
}

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "[a\"\\\\\n\u{1}é😀/ ]{0,150}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 40, 5, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::vec(("[a-c\"é]{0,20}", inner), 0..5).prop_map(|fields| fields.into_iter().collect()),
        ]
    })
}

fn serde_accepts(source: &[u8]) -> bool {
    serde_json::from_slice::<&RawValue>(source).is_ok()
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn the_parser_reads_what_serde_json_wrote(value in values(), pretty: bool) {
        let source = if pretty { format!("{value:#}") } else { value.to_string() };
        prop_assert_eq!(rebuilt(document(&source).root()), value);
    }

    #[test]
    fn the_parser_and_serde_json_refuse_the_same_damage(
        value in values(),
location: prop::sample::Index,
        damage in prop::sample::select(b"\"\\,:{}[]u0-.e \n\xff".to_vec()),
        insert: bool,
    ) {
        let mut source = value.to_string().into_bytes();
let offset = location.index(source.len());
        source.splice(offset..offset + usize::from(!insert), [damage]);
        prop_assert_eq!(Document::parse(source.clone().into()).is_ok(), serde_accepts(&source));
    }

    #[test]
    fn escapes_are_judged_alike_across_block_boundaries(
        padding in 0..130usize,
        tail in r#"(\\|\\\\|\\"|\\ud83d|\\ude00|\\u00e9|\\u12|\\/|n|x){0,12}"#,
    ) {
        let source = format!("\"{}{tail}\"", "a".repeat(padding));
        let parsed = Document::parse(source.clone().into());
        prop_assert_eq!(parsed.is_ok(), serde_accepts(source.as_bytes()));
        if let Ok(parsed) = parsed {
            let text = parsed.root().text().unwrap();
            let strictly_read: String = serde_json::from_slice(Raw::of(&text).as_bytes()).unwrap();
            prop_assert_eq!(&strictly_read, &text.decode());
            prop_assert_eq!(strictly_read, parsed.root().str().unwrap());
        }
    }

    #[test]
    fn broken_utf8_is_found_wherever_it_falls(
        padding in 0..140usize,
        tail in prop::collection::vec(prop::sample::select(b"a\xc3\xa9\xe2\x82\xf0\x9f".to_vec()), 0..5),
        after in 0..70usize,
    ) {
        let source = [b"[\"", &b"a".repeat(padding)[..], &tail, "\",\"é".as_bytes(), &b"a".repeat(after), b"\"]"].concat();
        let expected = str::from_utf8(&tail).is_err().then_some(Error::NotUtf8);
        prop_assert_eq!(Document::parse(source.into()).err(), expected);
    }

    #[test]
    fn every_field_is_found_by_its_key(keys in prop::collection::btree_set("[a-z\"é]{0,40}", 0..8)) {
        let object: Value = keys.iter().zip(0..).map(|(key, number)| (key.clone(), number)).collect();
        let parsed = document(&object.to_string());
        prop_assert!(keys.iter().zip(0..).all(|(key, number)| parsed.root().get(key).u64() == Some(number)));
        prop_assert!(!parsed.root().get("Absent").exists());
    }

    #[test]
    fn a_rope_is_the_same_bytes_in_chunks(sizes in prop::collection::vec(prop_oneof![0..600usize, 60_000..70_000usize], 0..6)) {
        let texts: Vec<String> = sizes.iter().map(|&size| "x".repeat(size)).collect();
        let mut writer = Writer::default();
        writer.array(|writer| {
            for text in &texts {
                writer.value(&Text::from_escaped(text.clone().into()));
            }
        });
        let rope = writer.finish();
        let expected = format!("[{}]", texts.iter().map(|text| format!("\"{text}\"")).collect::<Vec<_>>().join(","));
        prop_assert_eq!(rope.len(), expected.len());
        prop_assert_eq!(rope.into_chunks().collect::<Vec<_>>().concat(), expected.into_bytes());
    }
}

#[test]
fn a_large_piece_of_a_rope_is_sent_in_parts() {
    let body: Bytes = (0..1_200_000_u32).map(|number| (number % 251) as u8).collect();
    let chunks: Vec<Bytes> = Rope::from(body.clone()).into_chunks().collect();
    assert_eq!(chunks.len(), 3);
    assert!(chunks.concat() == body);
}

#[test]
fn nesting_past_the_limit_is_refused_by_name() {
    let nested = |depth| Bytes::from("[".repeat(depth) + &"]".repeat(depth));
    assert!(Document::parse(nested(128)).is_ok());
    assert_eq!(Document::parse(nested(129)).err(), Some(Error::TooDeep(128)));
}

#[test]
fn a_lone_surrogate_is_replaced_in_text_and_kept_in_raw() {
    let parsed = document(r#"["a\ud83db\ud83d\ude00"]"#);
    assert_eq!(parsed.root().first().text().unwrap(), "a\u{fffd}b😀");
    assert_eq!(parsed.root().raw().unwrap().as_bytes(), r#"["a\ud83db\ud83d\ude00"]"#);
    assert_eq!(parsed.root().portable().unwrap().as_bytes(), r#"["a\ufffdb\ud83d\ude00"]"#);
}

#[test]
fn a_surrogate_pair_survives_a_split_between_deltas() {
    let parsed = document(r#"["a\ud83d", "\ude00b"]"#);
    let mut buffer = TextBuffer::default();
    let passed: Vec<Text> = parsed.root().elements().map(|piece| buffer.pass_through(piece)).collect();
    assert_eq!(passed, ["a", "😀b"]);
}

#[test]
fn text_and_keys_compare_as_decoded() {
    let parsed = document(r#"{"\u0074ype":"\u0067A\/"}"#);
    assert_eq!(parsed.root().get("type").text(), Some(Text::from("gA/")));
}

#[test]
fn blank_text_is_any_white_space() {
    for text in ["", " \n\t", "\u{a0}\u{c}", "\u{b}\u{3000}", "\n é", "\\n", "\u{1b}[0m", "\u{3000}é", "\u{c}a"] {
        assert_eq!(Text::from(text).is_blank(), text.trim().is_empty(), "{text:?}");
    }
}

#[test]
fn the_elements_of_arrays_are_counted_at_any_depth() {
    for (source, expected) in
        [("1", 0), ("[ ]", 0), (r#"{"a": 1, "b": "[1,2]"}"#, 0), (r#"[[], [1, {"a": [2, 3]}]]"#, 6)]
    {
        assert_eq!(Document::parse(source.into()).unwrap().element_count(), expected, "{source}");
    }
}
