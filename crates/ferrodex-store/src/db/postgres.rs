//! All that is particular to PostgreSQL.

use std::io::ErrorKind;

use secrecy::{ExposeSecret, SecretString};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AnyConnection, Connection, Executor};

use super::{Error, Lock};

/// Every statement is written for an index, and a plan that was made while a table was small must not outlive that.
/// The timeouts keep a replica that vanished in mid-transaction from holding up the others.
const SESSION: &str = "SET enable_seqscan = off; SET jit = off; SET lock_timeout = '6s'; \
                       SET idle_in_transaction_session_timeout = '5s'; SET client_min_messages = error; \
                       SET default_transaction_isolation = 'read committed'";

/// The two functions of SQLite's that the statements use, and a place for the version.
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

/// SQLite's words in the migrations, and PostgreSQL's for the same.
const DIALECT: [(&str, &str); 3] = [
    (" BLOB ", " BYTEA "),
    (" WITHOUT ROWID", ""),
    ("INTEGER PRIMARY KEY AUTOINCREMENT", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"),
];

/// Sets our advisory locks apart from any other program's: `fdx` in ASCII.
const LOCK_CLASS: u32 = 0x66_64_78;

pub(super) async fn connect(url: &SecretString) -> Result<AnyConnection, Error> {
    let mut connection = AnyConnection::connect(url.expose_secret()).await?;
    connection.execute(SESSION).await?;
    Ok(connection)
}

pub(super) fn describe(url: &SecretString) -> String {
    let Ok(options) = url.expose_secret().parse::<PgConnectOptions>() else { return "PostgreSQL".to_owned() };
    let name = options.get_database().unwrap_or(options.get_username());
    format!("PostgreSQL at {}:{}/{name}", options.get_host(), options.get_port())
}

/// Whether the URL or the database is wrong, as opposed to the server being away.
pub(super) fn is_refusal(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Configuration(_) | sqlx::Error::Tls(_) => true,
        // So TLS reports a certificate that does not verify.
        sqlx::Error::Io(error) => error.kind() == ErrorKind::InvalidData,
        // Classes of SQLSTATE: the login, the database's name, the schema's, rights and names, and our own `RAISE`.
        error => (error.as_database_error().and_then(|error| error.code()))
            .is_some_and(|code| ["28", "3D", "3F", "42", "P0"].iter().any(|class| code.starts_with(class))),
    }
}

pub(super) async fn version(connection: &mut AnyConnection) -> Result<i64, Error> {
    // The catalog is read as a table, since a lookup by name may be answered from before a wait for a lock.
    let tables = "SELECT count(*) FROM pg_class
        WHERE relname = 'ferrodex_format' AND relnamespace = to_regnamespace(quote_ident(current_schema()))";
    if sqlx::query_scalar::<_, i64>(tables).fetch_one(&mut *connection).await? == 0 {
        return Ok(0);
    }
    Ok(sqlx::query_scalar("SELECT max(version) FROM ferrodex_format").fetch_one(connection).await?)
}

/// Runs `migrations`, and leaves the database at `version`.
pub(super) fn script(migrations: &str, version: usize) -> String {
    let migrations = DIALECT.iter().fold(migrations.to_owned(), |sql, (theirs, ours)| sql.replace(theirs, ours));
    format!("{PRELUDE}{migrations} INSERT INTO ferrodex_format VALUES ({version}) ON CONFLICT DO NOTHING")
}

pub(super) fn begin(lock: Lock) -> String {
    format!("BEGIN; SELECT pg_advisory_xact_lock({LOCK_CLASS}, {})", lock as u32)
}
