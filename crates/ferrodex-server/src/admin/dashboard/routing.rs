//! The page of what decides where a request may go: rules, fences, spend caps, and the sidecars for search and vision.

use askama::Template;
use axum::extract;
use ferrodex_core::config::file::{FenceFile, RequestKind, RuleFile};
use ferrodex_core::display;
use ferrodex_wire::ClientKind;
use jiff::Timestamp;

use super::StateExtractor;
use super::banners::Banners;
use super::caps::{self, CapRow, SCOPES};
use super::page::{PageResult, render};
use super::versions::VersionedConfig;

/// The values of a rule's `kind`, each with what it stands for.
const KINDS: [(RequestKind, &str, &str); 5] = [
    (RequestKind::Turn, "turn", "an ordinary turn"),
    (RequestKind::Subagent, "subagent", "a sub-agent's turn"),
    (RequestKind::Compaction, "compaction", "a compaction"),
    (RequestKind::Review, "review", "a review"),
    (RequestKind::Background, "background", "background work"),
];
const SEARCH_BACKENDS: [&str; 11] =
    ["searxng", "brave", "tavily", "exa", "zai", "ollama", "routed", "openai", "anthropic", "xai", "gemini"];

struct RuleRow {
    name: String,
    conditions: String,
    model: String,
}

struct SidecarCard {
    /// The sidecar's name in a route.
    id: &'static str,
    title: &'static str,
    /// What it is sent, such as `Queries`.
    subject: &'static str,
    /// Who gets that, if the sidecar is on.
    recipient: Option<String>,
    /// Why it is off, although the config turns it on.
    warning: Option<String>,
    is_configured: bool,
    backend: String,
    version: String,
}

#[derive(Template)]
#[template(path = "routing.html")]
struct RoutingPage<'a> {
    banners: Banners,
    /// Whether the database is shared, so that the config cannot be changed from here.
    is_replica: bool,
    rules: Vec<RuleRow>,
    rules_version: String,
    fences: &'a [FenceFile],
    fences_version: String,
    caps: Vec<CapRow>,
    providers: Vec<&'a String>,
    sidecars: [SidecarCard; 2],
}

pub(super) async fn page(extract::State(state): StateExtractor) -> PageResult {
    let file = VersionedConfig::read(&state).await;
    let (config, settings) = (&file.config, &file.config.settings);
    let mut database = state.store.database().await?;
    let caps = caps::load(&settings.spend, &mut database, Timestamp::now()).await?;
    let sidecar = |id, key: &str, title, subject, recipient, is_configured| SidecarCard {
        id,
        title,
        subject,
        recipient,
        warning: config.warnings.iter().find(|warning| warning.starts_with(&format!("`{key}`"))).cloned(),
        is_configured,
        backend: file.text(&[key, "backend"]).unwrap_or_default().to_owned(),
        version: file.version(&[key]),
    };
    let search = config.sidecars.search.as_ref().map(|search| search.recipient());
    let vision = config.sidecars.vision.as_ref().map(|vision| vision.model.recipient());
    render(&RoutingPage {
        banners: Banners::of(&state),
        is_replica: state.store.location().is_shared(),
        rules: settings.routing_rules.iter().enumerate().map(RuleRow::of).collect(),
        rules_version: file.version(&["routingRules"]),
        fences: &settings.fences,
        fences_version: file.version(&["fences"]),
        caps,
        providers: config.providers.keys().collect(),
        sidecars: [
            sidecar(
                "search",
                "webSearchSidecar",
                "Web search",
                "Queries",
                search,
                settings.web_search_sidecar.is_some(),
            ),
            sidecar(
                "vision",
                "visionSidecar",
                "Image description",
                "Images",
                vision,
                settings.vision_sidecar.is_some(),
            ),
        ],
    })
}

impl RuleRow {
    fn of((index, rule): (usize, &RuleFile)) -> Self {
        let when = &rule.when;
        let kind = KINDS.iter().find(|(kind, ..)| Some(*kind) == when.kind);
        let conditions = [
            when.model.as_ref().map(|glob| format!("the model is `{glob}`")),
            when.project.as_ref().map(|glob| format!("the project is `{glob}`")),
            when.client.as_ref().map(|client| format!("the client is `{client}`")),
            kind.map(|(.., description)| format!("it is {description}")),
            when.has_image.map(|has_image| format!("it has {} image", if has_image { "an" } else { "no" })),
            when.min_input_tokens.map(|tokens| format!("it has at least {}", display::counted(tokens, "input token"))),
        ];
        let conditions: Vec<String> = conditions.into_iter().flatten().collect();
        Self {
            // The log has the same name for a rule that has none.
            name: rule.name.clone().unwrap_or_else(|| format!("routingRules.{index}")),
            conditions: if conditions.is_empty() {
                "Always".to_owned()
            } else {
                format!("When {}", conditions.join(" and "))
            },
            model: rule.model.clone(),
        }
    }
}
