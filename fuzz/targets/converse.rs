//! The Converse decoder, and the framer of AWS's event stream in front of it.
#![no_main]

use bytes::Bytes;
use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::profile::{Host, Profile};

const MAX_FRAME: usize = 512;

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    ferrodex_fuzz::decode_lines(UpstreamProtocol::Converse.decoder(&Profile::default()), stream);
    let mut framer = UpstreamProtocol::Converse.framer(Host::Bedrock, MAX_FRAME);
    let mut rest = Bytes::copy_from_slice(stream);
    while !rest.is_empty() && framer.next(&mut rest).is_ok() {
        assert!(framer.held() <= 2 * MAX_FRAME);
    }
});
