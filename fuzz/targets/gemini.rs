//! The Gemini decoder.
#![no_main]

use ferrodex_wire::Protocol;
use ferrodex_wire::profile::Profile;

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    ferrodex_fuzz::decode_lines(Protocol::Gemini.decoder(&Profile::default()), stream);
});
