//! The Anthropic decoder.
#![no_main]

use ferrodex_wire::Protocol;
use ferrodex_wire::profile::Profile;

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    ferrodex_fuzz::decode_lines(Protocol::Anthropic.decoder(&Profile::default()), stream);
});
