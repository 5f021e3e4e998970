//! Tests of token recognition, and a generator of tokens for other tests.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE, URL_SAFE_NO_PAD};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// Returns a token in canonical form. Its content is random, so no key can decrypt it.
pub(crate) fn token(rng: &mut fastrand::Rng) -> String {
    let random_length = 20 + 16 * rng.usize(1..4) + 32;
    let bytes: Vec<u8> = [0x80, 0, 0, 0, 0].into_iter().chain((0..random_length).map(|_| rng.u8(..))).collect();
    URL_SAFE.encode(bytes)
}

/// The vectors of the Fernet specification (github.com/fernet/spec): `generate.json`, then `invalid.json`.
#[test]
fn only_the_malformed_vectors_of_the_specification_are_not_canonical() {
    let vectors = [
        (true, "gAAAAAAdwJ6wAAECAwQFBgcICQoLDA0ODy021cpGVWKZ_eEwCGM4BLLF_5CV9dOPmrhuVUPgJobwOz7JcbmrR64jVmpU4IwqDA=="),
        // A wrong MAC, wrong padding, a future time, an old time and a wrong IV. The format shows none of these.
        (true, "gAAAAAAdwJ6xAAECAwQFBgcICQoLDA0OD3HkMATM5lFqGaerZ-fWPAl1-szkFVzXTuGb4hR8AKtwcaX1YdykQUFBQUFBQUFBQQ=="),
        (true, "gAAAAAAdwJ6xAAECAwQFBgcICQoLDA0ODz4LEpdELGQAad7aNEHbf-JkLPIpuiYRLQ3RtXatOYREu2FWke6CnJNYIbkuKNqOhw=="),
        (true, "gAAAAAAdwStRAAECAwQFBgcICQoLDA0OD3HkMATM5lFqGaerZ-fWPAnja1xKYyhd-Y6mSkTOyTGJmw2Xc2a6kBd-iX9b_qXQcw=="),
        (true, "gAAAAAAdwJ6xAAECAwQFBgcICQoLDA0OD3HkMATM5lFqGaerZ-fWPAl1-szkFVzXTuGb4hR8AKtwcaX1YdykRtfsH-p1YsUD2Q=="),
        (true, "gAAAAAAdwJ6xBQECAwQFBgcICQoLDA0OD3HkMATM5lFqGaerZ-fWPAkLhFLHpGtDBRLRTZeUfWgHSv49TF2AUEZ1TIvcZjK1zQ=="),
        // Too short, not base64, and not whole blocks.
        (false, "gAAAAAAdwJ6xAAECAwQFBgcICQoLDA0OD3HkMATM5lFqGaerZ-fWPA=="),
        (false, "%%%%%%%%%%%%%AECAwQFBgcICQoLDA0OD3HkMATM5lFqGaerZ-fWPAl1-szkFVzXTuGb4hR8AKtwcaX1YdykRtfsH-p1YsUD2Q=="),
        (false, "gAAAAAAdwJ6xAAECAwQFBgcICQoLDA0OD3HkMATM5lFqGaerZ-fWPOm73QeoCk9uGib28Xe5vz6oxq5nmxbx_v7mrfyudzUm"),
    ];
    for (expected, vector) in vectors {
        assert_eq!(is_canonical(vector.as_bytes()), expected, "{vector}");
    }
}

#[test]
fn text_that_only_starts_like_a_token_is_not_canonical_but_may_be_a_piece() {
    let lookalike = format!("gAAAAA{}", "A".repeat(189));
    assert!(!is_canonical(lookalike.as_bytes()) && may_be_piece(lookalike.as_bytes()));
}

#[test]
fn words_and_hashes_are_not_pieces() {
    for text in ["done", "All tests pass.", "", "4b825dc642cb6eb9a060e54bf8d69288fbee4904"] {
        assert!(!may_be_piece(text.as_bytes()), "{text}");
    }
}

#[test]
fn tokens_are_found_beside_text() {
    let token = token(&mut fastrand::Rng::with_seed(1));
    let text = format!("gAAAA! Payload:\n{token} and {}.", &token[..40]);
    let found: Vec<&str> = find_candidates(text.as_bytes()).map(|range| &text[range]).collect();
    assert_eq!(found, [&token[..], &token[..40]]);
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn only_padded_base64url_with_the_right_version_and_length_is_canonical(
        version in prop_oneof![4 => Just(0x80_u8), 1 => any::<u8>()],
        length in prop_oneof![(0_usize..5).prop_map(|blocks| 56 + 16 * blocks), 0_usize..130],
        seed: u64,
    ) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let bytes: Vec<u8> = [version].into_iter().chain((0..length).map(|_| rng.u8(..))).collect();
        let is_token = version == 0x80 && (1..9).any(|blocks| bytes.len() == 57 + 16 * blocks);
        let encoded = URL_SAFE.encode(&bytes);
        prop_assert_eq!(is_canonical(encoded.as_bytes()), is_token);

        let stray_bits = encoded.find('=').map(|index| format!("{}B{}", &encoded[..index - 1], &encoded[index..]));
        let others = [STANDARD.encode(&bytes), URL_SAFE_NO_PAD.encode(&bytes), format!("{encoded}\n"), format!("{encoded}=")];
        for other in others.into_iter().chain(stray_bits).filter(|other| *other != encoded) {
            prop_assert!(!is_canonical(other.as_bytes()), "{}", other);
        }
    }
}
