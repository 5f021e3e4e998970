//! A named ChatGPT login. It lives in a Codex home of its own, is read in place, and is renewed only by Codex.
//!
//! A refresh token works once, and a second use can revoke the whole login. So a file lock lets one process at a time
//! ask Codex, and that Codex is never killed halfway.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::task::spawn_blocking;

use super::command;
use super::token::{self, SourceError, Token};

/// Codex itself renews a token that has less than this left.
const RENEW_WITHIN: SignedDuration = SignedDuration::from_mins(5);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// The `CODEX_HOME` of one named login.
#[derive(Clone)]
pub struct LoginHome(PathBuf);

/// Whose login a home holds.
pub struct LoginOwner {
    pub account_id: String,
    pub email: Option<String>,
}

impl LoginHome {
    pub fn new(data_dir: &Path, name: &str) -> Self {
        Self(data_dir.join("logins").join(format!("login-{name}")))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns `None` if the home holds no ChatGPT login.
    pub fn owner(&self) -> Option<LoginOwner> {
        let tokens = self.tokens()?;
        let claims = tokens["id_token"].as_str().and_then(token::jwt_claims).unwrap_or_default();
        let email = claims["email"].as_str().map(str::to_owned);
        Some(LoginOwner { account_id: tokens["account_id"].as_str()?.to_owned(), email })
    }

    fn tokens(&self) -> Option<Value> {
        let mut file: Value = serde_json::from_slice(&std::fs::read(self.0.join("auth.json")).ok()?).ok()?;
        file.get_mut("tokens").map(Value::take)
    }

    /// `refused` is a token that the backend has refused.
    pub(super) async fn token(&self, account_id: &str, refused: Option<&Token>) -> Result<Token, SourceError> {
        let read = || {
            let tokens = self.tokens().filter(|tokens| tokens["account_id"] == account_id);
            let tokens = tokens.ok_or_else(|| SourceError::new("it is logged out"))?;
            let token = Token::key(tokens["access_token"].as_str().unwrap_or_default(), None)?;
            Ok(token.with_header("chatgpt-account-id", Some(account_id)))
        };
        let is_refused = |token: &Token| refused.is_some_and(|refused| refused.secrets() == token.secrets());
        let is_fresh = |token: &Token| !is_refused(token) && !token.expires_within(RENEW_WITHIN, Timestamp::now());
        let token = read()?;
        if is_fresh(&token) {
            return Ok(token);
        }
        let lock = self.lock().await?;
        // Another process may have renewed it meanwhile.
        if !is_fresh(&read()?) {
            tokio::spawn(self.clone().renew(lock)).await.map_err(SourceError::new)??;
        }
        let token = read()?;
        if is_refused(&token) || token.has_expired(Timestamp::now()) {
            return Err(SourceError::new("Codex could not renew it"));
        }
        Ok(token)
    }

    async fn lock(&self) -> Result<File, SourceError> {
        let file = File::create(self.0.join("ferrodex.lock")).map_err(SourceError::new)?;
        spawn_blocking(move || file.lock().map(|()| file)).await.map_err(SourceError::new)?.map_err(SourceError::new)
    }

    /// Has Codex renew the login and save it. `_lock` is held until Codex has ended.
    async fn renew(self, _lock: File) -> Result<(), SourceError> {
        let failed = |error| SourceError::new(format!("`codex app-server` failed: {error}"));
        let mut command = command::find("codex")?;
        command.arg("app-server").env("CODEX_HOME", &self.0).current_dir(&self.0).stdin(Stdio::piped());
        let mut codex = command.spawn().map_err(failed)?;
        let client = json!({"name": "ferrodex", "version": env!("CARGO_PKG_VERSION")});
        let start = json!({"id": 1, "method": "initialize", "params": {"clientInfo": client}});
        let renew =
            json!({"id": 2, "method": "getAuthStatus", "params": {"includeToken": false, "refreshToken": true}});
        let mut input = codex.stdin.take().expect("it is piped");
        input.write_all(format!("{start}\n{renew}\n").as_bytes()).await.map_err(failed)?;
        let mut lines = BufReader::new(codex.stdout.take().expect("it is piped").take(MAX_OUTPUT_BYTES)).lines();
        while let Some(line) = lines.next_line().await.map_err(failed)? {
            if serde_json::from_str::<Value>(&line).is_ok_and(|message| message["id"] == 2) {
                break;
            }
        }
        drop(input);
        codex.wait().await.map(drop).map_err(failed)
    }
}
