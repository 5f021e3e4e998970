//! The ways in which a request can be made plainer.

use std::borrow::Cow;
use std::collections::BTreeSet;

use ferrodex_wire::optional_fields::LeftOut;
use ferrodex_wire::profile::Profile;
use serde::{Deserialize, Serialize};

/// One way in which a request is made plainer. A number is one of the `content_ids`, or the start of a ledger key.
/// This is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// Leaves out an optional field, or does so only when it has this value.
    Field { path: String, value: Option<String> },
    /// Rewrites the tools' schemas without this keyword.
    Keyword(String),
    /// Asks for no reasoning effort.
    Effort,
    /// Applies the quirk `alternate-roles`.
    AlternateRoles,
    /// Applies the quirk `null-content`.
    NullContent,
    /// Replaces an output limit of at least `from`. `None` leaves the limit to the provider.
    OutputLimit { from: u64, to: Option<u64> },
    /// Sends at most this many images, the newest ones.
    ImageCount(usize),
    /// Sends a description in place of every image.
    NoImages,
    /// Sends the system prompt as the start of the first user message.
    SystemAsText,
    /// Leaves out most of a run of items that say nothing but that they were replaced. A note can be longer than what
    /// it replaces, so a note for each could make a history too large.
    FewerNotes,
    /// Leaves out an opaque value.
    Value(i64),
    /// Sends an item as plain text, with every word kept. A call and its output go together.
    AsText(i64),
    /// Replaces a part of a message or of an output with a note.
    Part(i64),
    /// Replaces all that an item without parts says, such as the arguments of a call, with a note.
    Item(i64),
}

impl Change {
    /// Whether this is about the endpoint and the model, and so holds in every thread once it is known to be needed.
    pub(super) fn holds_for_endpoint(&self) -> bool {
        matches!(
            self,
            Self::Field { .. }
                | Self::Keyword(_)
                | Self::Effort
                | Self::AlternateRoles
                | Self::NullContent
                | Self::OutputLimit { .. }
                | Self::NoImages
        )
    }

    /// Whether `other` has no effect while this change applies, so that restoring it would test nothing.
    pub(super) fn hides(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::FewerNotes, Self::AsText(_)) => true,
            (Self::Field { path: object, .. }, Self::Field { path, .. }) => {
                path.split_once('.').is_some_and(|(parent, _)| parent == object)
            }
            _ => false,
        }
    }

    /// The id of the piece of a history that this is about, if it is about one.
    pub fn subject(&self) -> Option<i64> {
        match self {
            Self::Value(id) | Self::AsText(id) | Self::Part(id) | Self::Item(id) => Some(*id),
            Self::Field { .. }
            | Self::Keyword(_)
            | Self::Effort
            | Self::AlternateRoles
            | Self::NullContent
            | Self::OutputLimit { .. }
            | Self::ImageCount(_)
            | Self::NoImages
            | Self::SystemAsText
            | Self::FewerNotes => None,
        }
    }
}

/// The changes that apply to one send.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Changes(BTreeSet<Change>);

impl Changes {
    pub(crate) const NONE: &Self = &Self(BTreeSet::new());

    pub(crate) fn contains(&self, change: &Change) -> bool {
        self.0.contains(change)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Change> {
        self.0.iter()
    }

    pub(super) fn without(&self, changes: &[Change]) -> Self {
        let mut rest = self.0.clone();
        for change in changes {
            rest.remove(change);
        }
        Self(rest)
    }

    pub(super) fn touches_items(&self) -> bool {
        self.iter().any(|change| matches!(change, Change::AsText(_) | Change::Part(_) | Change::Item(_)))
    }

    /// The starts of the ledger keys of the opaque values to leave out, in ascending order.
    pub(crate) fn withheld_values(&self) -> Vec<i64> {
        self.iter().filter_map(|change| if let Change::Value(id) = change { Some(*id) } else { None }).collect()
    }

    /// The fields and keywords to leave out, or `None` if there are none.
    pub(crate) fn left_out(&self) -> Option<LeftOut<'_>> {
        let mut left_out = LeftOut::default();
        for change in self.iter() {
            match change {
                Change::Field { path, value } => left_out.fields.push((path, value.as_deref())),
                Change::Keyword(keyword) => _ = left_out.keywords.insert(keyword),
                _ => {}
            }
        }
        (!left_out.fields.is_empty() || !left_out.keywords.is_empty()).then_some(left_out)
    }

    /// The output limit to send, given the one that the client `asked` for.
    pub(crate) fn output_limit(&self, asked: Option<u64>) -> Option<u64> {
        // The highest threshold comes first, since the limit that it leaves may be above a lower one.
        self.0.iter().rev().fold(asked, |limit, change| match change {
            Change::OutputLimit { from, to } if limit >= Some(*from) => *to,
            _ => limit,
        })
    }

    /// `profile`, with the quirks that these changes add.
    pub(crate) fn apply_to_profile<'a>(&self, profile: &'a Profile) -> Cow<'a, Profile> {
        let mut profile = Cow::Borrowed(profile);
        if self.contains(&Change::AlternateRoles) {
            profile.to_mut().quirks.alternate_roles = true;
        }
        if self.contains(&Change::NullContent) {
            profile.to_mut().quirks.null_content = true;
        }
        profile
    }

    pub(crate) fn max_images(&self) -> Option<usize> {
        self.iter().find_map(|change| if let Change::ImageCount(count) = change { Some(*count) } else { None })
    }
}

impl Extend<Change> for Changes {
    fn extend<I: IntoIterator<Item = Change>>(&mut self, changes: I) {
        self.0.extend(changes);
    }
}
