//! The Anthropic decoder.
#![no_main]

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::profile::Profile;

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    ferrodex_fuzz::decode_lines(UpstreamProtocol::Anthropic.decoder(&Profile::default()), stream);
});
