//! The secret rules by which the hostile provider refuses a request.

use fastrand::Rng;

use super::provider::Protocol;

/// The word that a rule on contents refuses, and the one that a content policy does.
pub(super) const BAD_WORD: &str = "UNWANTED";
pub(super) const POLICY_WORD: &str = "FORBIDDEN";
/// Every image's base64 starts with this, and that of a bad one goes on with `bad`.
pub(super) const IMAGE_START: &str = "IMAGE";
pub(super) const KEYWORDS: [&str; 3] = ["pattern", "anyOf", "additionalProperties"];

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Rule {
    /// A field of the request, or a keyword of a tool's schema.
    Setting(&'static str),
    BadImage,
    /// More than this many images.
    ImageCount(usize),
    /// A kind of item, by the text that only such an item has.
    Kind(&'static str),
    BadWord,
    /// A word that is refused in a content policy's known wording.
    Policy,
    /// Ciphertext that the provider did not issue.
    Forged(String),
    /// The first role, followed by the second.
    Roles(&'static str, &'static str),
    SystemRole,
    /// More than this many bytes.
    Size(usize),
}

impl Rule {
    pub(super) fn any(protocol: Protocol, forged: &str, rng: &mut Rng) -> Self {
        match (rng.u8(..12), protocol) {
            (0 | 1, _) => Self::Setting(rng.choice(protocol.fields()).unwrap()),
            (2, _) => Self::Setting(rng.choice(KEYWORDS).unwrap()),
            (3, _) => Self::BadImage,
            (4, _) => Self::ImageCount(rng.usize(..3)),
            (5, _) => Self::Kind(rng.choice(protocol.kinds()).unwrap()),
            (6, Protocol::Native) => Self::Forged(forged.to_owned()),
            (7, Protocol::Chat) => rng.choice([Self::Roles("tool", "user"), Self::SystemRole]).unwrap(),
            (7 | 8, _) => Self::Roles("user", "user"),
            (9, _) => Self::Size(rng.usize(3500..6000)),
            (10, _) => Self::Policy,
            _ => Self::BadWord,
        }
    }

    pub(super) fn refuses(&self, body: &str) -> bool {
        match self {
            Self::Setting(name) => has_key(body, name),
            Self::BadImage => body.contains("IMAGEbad"),
            Self::ImageCount(cap) => body.matches(IMAGE_START).count() > *cap,
            Self::Kind(text) => body.contains(text),
            Self::BadWord => body.contains(BAD_WORD),
            Self::Policy => body.contains(POLICY_WORD),
            Self::Forged(value) => body.contains(value.as_str()),
            Self::Roles(first, second) => {
                let roles: Vec<&str> = body.split(r#""role":""#).skip(1).collect();
                roles.windows(2).any(|pair| pair[0].starts_with(first) && pair[1].starts_with(second))
            }
            Self::SystemRole => body.contains(r#""role":"system""#),
            Self::Size(limit) => body.len() > *limit,
        }
    }

    pub(super) fn is_about_one_content(&self) -> bool {
        matches!(self, Self::BadImage | Self::BadWord | Self::Forged(_))
    }

    /// Whether a plain message, after a plain answer, can never be what it refuses.
    pub(super) fn spares_plain_turns(&self) -> bool {
        !matches!(self, Self::Size(_))
    }
}

pub(super) fn has_key(body: &str, name: &str) -> bool {
    body.match_indices(name)
        .any(|(start, _)| body[..start].ends_with('"') && body[start + name.len()..].starts_with("\":"))
}
