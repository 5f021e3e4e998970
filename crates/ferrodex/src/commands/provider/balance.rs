//! `ferrodex provider balance`.

use std::process::ExitCode;

use anyhow::Result;
use ferrodex_core::catalog::balance::BalanceRoute;
use ferrodex_server::{Discovery, KeyBalance};
use futures_util::future::join_all;

use crate::commands::output::{OutputFormat, exit_code, or_dash};
use crate::home::Home;

pub(super) async fn run(format: OutputFormat, home: &Home, name: Option<&str>) -> Result<ExitCode> {
    let config = home.read_config()?;
    let providers = match name {
        Some(name) => vec![super::find(&config, name)?],
        None => config.providers.values().filter(|provider| BalanceRoute::of(provider).is_some()).collect(),
    };
    let discovery = Discovery::standalone(config.clone(), home.data_dir());
    let rows = join_all(providers.into_iter().map(|provider| discovery.balances(provider))).await;
    let rows: Vec<KeyBalance> = rows.into_iter().flatten().collect();
    let cells = |row: &KeyBalance| [row.provider.clone(), or_dash(row.key.as_ref()), row.text()];
    format.print_list(
        &rows,
        ["PROVIDER", "KEY", "BALANCE"],
        cells,
        "None of your providers has a route for its balance.",
    )?;
    Ok(exit_code(rows.iter().all(|row| row.error.is_none())))
}
