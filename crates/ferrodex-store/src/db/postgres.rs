//! Everything that is specific to PostgreSQL.

use std::env;
use std::io::ErrorKind;

use secrecy::{ExposeSecret, SecretString};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AnyConnection, Connection, Executor};
use url::Url;

/// The settings of every connection.
///
/// Every statement is written to use an index. Sequential scans are turned off so that a plan made while a table was
/// small stays fast once it is large. Bitmap scans are turned off because they do not mark deleted rows in an index, so
/// each turn would visit all of its key's collected requests again. The timeouts stop a replica that vanishes during a
/// transaction from blocking the others.
const SESSION_SETTINGS: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; \
    SET lock_timeout = '6s'; SET idle_in_transaction_session_timeout = '5s'; SET client_min_messages = error; \
    SET default_transaction_isolation = 'read committed'";

/// Runs before the migrations. It checks the encoding, defines the two SQLite functions that our statements use, and
/// creates the table that holds the schema version.
const PRELUDE: &str = "
    DO $$ BEGIN
        IF current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII') THEN
            RAISE 'its encoding is %, and ferrodex needs UTF8', current_setting('server_encoding');
        END IF;
    END $$;
    CREATE OR REPLACE FUNCTION json_each(batch TEXT) RETURNS TABLE (value JSONB) LANGUAGE sql IMMUTABLE
        AS 'SELECT * FROM jsonb_array_elements(batch::jsonb)';
    CREATE OR REPLACE FUNCTION unhex(digits TEXT) RETURNS BYTEA LANGUAGE sql IMMUTABLE
        AS $$SELECT decode(digits, 'hex')$$;
    CREATE TABLE IF NOT EXISTS ferrodex_format (version BIGINT PRIMARY KEY);
";

/// Each SQLite phrase that the migrations use, with the PostgreSQL phrase that replaces it.
const DIALECT: [(&str, &str); 3] = [
    (" BLOB ", " BYTEA "),
    (" WITHOUT ROWID", ""),
    ("INTEGER PRIMARY KEY AUTOINCREMENT", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"),
];

/// The first half of each advisory lock's id, which keeps our locks apart from other programs'. It is `fdx` in ASCII.
const LOCK_CLASS: u32 = 0x66_64_78;

pub(crate) async fn connect(url: &SecretString) -> sqlx::Result<AnyConnection> {
    let mut connection = AnyConnection::connect(as_safe_as_libpq(url.expose_secret())?.as_str()).await?;
    connection.execute(SESSION_SETTINGS).await?;
    Ok(connection)
}

/// sqlx skips the parameters that it does not know, and checks no certificate under `sslmode=require`. This makes the URL
/// as safe as it is in `psql`, or refuses it.
fn as_safe_as_libpq(url: &str) -> sqlx::Result<Url> {
    let mut url = Url::parse(url).map_err(|error| sqlx::Error::Configuration(error.into()))?;
    let mut parameters: Vec<(String, String)> = url.query_pairs().into_owned().collect();
    if let Some((name, _)) = parameters.iter().find(|(name, value)| is_unmet_demand(name, value)) {
        let message = format!("ferrodex cannot enforce `{name}`; remove it, and use `sslmode=verify-full`");
        return Err(sqlx::Error::Configuration(message.into()));
    }
    let setting = |name: &str, variable: &str| {
        let in_url = parameters.iter().rfind(|(key, _)| key.replace('-', "") == name);
        in_url.map(|(_, value)| value.clone()).or_else(|| env::var(variable).ok())
    };
    let mode = match (setting("sslrootcert", "PGSSLROOTCERT").as_deref(), setting("sslmode", "PGSSLMODE").as_deref()) {
        (Some("system"), _) => "verify-full",
        (Some(_), Some("require")) => "verify-ca",
        _ => return Ok(url),
    };
    parameters.retain(|(name, value)| !(name == "sslrootcert" && value == "system"));
    url.query_pairs_mut().clear().extend_pairs(parameters).append_pair("sslmode", mode);
    Ok(url)
}

/// Whether libpq would refuse some server because of this parameter, which sqlx ignores.
fn is_unmet_demand(name: &str, value: &str) -> bool {
    match name {
        "channel_binding" | "gssencmode" | "sslcertmode" => value == "require",
        "ssl_min_protocol_version" => value == "TLSv1.3",
        _ => ["require_auth", "requirepeer", "sslcrl", "sslcrldir"].contains(&name),
    }
}

/// Names the server and the database for a message, without the password.
pub(super) fn describe(url: &SecretString) -> String {
    let Ok(options) = url.expose_secret().parse::<PgConnectOptions>() else { return "PostgreSQL".to_owned() };
    let name = options.get_database().unwrap_or(options.get_username());
    format!("PostgreSQL at {}:{}/{name}", options.get_host(), options.get_port())
}

/// Whether `error` means that the URL or the database's setup is wrong, and not that the server is unavailable.
pub(super) fn is_misconfiguration(error: &sqlx::Error) -> bool {
    // In order: invalid login, unknown database, unknown schema, missing privilege or name, and our own `RAISE`.
    const SQLSTATE_CLASSES: [&str; 5] = ["28", "3D", "3F", "42", "P0"];
    match error {
        sqlx::Error::Configuration(_) | sqlx::Error::Tls(_) => true,
        // This is how the TLS library reports a certificate that does not verify.
        sqlx::Error::Io(error) => error.kind() == ErrorKind::InvalidData,
        sqlx::Error::Database(error) => {
            error.code().is_some_and(|code| SQLSTATE_CLASSES.iter().any(|class| code.starts_with(class)))
        }
        _ => false,
    }
}

/// Returns the schema version, which is 0 for an empty database.
pub(super) async fn schema_version(connection: &mut AnyConnection) -> sqlx::Result<i64> {
    // The catalog is queried as a table. A lookup by name may be answered from a cache, and so miss a table that
    // another replica created while this one waited for the schema lock.
    let tables = "SELECT count(*) FROM pg_class
        WHERE relname = 'ferrodex_format' AND relnamespace = to_regnamespace(quote_ident(current_schema()))";
    if sqlx::query_scalar::<_, i64>(tables).fetch_one(&mut *connection).await? == 0 {
        return Ok(0);
    }
    sqlx::query_scalar("SELECT max(version) FROM ferrodex_format").fetch_one(connection).await
}

/// Returns a script that runs `migrations` in PostgreSQL's dialect and then records `version`.
pub(super) fn migration_script(migrations: &str, version: usize) -> String {
    let mut migrations = migrations.to_owned();
    for (sqlite_phrase, postgres_phrase) in DIALECT {
        migrations = migrations.replace(sqlite_phrase, postgres_phrase);
    }
    format!("{PRELUDE}{migrations} INSERT INTO ferrodex_format VALUES ({version}) ON CONFLICT DO NOTHING")
}

/// Returns the statements that begin a transaction and take the advisory lock with this number.
pub(super) fn begin_with_lock(lock_number: u32) -> String {
    format!("BEGIN; SELECT pg_advisory_xact_lock({LOCK_CLASS}, {lock_number})")
}
