//! Both Responses decoders: the one that translates, and the one that relays.
#![no_main]

use ferrodex_wire::Protocol;
use ferrodex_wire::profile::Profile;
use ferrodex_wire::responses::{Relay, relay};

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    ferrodex_fuzz::decode_lines(Protocol::Responses.decoder(&Profile::default()), stream);
    ferrodex_fuzz::decode_lines(relay(Relay { is_renamed: true, plaintext_messages: true }), stream);
});
