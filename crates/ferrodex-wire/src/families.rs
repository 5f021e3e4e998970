//! What the models of each known family accept, from the table `families.json`.
//!
//! This is the last source of facts about a model: the config, the provider's list and models.dev all come first. A model
//! that is newer than the table, or whose name has no version, gets the traits of the newest generation of its family.

use std::sync::LazyLock;

use serde::Deserialize;

static FAMILIES: LazyLock<Vec<Family>> =
    LazyLock::new(|| serde_json::from_str(include_str!("families.json")).expect("families.json is valid"));
static UNKNOWN: LazyLock<Traits> = LazyLock::new(Traits::default);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Family {
    name: &'static str,
    /// A model belongs to the family if its name has one of these anywhere.
    contains: Vec<&'static str>,
    /// It also does if its name starts with one of these.
    starts_with: Vec<&'static str>,
    /// The first that fits a model applies, so they go from new to old.
    generations: Vec<Traits>,
}

/// What one generation of a family accepts.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Traits {
    /// The first major and minor version of the generation.
    since: (u8, u8),
    /// If there are any, the generation has only the models whose names contain one.
    variants: Vec<&'static str>,
    /// The ways in which thinking is turned on: Anthropic's `thinking.type`, or `level` or `budget`.
    pub(crate) thinking: Vec<&'static str>,
    pub(crate) efforts: Vec<&'static str>,
    /// The least and the most tokens of a thinking budget.
    pub(crate) budget: Option<(u64, u64)>,
    /// The output limit to send where one is required and nothing else gives it.
    pub(crate) output_limit: Option<u64>,
    features: Vec<Feature>,
    /// The quirks of the vendor's own API, which also apply behind a gateway that passes requests on unchanged.
    pub vendor_quirks: Vec<&'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Feature {
    /// It can enforce a schema for its output or its calls.
    Schemas,
    NoSampling,
    /// The text of its thinking is shown only if the request asks for it.
    HidesThinking,
    ThinksByDefault,
    /// It refuses `thinking.type` of `disabled`.
    AlwaysThinks,
    /// Each thinking block is valid only after exactly the history that it was written for.
    BindsThinking,
    /// It takes system messages among the others.
    SystemMessages,
    /// The first call of each reply must come back with a signature.
    CallSignatures,
    /// A tool's result may hold images.
    MediaInResults,
    /// It takes an output format together with tools.
    FormatWithTools,
    /// OpenAI's Chat route refuses an effort together with tools.
    NoEffortWithChatTools,
}

/// The name of the family that `model` belongs to.
pub fn family_of(model: &str) -> Option<&'static str> {
    find_family(&model.to_ascii_lowercase()).map(|(family, _)| family.name)
}

/// Returns the family, and the part of `name` from the family's word on.
fn find_family(name: &str) -> Option<(&'static Family, &str)> {
    FAMILIES.iter().find_map(|family| {
        let at_start = family.starts_with.iter().any(|start| name.starts_with(start)).then_some(0);
        let start = at_start.or_else(|| family.contains.iter().filter_map(|word| name.find(word)).min())?;
        Some((family, &name[start..]))
    })
}

impl Traits {
    /// A model of no known family has no traits.
    pub fn of(model: &str) -> &'static Self {
        let name = model.to_ascii_lowercase();
        let Some((family, name)) = find_family(&name) else { return &UNKNOWN };
        let version = version_in(name).unwrap_or((u8::MAX, 0));
        let fits = |generation: &&Self| {
            let is_variant = generation.variants.iter().any(|variant| name.contains(variant));
            generation.since <= version && (generation.variants.is_empty() || is_variant)
        };
        family.generations.iter().find(fits).unwrap_or(&UNKNOWN)
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub(crate) fn thinks_by(&self, way: &str) -> bool {
        self.thinking.contains(&way)
    }
}

/// Finds (4, 5) in `claude-sonnet-4-5-20250929`, and (3, 0) in `gemini-3-pro`.
fn version_in(name: &str) -> Option<(u8, u8)> {
    // A longer number is a date.
    let number = |word: &str| if word.len() <= 2 { word.parse::<u8>().ok() } else { None };
    let mut words = name.split(['-', '.', '_', '@', ':', '[']);
    let major = words.find_map(number)?;
    let minor = words.next().and_then(number).unwrap_or(0);
    Some((major, minor))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quirks::Quirks;

    #[test]
    fn a_model_beyond_the_table_gets_the_newest_traits_of_its_family() {
        for (model, newest) in [
            ("claude-opus-9-1", "claude-opus-5-5"),
            ("us.anthropic.Claude-Sonnet-7", "claude-sonnet-5-5"),
            ("claude-mythos-5", "claude-fable-5"),
            ("gemini-flash-latest", "gemini-3.7-flash"),
        ] {
            assert!(std::ptr::eq(Traits::of(model), Traits::of(newest)), "{model}");
            assert!(!Traits::of(model).efforts.is_empty());
        }
    }

    #[test]
    fn every_generation_can_be_reached_and_names_only_real_quirks() {
        for family in FAMILIES.iter() {
            let general = family.generations.iter().filter(|generation| generation.variants.is_empty());
            let versions: Vec<_> = general.map(|generation| generation.since).collect();
            assert!(versions.is_sorted_by(|newer, older| newer > older) && versions.last() == Some(&(0, 0)));
            for quirk in family.generations.iter().flat_map(|generation| &generation.vendor_quirks) {
                Quirks::default().add(quirk).unwrap();
            }
        }
    }
}
