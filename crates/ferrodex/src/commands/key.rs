//! `ferrodex key`: the keys with which other people call this proxy.

use std::num::NonZeroU32;
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use ferrodex_core::access::{KEY_PREFIX, KeyPolicy, Spending};
use ferrodex_core::config::suggestion;
use ferrodex_core::custody::ledger::Digest;
use ferrodex_core::log::display::NONE;
use jiff::Timestamp;
use serde::Serialize;

use crate::commands::output::Format;
use crate::commands::time::Moment;
use crate::commands::{output, time};
use crate::home::Home;
use crate::terminal;

const MAX_NAME_CHARS: usize = 64;

pub(crate) type Args = output::Verbs<Verb>;

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// Issue a key. It is printed this once, and only its hash is kept
    Create(Terms),
    /// List the keys, with their limits and what they have spent (the default)
    List,
    /// Change a key's scope, limits or expiry; `none` lifts one
    Edit(Terms),
    /// End a key for good, on every replica within two seconds
    Revoke {
        /// The name of the key
        name: String,
    },
}

#[derive(clap::Args)]
pub(crate) struct Terms {
    /// Whose key it is, such as `ci` or an email address. Threads and spend belong to the name
    name: String,

    /// Only these models, with commas: MODEL, PROVIDER/MODEL or PROVIDER/*
    #[arg(long, alias = "model", value_name = "IDS", value_delimiter = ',')]
    models: Option<Vec<String>>,

    /// Only these providers, with commas
    #[arg(long, alias = "provider", value_name = "NAMES", value_delimiter = ',')]
    providers: Option<Vec<String>>,

    /// When it ends: after a time such as 90d, or with a day such as 2027-03-31
    #[arg(long, value_name = "TIME", value_parser = or_none(Moment::deadline))]
    expires: Option<Limit<Timestamp>>,

    /// The most requests in a minute
    #[arg(long, alias = "rate", value_name = "COUNT", value_parser = or_none(count))]
    rpm: Option<Limit<NonZeroU32>>,

    /// The most US dollars in a day of UTC
    #[arg(long, value_name = "DOLLARS", value_parser = or_none(dollars))]
    daily_budget: Option<Limit<f64>>,

    /// The most US dollars in a month of UTC
    #[arg(long, value_name = "DOLLARS", value_parser = or_none(dollars))]
    monthly_budget: Option<Limit<f64>>,
}

/// The value of a flag that also takes `none`.
#[derive(Clone, Copy)]
struct Limit<T>(Option<T>);

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    grant: KeyPolicy,
    state: &'static str,
    #[serde(flatten)]
    spent: Spending,
}

pub(crate) async fn run(Args { format, verb }: Args, home: &Home) -> Result<ExitCode> {
    match verb.unwrap_or(Verb::List) {
        Verb::Create(terms) => create(&terms, format, home).await,
        Verb::List => list(format, home).await,
        Verb::Edit(terms) => {
            terms.check()?;
            let grant = change(&terms.name, home, |grant| terms.apply(grant)).await?;
            format.done(&format!("Saved {}.", describe(&grant)), &[])
        }
        Verb::Revoke { name } => {
            let grant = change(&name, home, |grant| grant.revoked_at = Some(Timestamp::now())).await?;
            format.done(&format!("Revoked the key `{}`.", grant.name), &[])
        }
    }
}

async fn create(terms: &Terms, format: Format, home: &Home) -> Result<ExitCode> {
    let name = terms.name.trim();
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || " .-_@+".contains(c));
    ensure!(
        is_plain && (1..=MAX_NAME_CHARS).contains(&name.chars().count()),
        "a key's name has up to {MAX_NAME_CHARS} letters, digits, spaces and `.-_@+`; choose another"
    );
    terms.check()?;
    let is_written = output::read(home)?.client_keys.iter().any(|key| key.grant.name == name);
    ensure!(!is_written, "`apiKeys` in the config has a key named `{name}`; remove it there, or choose another name");

    let key = format!("{KEY_PREFIX}{}", ferrodex_server::new_secret()?);
    let mut grant = KeyPolicy { name: name.to_owned(), created_at: Some(Timestamp::now()), ..KeyPolicy::default() };
    terms.apply(&mut grant);
    let is_new =
        home.with_new_database(async |store| store.create_key(Digest::of(key.as_bytes()), &grant).await).await?;
    ensure!(is_new, "there is a key named `{name}`; change it with `ferrodex key edit`, or revoke it first");
    if format.json {
        let mut row = serde_json::to_value(&grant)?;
        row["key"] = key.into();
        terminal::json(&row)?;
    } else {
        terminal::say(key)?;
        terminal::note(format_args!("This is {}.", describe(&grant)));
        terminal::note("It is not shown again. Its holder runs `ferrodex connect URL`, and pastes it.");
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(format: Format, home: &Home) -> Result<ExitCode> {
    let now = Timestamp::now();
    let keys = home.with_database(async |store| store.keys(u32::MAX, now).await).await?;
    let rows: Vec<Row> = keys.into_iter().map(|(grant, spent)| Row { state: grant.state(now), grant, spent }).collect();
    let cells = |Row { grant, state, spent }: &Row| {
        let expires = grant.expires_at.map_or_else(|| NONE.to_owned(), time::local);
        let (name, today) = (grant.name.clone(), spent.today_words());
        [name, (*state).to_owned(), grant.scope_words(), grant.limit_words(), today, spent.month_words(), expires]
    };
    let header = ["NAME", "STATE", "MAY USE", "LIMITS", "TODAY", "THIS MONTH", "EXPIRES"];
    format.list(&rows, header, cells, "No keys yet. Issue one with `ferrodex key create NAME`.")
}

async fn change(name: &str, home: &Home, change: impl FnOnce(&mut KeyPolicy)) -> Result<KeyPolicy> {
    let name = name.trim();
    // Someone who has found a key may not know whose it is. The key itself is not repeated in any message.
    let is_key = name.starts_with(KEY_PREFIX);
    let (changed, keys) = home
        .with_database(async |store| {
            let holder = if is_key { store.holder(Digest::of(name.as_bytes())).await? } else { None };
            match store.change_key(holder.as_deref().unwrap_or(name), change).await? {
                None => Ok((None, store.keys(u32::MAX, Timestamp::now()).await?)),
                changed => Ok((changed, Vec::new())),
            }
        })
        .await?;
    changed.with_context(|| match keys.iter().any(|(grant, _)| grant.name == name) {
        true => format!("the key `{name}` is revoked already; `ferrodex key create` issues a new one"),
        false if is_key => "that key is not known, or is revoked already".to_owned(),
        false => {
            let hint = suggestion(name, keys.iter().map(|(grant, _)| &*grant.name));
            format!("there is no key named `{name}`{hint}; see `ferrodex key list`")
        }
    })
}

fn describe(grant: &KeyPolicy) -> String {
    let end = grant.expires_at.map(|end| format!(", until {}", time::local(end))).unwrap_or_default();
    format!("the key `{}`, for {}{end} (limits: {})", grant.name, grant.scope_words(), grant.limit_words())
}

impl Terms {
    fn check(&self) -> Result<()> {
        let scopes = [&self.models, &self.providers].map(|flag| output::items(flag.clone()));
        ensure!(!scopes.iter().flatten().any(Vec::is_empty), "an empty scope allows nothing; write `none` to lift it");
        if let Some(combo) = scopes[0].iter().flatten().find(|id| id.starts_with("combo/")) {
            bail!("a scope names models, so that no combo leads around it; list the targets of `{combo}`");
        }
        Ok(())
    }

    /// What no flag names stays as it is.
    fn apply(&self, grant: &mut KeyPolicy) {
        let scope =
            |flag: &Option<Vec<String>>| output::items(flag.clone()).map(|ids| Limit((ids != ["none"]).then_some(ids)));
        set(&mut grant.allowed_models, scope(&self.models));
        set(&mut grant.allowed_providers, scope(&self.providers));
        set(&mut grant.expires_at, self.expires);
        set(&mut grant.requests_per_minute, self.rpm);
        set(&mut grant.daily_budget, self.daily_budget);
        set(&mut grant.monthly_budget, self.monthly_budget);
    }
}

fn set<T>(term: &mut Option<T>, flag: Option<Limit<T>>) {
    if let Some(Limit(value)) = flag {
        *term = value;
    }
}

fn or_none<T>(parse: fn(&str) -> Result<T, String>) -> impl Fn(&str) -> Result<Limit<T>, String> + Clone {
    move |text| match text.trim() {
        text if text.eq_ignore_ascii_case("none") => Ok(Limit(None)),
        text => parse(text).map(Some).map(Limit),
    }
}

fn count(text: &str) -> Result<NonZeroU32, String> {
    text.parse().map_err(|_| "write a whole number from 1 up, or none".to_owned())
}

fn dollars(text: &str) -> Result<f64, String> {
    let amount = f64::from_str(text.trim_start_matches('$')).ok().filter(|amount| (0.0..1e9).contains(amount));
    amount.ok_or_else(|| "write an amount such as 20 or 2.50, or none".to_owned())
}
