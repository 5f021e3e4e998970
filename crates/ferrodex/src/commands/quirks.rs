//! `ferrodex quirks` shows and forgets what has been learned of the fields and schemas that each model refuses.

use std::process::ExitCode;

use anyhow::Result;
use ferrodex_core::display;
use ferrodex_core::rescue::{EndpointQuirks, Quirk};
use ferrodex_store::rescue::Learned;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::home::Home;
use crate::terminal;

#[derive(clap::Subcommand)]
pub(crate) enum QuirksCommand {
    /// Show what is left out of the requests to each model, and why
    List(Args),
    /// Send what is left out again, from the next turn on
    Forget(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this provider, or this PROVIDER/MODEL
    model: Option<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    fn selects(&self, endpoint: &Learned<EndpointQuirks>) -> bool {
        self.model.as_ref().is_none_or(|wanted| endpoint.is_of(wanted))
    }
}

pub(crate) async fn run(command: QuirksCommand, home: &Home) -> Result<ExitCode> {
    let (QuirksCommand::List(args) | QuirksCommand::Forget(args)) = &command;
    let forgets = matches!(command, QuirksCommand::Forget(_));
    let endpoints: Vec<Learned<EndpointQuirks>> = home
        .with_database(async |database| {
            let mut endpoints = database.quirks().await?;
            endpoints.retain(|endpoint| args.selects(endpoint));
            if forgets {
                database.delete_quirks(&endpoints).await?;
            }
            Ok(endpoints)
        })
        .await?;
    let quirks: Vec<(&Learned<EndpointQuirks>, &Quirk)> = endpoints
        .iter()
        .flat_map(|endpoint| endpoint.document.quirks.iter().map(move |quirk| (endpoint, quirk)))
        .collect();

    match (forgets, args.json) {
        (true, true) => terminal::print_json(&json!({"forgotten": quirks.len()}))?,
        (false, true) => terminal::print_json(&quirks.into_iter().map(quirk_json).collect::<Value>())?,
        _ if quirks.is_empty() => match &args.model {
            Some(model) => {
                terminal::print(format_args!("Nothing has been learned of {model}; `ferrodex quirks list` shows all."))?
            }
            None => terminal::print("No model has been seen to refuse a field or a schema.")?,
        },
        (true, false) => terminal::print(format_args!("Forgot {}.", display::counted(quirks.len() as u64, "quirk")))?,
        (false, false) => {
            terminal::print_table(&["MODEL", "CHANGE", "TRIED AGAIN", "REFUSAL"], quirks.into_iter().map(quirk_cells))?;
            terminal::print("\nTo try them again now, run `ferrodex quirks forget`.")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn quirk_cells((endpoint, quirk): (&Learned<EndpointQuirks>, &Quirk)) -> [String; 4] {
    let now = Timestamp::now();
    let model = match endpoint.client_key.as_str() {
        "" => endpoint.model_id(),
        key => format!("{} (key {key})", endpoint.model_id()),
    };
    [model, quirk.change.description(1), quirk.next_try(now), quirk.refusal.message.clone()]
}

fn quirk_json((endpoint, quirk): (&Learned<EndpointQuirks>, &Quirk)) -> Value {
    json!({
        "provider": endpoint.provider,
        "model": endpoint.document.model,
        "clientKey": Some(&endpoint.client_key).filter(|name| !name.is_empty()),
        "change": quirk.change,
        "description": quirk.change.description(1),
        "refusal": quirk.refusal.message,
        "refusedAt": quirk.refusal.at,
        "lapsesAt": quirk.expires_at,
    })
}
