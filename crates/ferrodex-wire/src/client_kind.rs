//! Which program sent a request, and how each is recognised.

use http::HeaderMap;
use http::header::USER_AGENT;

use crate::json::Text;
use crate::model::request::{ClientProtocol, Content, ItemKind, Request, Role};

/// Holds the name of an agent that does not identify itself.
pub const AGENT_HEADER: &str = "x-ferrodex-agent";

/// Which program sent a request. Each coding agent acts on errors in its own way, so replies are written to suit it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ClientKind {
    Codex,
    ClaudeCode,
    OpenCode,
    GeminiCli,
    Pi,
    Aider,
    Cline,
    Kilo,
    Zed,
    Continue,
    GrokBuild,
    /// Any other program. It is assumed to behave like the protocol's official SDK.
    #[default]
    Sdk,
}

/// How a `User-Agent` starts, in lower case.
const USER_AGENTS: [(&str, ClientKind); 10] = [
    ("opencode/", ClientKind::OpenCode),
    ("geminicli", ClientKind::GeminiCli),
    // Gemini CLI in a terminal of VS Code.
    ("cloudcodevscode/", ClientKind::GeminiCli),
    ("pi/", ClientKind::Pi),
    ("aider/", ClientKind::Aider),
    ("cline/", ClientKind::Cline),
    ("kilo-code/", ClientKind::Kilo),
    ("kilo/", ClientKind::Kilo),
    ("zed/", ClientKind::Zed),
    ("continue/", ClientKind::Continue),
];

/// How the system prompt starts, for the agents whose `User-Agent` is that of their SDK.
const PROMPTS: [(&str, ClientKind); 7] = [
    ("You are Cline,", ClientKind::Cline),
    ("You are Kilo Code,", ClientKind::Kilo),
    ("You are an expert coding assistant operating inside pi,", ClientKind::Pi),
    ("Act as an expert software developer.\nTake requests for changes", ClientKind::Aider),
    ("Act as an expert software developer.\nAlways use best practices", ClientKind::Aider),
    ("Act as an expert code analyst.\nAnswer questions about the supplied code", ClientKind::Aider),
    ("Act as an expert architect engineer and provide direction to your editor", ClientKind::Aider),
];
/// This much of an escaped prompt covers each of [`PROMPTS`].
const PROMPT_START_BYTES: usize = 128;

impl ClientKind {
    pub const ALL: [Self; 12] = [
        Self::Codex,
        Self::ClaudeCode,
        Self::OpenCode,
        Self::GeminiCli,
        Self::Pi,
        Self::Aider,
        Self::Cline,
        Self::Kilo,
        Self::Zed,
        Self::Continue,
        Self::GrokBuild,
        Self::Sdk,
    ];

    /// The program's name in the request log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Codex => "codex",
            Self::ClaudeCode => "claude-code",
            Self::OpenCode => "opencode",
            Self::GeminiCli => "gemini",
            Self::Pi => "pi",
            Self::Aider => "aider",
            Self::Cline => "cline",
            Self::Kilo => "kilo",
            Self::Zed => "zed",
            Self::Continue => "continue",
            Self::GrokBuild => "grok",
            Self::Sdk => "other",
        }
    }

    /// Whether it is a coding agent other than Codex and Claude Code.
    pub fn is_other_agent(self) -> bool {
        !matches!(self, Self::Codex | Self::ClaudeCode | Self::Sdk)
    }

    /// Whether it is known to send a model's reasoning back exactly as it received it.
    pub fn replays_reasoning(self) -> bool {
        matches!(self, Self::Codex | Self::ClaudeCode)
    }

    /// Tells which program sent a request. A route that is relayed has no `request`.
    pub fn of(protocol: ClientProtocol, headers: &HeaderMap, request: Option<&Request>) -> Self {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let user_agent = headers.get(USER_AGENT).map_or(&[][..], |value| value.as_bytes());
        // Some agents send `originator` as Codex does, with their own name in it.
        let stated = Self::other_agent_named(header(AGENT_HEADER))
            .or_else(|| Self::by_user_agent(user_agent))
            .or_else(|| Self::other_agent_named(header("originator")));
        match (stated, protocol) {
            (Some(agent), _) => agent,
            (None, ClientProtocol::Responses) if !header("originator").is_empty() => Self::Codex,
            (None, ClientProtocol::Anthropic) if user_agent.starts_with(b"claude-cli/") => Self::ClaudeCode,
            (None, _) if !header("x-opencode-session-id").is_empty() => Self::OpenCode,
            (None, _) => request.and_then(Self::by_prompt).unwrap_or(Self::Sdk),
        }
    }

    fn other_agent_named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.is_other_agent() && kind.name() == name)
    }

    fn by_user_agent(user_agent: &[u8]) -> Option<Self> {
        let starts_with =
            |start: &str| user_agent.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start.as_bytes()));
        USER_AGENTS.into_iter().find(|(start, _)| starts_with(start)).map(|(_, kind)| kind)
    }

    fn by_prompt(request: &Request) -> Option<Self> {
        let excerpt = system_prompt(request)?.excerpt(0, PROMPT_START_BYTES);
        let prompt = excerpt.decode();
        PROMPTS.into_iter().find(|(start, _)| prompt.starts_with(start)).map(|(_, kind)| kind)
    }
}

fn system_prompt(request: &Request) -> Option<&Text> {
    if let Some(instructions) = request.instructions.first() {
        return Some(instructions);
    }
    let ItemKind::Message { role: Role::System | Role::Developer, parts } = &request.items.first()?.kind else {
        return None;
    };
    match &parts.first()?.content {
        Content::Text(text) => Some(text),
        Content::Media(_) | Content::Opaque(_) | Content::Other(_) => None,
    }
}
