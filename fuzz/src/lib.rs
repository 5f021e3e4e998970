//! What must hold for every stream decoder, whatever an upstream sends.

use bytes::Bytes;
use ferrodex_wire::json::Text;
use ferrodex_wire::model::event::Decoder;
use ferrodex_wire::model::event::Event;
use serde_json::value::RawValue;

/// Gives `decoder` each line of `stream` as one payload, and checks its events up to the terminal one.
pub fn decode_lines(mut decoder: Box<dyn Decoder>, stream: &[u8]) {
    let mut events = Vec::new();
    for line in stream.split(|&byte| byte == b'\n') {
        decoder.decode(Bytes::copy_from_slice(line), &mut events);
        if events.drain(..).any(|event| is_terminal_once_checked(&event)) {
            return;
        }
    }
    let is_answered = decoder.is_answered();
    decoder.end(false, &mut events);
    let is_finished = events.iter().any(|event| matches!(event, Event::Finish(_)));
    assert!(is_answered || !is_finished, "a broken stream was called whole");
    events.iter().for_each(|event| _ = is_terminal_once_checked(event));
}

fn is_terminal_once_checked(event: &Event) -> bool {
    match event {
        Event::Text(text) | Event::Reasoning(text) => assert!(!read_strictly(text).is_empty(), "an empty delta"),
        Event::Call(call) => _ = read_strictly(&call.arguments),
        Event::Relayed(event) => {
            serde_json::from_slice::<&RawValue>(&event.data).expect("a relayed event is not JSON");
            assert!(!event.name.escaped().iter().any(|byte| matches!(byte, b'\n' | b'\r')), "a name spans lines");
        }
        Event::Failure(failure) => assert!(!failure.message.is_empty(), "a failure with no words"),
        _ => {}
    }
    matches!(event, Event::Finish(_) | Event::Failure(_))
}

/// Text goes to the client still escaped, so it must be the inside of a string that any parser takes.
pub fn read_strictly(text: &Text) -> String {
    let read: String = serde_json::from_slice(&[b"\"", &text.escaped()[..], b"\""].concat()).expect("invalid text");
    assert_eq!(read, text.decode());
    read
}
