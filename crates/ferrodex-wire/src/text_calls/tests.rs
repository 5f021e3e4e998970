use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::testing::seeded;

/// The same call in each format.
const CALLS: [&str; 9] = [
    "<tool_call>\n<function=run>\n<parameter=cmd>\na <b> & \"c\"\n</parameter>\n</function>\n</tool_call>",
    "<function=run>\n<parameter=cmd>\na <b> & \"c\"\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>\n{\"name\": \"run\", \"arguments\": {\"cmd\": \"a <b> & \\\"c\\\"\"}}\n</tool_call>",
    "<tool_call>[{\"name\": \"run\", \"arguments\": {\"cmd\": \"a <b> & \\\"c\\\"\"}}]</tool_call>",
    "<tool_call>run\n<arg_key>cmd</arg_key>\n<arg_value>a <b> & \"c\"</arg_value>\n</tool_call>",
    "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"run\">\n<｜DSML｜parameter name=\"cmd\" string=\"true\">a <b> & \"c\"</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
    "<||DSML‖invoke name=\"run\"><|DSML|parameter name=\"cmd\" string=\"false\">\"a <b> & \\\"c\\\"\"</|DSML|parameter></｜｜DSML｜｜invoke>",
    "<minimax:tool_call>\n<invoke name=\"run\">\n<parameter name=\"cmd\">a <b> & \"c\"</parameter>\n</invoke>\n</minimax:tool_call>",
    "<|tool_calls_section_begin|><|tool_call_begin|>run<|tool_call_argument_begin|>{\"cmd\":\"a <b> & \\\"c\\\"\"}<|tool_call_end|><|tool_calls_section_end|>",
];

/// The text that is left, and the calls, if `text` arrives in pieces of `size` characters.
fn scanned(text: &str, size: usize, end: TextEnd) -> (String, Vec<Value>) {
    let mut scanner = TextScanner::new(true);
    let mut segments = Vec::new();
    for piece in text.chars().collect::<Vec<_>>().chunks(size) {
        let piece: String = piece.iter().collect();
        if scanner.pass(&piece) {
            segments.push(Segment::Text(piece));
        } else {
            segments.extend(scanner.scan(&piece, TextEnd::Open));
        }
    }
    segments.extend(scanner.scan("", end));
    assert_eq!(segments.iter().map(Segment::source).collect::<String>(), text);
    let (mut left, mut found) = (String::new(), Vec::new());
    for segment in segments {
        match segment {
            Segment::Text(text) | Segment::Broken(text) => left += &text,
            Segment::ControlToken(_) => {}
            Segment::Calls { calls, .. } => found.extend(
                calls.iter().map(|call| json!([call.name, serde_json::from_str::<Value>(&call.arguments).unwrap()])),
            ),
        }
    }
    (left, found)
}

#[test]
fn each_format_gives_its_calls_and_leaves_the_prose() {
    let expected = json!(["run", {"cmd": "a <b> & \"c\""}]);
    for markup in CALLS {
        let text = format!("```\na\n```\nIf `x` < y:\n{markup}{markup}Done.");
        for size in [1, 7, 999] {
            let prose = "```\na\n```\nIf `x` < y:\nDone.".to_owned();
            assert_eq!(scanned(&text, size, TextEnd::Complete), (prose, vec![expected.clone(); 2]), "{markup}");
        }
    }
}

#[test]
fn a_call_that_is_quoted_or_cut_off_stays_text() {
    for markup in CALLS {
        let quotings = ["```xml\n@\n```", "~~~\n\n@", "````\n```\n@", "Like `@`.", "\"@\"", "> @", "So:\n\n    @"];
        let quoted = quotings.map(|quoting| quoting.replace('@', markup));
        let last_value = markup.rfind("<b>").unwrap();
        let cut = (1..=last_value).filter_map(|length| markup.get(..length)).map(str::to_owned);
        for text in quoted.into_iter().chain(cut) {
            assert_eq!(scanned(&text, 3, TextEnd::Complete), (text, vec![]));
        }
    }
}

#[test]
fn a_call_inside_a_value_is_only_that_value() {
    let start = format!("<function=write><parameter=text>{0}{0}", CALLS[0]);
    let whole = format!("{start}</parameter></function>");
    assert_eq!(scanned(&whole, 5, TextEnd::Complete).1, [json!(["write", {"text": CALLS[0].repeat(2)}])]);
    assert_eq!(scanned(&start, 5, TextEnd::CutOff), (start, vec![]));
}

#[test]
fn a_control_token_goes_unless_the_answer_speaks_of_it() {
    for (text, left) in
        [("Yes.<|im_end|>", "Yes."), ("Hm.</think>No.", "Hm.No."), ("A <｜end▁of▁sentence｜>\n", "A \n")]
    {
        assert_eq!(scanned(text, 1, TextEnd::Complete).0, left);
    }
    for text in ["The token <|im_end|> ends it.", "Use `<|im_end|>`", "So <think>a</think>"] {
        assert_eq!(scanned(text, 1, TextEnd::Complete).0, text);
    }
}

#[test]
fn a_mention_of_a_tag_is_not_held_back() {
    for text in ["a < b", "<div>", "The <tool_call> tag is", "`<tool_call>"] {
        assert_eq!(TextScanner::new(true).scan(text, TextEnd::Open), [Segment::Text(text.to_owned())]);
    }
}

fn fragment() -> impl Strategy<Value = String> {
    let part_of_call = (0..CALLS.len(), 0..40_usize, 0..200_usize)
        .prop_map(|(index, skipped, length)| CALLS[index].chars().skip(skipped).take(length).collect());
    let marks = vec!["`", "```", "\n", "\n\n", " ", "\"", "> ", "<|im_end|>", "</think>", "<think>", "a"];
    let whole = proptest::sample::select([CALLS.to_vec(), marks].concat()).prop_map(str::to_owned);
    prop_oneof![part_of_call, whole.clone(), whole]
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_split_gives_the_same_text_and_calls(fragments in prop::collection::vec(fragment(), 1..8), size in 1..30_usize) {
        let text = fragments.concat();
        prop_assert_eq!(scanned(&text, size, TextEnd::Complete), scanned(&text, usize::MAX, TextEnd::Complete));
    }

    #[test]
    fn text_with_no_call_is_unchanged(text in "(<tool_call>|<function=|<\\||[a<>`\n {}é])*", size in 1..9_usize) {
        prop_assert_eq!(scanned(&text, size, TextEnd::Complete), (text, vec![]));
    }
}
