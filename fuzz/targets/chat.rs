//! The Chat Completions decoder, with and without the quirks that it reads.
#![no_main]

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::profile::Profile;

const QUIRKS: [&str; 4] = ["eof-ok", "reasoning-split", "reasoning-extra", "cached=cached_tokens"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [bits, stream @ ..] = input else { return };
    let mut profile = Profile::default();
    for (_, quirk) in QUIRKS.iter().enumerate().filter(|(at, _)| bits >> at & 1 == 1) {
        profile.quirks.add(quirk).expect("an unknown quirk");
    }
    ferrodex_fuzz::decode_lines(UpstreamProtocol::Chat.decoder(&profile), stream);
});
