//! `ferrodex key` issues, lists, changes and revokes the client keys that other people use to call this proxy.

use std::num::NonZeroU32;
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use ferrodex_core::access::{KEY_PREFIX, KeyPolicy, Spending};
use ferrodex_core::config::suggestion;
use ferrodex_core::digest::Digest;
use ferrodex_core::display::NONE;
use jiff::Timestamp;
use serde::Serialize;

use super::output::OutputFormat;
use super::{input, time};
use crate::home::Home;
use crate::terminal;

const MAX_NAME_CHARS: usize = 64;

pub(crate) type Args = super::input::SubcommandArgs<KeyCommand>;

#[derive(clap::Subcommand)]
pub(crate) enum KeyCommand {
    /// Issue a key. It is printed only once, because only its hash is stored
    Create(KeyArgs),
    /// List the keys, with their limits and what they have spent (the default)
    List,
    /// Change a key's scope, limits or expiry; `none` removes one
    Edit(KeyArgs),
    /// Revoke a key permanently. Every replica refuses it within two seconds
    Revoke {
        /// The name of the key
        name: String,
    },
}

#[derive(clap::Args)]
pub(crate) struct KeyArgs {
    /// Whose key it is, such as `ci` or an email address. Threads and spend belong to the name
    name: String,

    /// Allow only these models, separated by commas: MODEL, PROVIDER/MODEL or PROVIDER/*
    #[arg(long, alias = "model", value_name = "IDS", value_delimiter = ',')]
    models: Option<Vec<String>>,

    /// Allow only these providers, separated by commas
    #[arg(long, alias = "provider", value_name = "NAMES", value_delimiter = ',')]
    providers: Option<Vec<String>>,

    /// When it expires: after a time such as 90d, or at the end of a day such as 2027-03-31
    #[arg(long, value_name = "TIME", value_parser = or_none(time::parse_expiry))]
    expires: Option<LimitFlag<Timestamp>>,

    /// The maximum number of requests per minute
    #[arg(long, alias = "rate", value_name = "COUNT", value_parser = or_none(parse_count))]
    rpm: Option<LimitFlag<NonZeroU32>>,

    /// The maximum spend per UTC day, in US dollars
    #[arg(long, value_name = "DOLLARS", value_parser = or_none(parse_dollars))]
    daily_budget: Option<LimitFlag<f64>>,

    /// The maximum spend per UTC month, in US dollars
    #[arg(long, value_name = "DOLLARS", value_parser = or_none(parse_dollars))]
    monthly_budget: Option<LimitFlag<f64>>,
}

/// The value of a flag that sets a limit, or that removes it with `none`.
#[derive(Clone, Copy)]
enum LimitFlag<T> {
    Set(T),
    Remove,
}

#[derive(Serialize)]
struct KeyRow {
    #[serde(flatten)]
    policy: KeyPolicy,
    state: &'static str,
    #[serde(flatten)]
    spent: Spending,
}

pub(crate) async fn run(Args { format, command }: Args, home: &Home) -> Result<ExitCode> {
    match command.unwrap_or(KeyCommand::List) {
        KeyCommand::Create(args) => create(&args, format, home).await,
        KeyCommand::List => list(format, home).await,
        KeyCommand::Edit(args) => {
            args.validate()?;
            let policy = update_key(&args.name, home, |policy| args.apply_to(policy)).await?;
            format.print_done(&format!("Saved {}.", describe(&policy)), &[])
        }
        KeyCommand::Revoke { name } => {
            let policy = update_key(&name, home, |policy| policy.revoked_at = Some(Timestamp::now())).await?;
            format.print_done(&format!("Revoked the key `{}`.", policy.name), &[])
        }
    }
}

async fn create(args: &KeyArgs, format: OutputFormat, home: &Home) -> Result<ExitCode> {
    let name = args.name.trim();
    let has_valid_chars = name.chars().all(|character| character.is_alphanumeric() || " .-_@+".contains(character));
    ensure!(
        has_valid_chars && (1..=MAX_NAME_CHARS).contains(&name.chars().count()),
        "a key's name has up to {MAX_NAME_CHARS} letters, digits, spaces and `.-_@+`; choose another"
    );
    args.validate()?;
    let is_in_config = home.read_config()?.client_keys.iter().any(|key| key.policy.name == name);
    ensure!(!is_in_config, "`apiKeys` in the config has a key named `{name}`; remove it there, or choose another name");

    let key = format!("{KEY_PREFIX}{}", ferrodex_server::new_secret()?);
    let mut policy = KeyPolicy { name: name.to_owned(), created_at: Some(Timestamp::now()), ..KeyPolicy::default() };
    args.apply_to(&mut policy);
    let is_new = home
        .with_bare_database(async |database| database.create_key(Digest::of(key.as_bytes()), &policy).await)
        .await?;
    ensure!(is_new, "there is a key named `{name}`; change it with `ferrodex key edit`, or revoke it first");
    if format.json {
        let mut row = serde_json::to_value(&policy)?;
        row["key"] = key.into();
        terminal::print_json(&row)?;
    } else {
        terminal::print(key)?;
        terminal::eprint(format_args!("This is {}.", describe(&policy)));
        terminal::eprint("It is not shown again. Its owner runs `ferrodex connect URL`, and pastes it.");
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(format: OutputFormat, home: &Home) -> Result<ExitCode> {
    let now = Timestamp::now();
    let keys = home.with_database(async |database| database.keys(u32::MAX, now).await).await?;
    let rows: Vec<KeyRow> =
        keys.into_iter().map(|(policy, spent)| KeyRow { state: policy.state(now), policy, spent }).collect();
    let cells = |KeyRow { policy, state, spent }: &KeyRow| {
        [
            policy.name.clone(),
            (*state).to_owned(),
            policy.scope_text(),
            policy.limits_text(),
            spent.today_text(),
            spent.month_text(),
            policy.expires_at.map_or_else(|| NONE.to_owned(), time::format_local),
        ]
    };
    let header = ["NAME", "STATE", "MAY USE", "LIMITS", "TODAY", "THIS MONTH", "EXPIRES"];
    format.print_list(&rows, header, cells, "No keys yet. Issue one with `ferrodex key create NAME`.")
}

/// Changes a key that has not been revoked, and returns its new policy.
///
/// `name` may also be the key itself, since someone who finds a leaked key may not know whose it is. In that case no
/// message repeats it.
async fn update_key(name: &str, home: &Home, change: impl FnOnce(&mut KeyPolicy)) -> Result<KeyPolicy> {
    let name = name.trim();
    let is_secret = name.starts_with(KEY_PREFIX);
    // This is filled only if no key was changed, to explain why.
    let mut known_names = Vec::new();
    let changed = home
        .with_bare_database(async |database| {
            let owner = if is_secret { database.key_name(Digest::of(name.as_bytes())).await? } else { None };
            let changed = database.change_key(owner.as_deref().unwrap_or(name), change).await?;
            if changed.is_none() {
                let keys = database.keys(u32::MAX, Timestamp::now()).await?;
                known_names = keys.into_iter().map(|(policy, _)| policy.name).collect();
            }
            Ok(changed)
        })
        .await?;
    if let Some(policy) = changed {
        return Ok(policy);
    }
    if known_names.iter().any(|known| known == name) {
        bail!("the key `{name}` is revoked already; `ferrodex key create` issues a new one");
    }
    if is_secret {
        bail!("that key is not known, or is revoked already");
    }
    let hint = suggestion(name, known_names.iter().map(String::as_str));
    bail!("there is no key named `{name}`{hint}; see `ferrodex key list`")
}

fn describe(policy: &KeyPolicy) -> String {
    let expiry = policy.expires_at.map(|expiry| format!(", until {}", time::format_local(expiry))).unwrap_or_default();
    format!("the key `{}`, for {}{expiry} (limits: {})", policy.name, policy.scope_text(), policy.limits_text())
}

impl KeyArgs {
    fn validate(&self) -> Result<()> {
        let models = input::list_items(self.models.clone());
        let providers = input::list_items(self.providers.clone());
        for scope in [&models, &providers].into_iter().flatten() {
            ensure!(!scope.is_empty(), "an empty scope allows nothing; write `none` to remove it");
        }
        if let Some(combo) = models.iter().flatten().find(|id| id.starts_with("combo/")) {
            bail!("a scope names models, so that a combo cannot bypass it; list the targets of `{combo}`");
        }
        Ok(())
    }

    /// Applies the flags that were given, and leaves the rest of the policy as it is.
    fn apply_to(&self, policy: &mut KeyPolicy) {
        apply_limit(&mut policy.allowed_models, scope_flag(self.models.clone()));
        apply_limit(&mut policy.allowed_providers, scope_flag(self.providers.clone()));
        apply_limit(&mut policy.expires_at, self.expires);
        apply_limit(&mut policy.requests_per_minute, self.rpm);
        apply_limit(&mut policy.daily_budget, self.daily_budget);
        apply_limit(&mut policy.monthly_budget, self.monthly_budget);
    }
}

/// Interprets `--models` or `--providers`.
fn scope_flag(flag: Option<Vec<String>>) -> Option<LimitFlag<Vec<String>>> {
    let ids = input::list_items(flag)?;
    Some(if ids == ["none"] { LimitFlag::Remove } else { LimitFlag::Set(ids) })
}

fn apply_limit<T>(limit: &mut Option<T>, flag: Option<LimitFlag<T>>) {
    match flag {
        Some(LimitFlag::Set(value)) => *limit = Some(value),
        Some(LimitFlag::Remove) => *limit = None,
        None => {}
    }
}

/// Extends a flag's parser to accept `none` as well.
fn or_none<T>(parse: fn(&str) -> Result<T, String>) -> impl Fn(&str) -> Result<LimitFlag<T>, String> + Clone {
    move |text| {
        let text = text.trim();
        if text.eq_ignore_ascii_case("none") { Ok(LimitFlag::Remove) } else { parse(text).map(LimitFlag::Set) }
    }
}

fn parse_count(text: &str) -> Result<NonZeroU32, String> {
    text.parse().map_err(|_| "write a whole number from 1 up, or none".to_owned())
}

fn parse_dollars(text: &str) -> Result<f64, String> {
    let amount = f64::from_str(text.trim_start_matches('$')).ok().filter(|amount| (0.0..1e9).contains(amount));
    amount.ok_or_else(|| "write an amount such as 20 or 2.50, or none".to_owned())
}
