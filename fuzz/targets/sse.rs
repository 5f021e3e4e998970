//! A stream reads alike however the network splits it.
#![no_main]

use bytes::Bytes;
use ferrodex_wire::framer::{EventTooLarge, Framer};
use ferrodex_wire::sse::SseFramer;

const MAX_EVENT: usize = 512;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, stream @ ..] = input else { return };
    let whole = read(stream, stream.len() + 1);
    assert_eq!(read(stream, usize::from(size % 16) + 1), whole);
    assert!(whole.iter().flatten().all(|event| event.len() <= MAX_EVENT + 1 && !event.trim_ascii().is_empty()));
});

fn read(stream: &[u8], chunk_size: usize) -> Vec<Result<Bytes, EventTooLarge>> {
    let (mut framer, mut events) = (SseFramer::new(MAX_EVENT), Vec::new());
    for mut chunk in stream.chunks(chunk_size).map(Bytes::copy_from_slice) {
        while let Some(event) = framer.next(&mut chunk).transpose() {
            events.push(event.clone());
            if event.is_err() {
                return events;
            }
        }
    }
    events.extend(framer.finish().into_iter().map(Ok));
    events
}
