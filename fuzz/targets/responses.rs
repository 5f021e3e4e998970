//! Both Responses decoders: the one that translates, and the one that relays.
#![no_main]

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::json::Document;
use ferrodex_wire::profile::Profile;
use ferrodex_wire::protocols::responses;
use ferrodex_wire::protocols::splice::SplicedProtocol;

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let profile = Profile::default();
    ferrodex_fuzz::decode_lines(UpstreamProtocol::Responses.decoder(&profile), stream);
    // The model differs from the profile's and messages are in plain text, so the relay rewrites all that it can.
    let body = Document::parse(r#"{"model": "renamed"}"#.into()).expect("valid JSON");
    let request = responses::read_request(body.root()).expect("a valid request");
    ferrodex_fuzz::decode_lines(SplicedProtocol::Responses.decoder(&request, &profile, true), stream);
});
