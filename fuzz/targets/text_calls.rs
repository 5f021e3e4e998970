//! However an answer is split, it gives the same calls, and no byte of it is lost.
#![no_main]

use ferrodex_wire::json::loose;
use ferrodex_wire::text_calls::{Segment, TextEnd, TextScanner};

/// Each byte below this table's length stands for a piece of markup, so that the fuzzer soon reaches whole calls.
const MARKUP: [&str; 10] = [
    "<tool_call>",
    "</tool_call>",
    "<function=f>",
    "</function>",
    "<parameter=k>",
    "</parameter>",
    "<arg_key>k</arg_key><arg_value>",
    "</arg_value>",
    "{\"name\":\"f\",\"arguments\":",
    "<|im_end|>",
];

fn calls_and_tokens(text: &str, piece_size: usize) -> Vec<Segment> {
    let mut scanner = TextScanner::new(true);
    let mut segments = Vec::new();
    for piece in text.chars().collect::<Vec<_>>().chunks(piece_size) {
        segments.extend(scanner.scan(&piece.iter().collect::<String>(), TextEnd::Open));
    }
    segments.extend(scanner.scan("", TextEnd::Complete));
    assert_eq!(segments.iter().map(Segment::source).collect::<String>(), text);
    segments.retain(|segment| matches!(segment, Segment::Calls { .. } | Segment::ControlToken(_)));
    segments
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((piece_size, bytes)) = input.split_first() else { return };
    let mut text = String::new();
    for c in String::from_utf8_lossy(bytes).chars() {
        match MARKUP.get(c as usize) {
            Some(markup) => text.push_str(markup),
            None => text.push(c),
        }
    }
    assert_eq!(calls_and_tokens(&text, usize::from(*piece_size) + 1), calls_and_tokens(&text, usize::MAX));
    loose::parse(&text);
});
