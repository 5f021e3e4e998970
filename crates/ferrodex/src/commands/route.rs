//! `ferrodex route` says where a request would go and why. It sends nothing.

use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ferrodex_core::config::file::RequestKind;
use ferrodex_core::routing::{self, Caller, ContentSummary, RoutingMemory};
use ferrodex_server::{Discovery, add_local_places};
use ferrodex_wire::ClientKind;
use serde_json::json;

use super::output::OutputFormat;
use crate::home::Home;
use crate::terminal;

const KINDS: [&str; 5] = ["turn", "subagent", "compaction", "review", "background"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The model id that the client would ask for
    model: String,
    /// What the request is for
    #[arg(long, default_value = "turn", value_parser = PossibleValuesParser::new(KINDS).try_map(|kind| serde_json::from_value::<RequestKind>(kind.into())))]
    kind: RequestKind,
    /// The client that would send it
    #[arg(long, default_value = "codex", value_parser = ClientKind::ALL.map(ClientKind::name))]
    client: String,
    /// Its folder or Git remote [default: the current folder]
    #[arg(long)]
    project: Option<String>,
    /// The size of its input
    #[arg(long, default_value_t = 0)]
    tokens: u64,
    /// It has an image
    #[arg(long)]
    image: bool,

    #[command(flatten)]
    format: OutputFormat,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let config = home.read_config()?;
    let client = ClientKind::ALL.into_iter().find(|client| client.name() == args.client);
    let caller = Caller {
        has_chatgpt_login: client == Some(ClientKind::Codex),
        speaks_messages: client == Some(ClientKind::ClaudeCode),
        has_anthropic_credential: client == Some(ClientKind::ClaudeCode),
        is_compaction: args.kind == RequestKind::Compaction,
        is_subagent: args.kind == RequestKind::Subagent && client == Some(ClientKind::Codex),
        content: ContentSummary {
            input_tokens: args.tokens,
            has_image: args.image,
            has_tools: true,
            ..ContentSummary::default()
        },
        memory: memory_of(args.project.as_deref().unwrap_or(".")).await?,
        kind: args.kind,
        client,
        ..Caller::default()
    };
    let known = Discovery::cached(&config, home.data_dir());
    let route = routing::route(&config, &known, &args.model, &caller).map_err(|failure| anyhow!(failure.message))?;
    let combo = route.combo.as_ref().map(|combo| &combo.id);
    if args.format.json {
        let targets = route.targets().iter().map(|target| {
            json!({"provider": target.provider, "model": target.profile.model, "canTake": target.can_take(&caller.content)})
        });
        let targets: Vec<_> = targets.collect();
        terminal::print_json(
            &json!({"rules": route.rules, "fences": route.fences, "combo": combo, "targets": targets}),
        )?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut lines: Vec<String> = route.rules.iter().map(|rule| format!("The rule `{rule}` applies.")).collect();
    lines.extend(combo.map(|combo| format!("The combo `{combo}` chooses among the targets.")));
    lines.extend(route.fences.iter().map(|fence| format!("The fence `{fence}` limits the providers.")));
    if lines.is_empty() {
        lines.push("No rule or fence applies.".to_owned());
    }
    lines.push(format!("A request for `{}` goes to:", args.model));
    for target in route.targets() {
        let remark =
            if target.can_take(&caller.content) { "" } else { " (cannot take the request whole, so it comes last)" };
        lines.push(format!("  {} at {}{remark}", target.label(), target.base_url.as_str()));
    }
    terminal::print(lines.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

async fn memory_of(project: &str) -> Result<RoutingMemory> {
    let mut memory = RoutingMemory::default();
    if PathBuf::from(project).exists() {
        let folder = path::absolute(project)?.to_string_lossy().into_owned();
        memory.add_place(&folder);
        add_local_places(&mut memory, &folder).await;
    } else {
        memory.add_place(project);
    }
    Ok(memory)
}
