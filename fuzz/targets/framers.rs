//! A stream reads alike however the network splits it, with each framer.
#![no_main]

use bytes::Bytes;
use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::framer::EventTooLarge;
use ferrodex_wire::profile::Host;

const MAX_EVENT: usize = 512;
/// What the SSE framer counts for holding one more line.
const LINE_OVERHEAD: usize = size_of::<Bytes>();
/// One protocol for each framer.
const PROTOCOLS: [UpstreamProtocol; 2] = [UpstreamProtocol::Chat, UpstreamProtocol::Ollama];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, stream @ ..] = input else { return };
    for protocol in PROTOCOLS {
        let whole = read(protocol, stream, stream.len() + 1);
        assert_eq!(read(protocol, stream, usize::from(size % 16) + 1), whole);
        assert!(
            whole
                .iter()
                .flatten()
                .all(|event| event.len() <= MAX_EVENT + LINE_OVERHEAD && !event.trim_ascii().is_empty())
        );
    }
});

fn read(protocol: UpstreamProtocol, stream: &[u8], chunk_size: usize) -> Vec<Result<Bytes, EventTooLarge>> {
    let (mut framer, mut events) = (protocol.framer(Host::Direct, MAX_EVENT), Vec::new());
    for mut chunk in stream.chunks(chunk_size).map(Bytes::copy_from_slice) {
        while let Some(event) = framer.next(&mut chunk).transpose() {
            events.push(event.clone());
            if event.is_err() {
                return events;
            }
        }
        assert!(framer.held() <= MAX_EVENT + LINE_OVERHEAD);
    }
    events.extend(framer.finish().into_iter().map(Ok));
    events
}
