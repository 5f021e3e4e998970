//! What the ledger keeps of a thread's earlier routes, so that they hold after a restart and on every replica.

use serde::{Deserialize, Serialize};

use super::{Caller, Route};
use crate::config::ResolvedConfig;
use crate::config::file::RequestKind;
use crate::custody::ledger::{DocumentKind, LedgerEntry, LedgerQuery, LedgerView, LedgerWrite};
use crate::digest::Digest;
use crate::model_id::NATIVE;
use crate::project;
use crate::thread::ThreadId;

/// Beyond this many, a thread's oldest move is forgotten.
const MAX_MOVES: usize = 64;

/// This is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RoutingMemory {
    /// Every folder and Git remote that the thread has worked in.
    places: Vec<String>,
    /// The provider of the ChatGPT login that it is on.
    login: Option<String>,
    /// The user's last model id named that login.
    is_login_named: bool,
    /// Identifies each rule that has moved it because of its history, with the agent and the model that it moved.
    moves: Vec<i64>,
}

impl RoutingMemory {
    pub fn query<'a>(threads: impl IntoIterator<Item = &'a ThreadId>) -> LedgerQuery {
        LedgerQuery { marks: threads.into_iter().map(key).collect(), ..LedgerQuery::default() }
    }

    pub fn load(thread: &ThreadId, ledger: &LedgerView) -> Self {
        ledger.parsed_document(&key(thread), DocumentKind::Routing).unwrap_or_default()
    }

    pub fn to_write(&self, thread: &ThreadId) -> LedgerWrite {
        let facts = vec![LedgerEntry::serialised(key(thread), DocumentKind::Routing, self)];
        LedgerWrite { thread: thread.id().to_owned(), facts, ..LedgerWrite::default() }
    }

    pub fn places(&self) -> &[String] {
        &self.places
    }

    /// Returns whether the place is new.
    pub fn add_place(&mut self, place: &str) -> bool {
        let count = self.places.len();
        project::add_place(&mut self.places, place);
        self.places.len() > count
    }

    /// Takes on the project and the login of the thread that this one works for.
    pub fn inherit(&mut self, parent: &Self) {
        for place in &parent.places {
            self.add_place(place);
        }
        if self.login.is_none() {
            self.login.clone_from(&parent.login);
        }
    }

    /// Notes where `caller`'s request for `model` has been routed.
    pub fn record(&mut self, model: &str, caller: &Caller, route: &Route) {
        // A title has a thread of its own, and any other request must not change the thread's login.
        if let Some(on_plan) = route.targets.iter().find(|target| target.is_on_plan())
            && (caller.kind == RequestKind::Turn || self.login.is_none())
        {
            self.login = Some(on_plan.provider.clone());
            self.is_login_named = model.split_once('/').is_some_and(|(prefix, _)| prefix == on_plan.provider);
        }
        if let Some(rule) = &route.lasting_rule
            && !self.was_moved(rule, model, caller)
        {
            self.moves.push(move_id(rule, model, caller));
            self.moves.drain(..self.moves.len().saturating_sub(MAX_MOVES));
        }
    }

    pub(super) fn was_moved(&self, rule: &str, model: &str, caller: &Caller) -> bool {
        !self.moves.is_empty() && self.moves.contains(&move_id(rule, model, caller))
    }
}

impl Caller {
    /// The provider whose login serves a native model that the request names with no provider.
    pub(super) fn login<'a>(&'a self, config: &'a ResolvedConfig) -> &'a str {
        let RoutingMemory { login, is_login_named, .. } = &self.memory;
        let default_login = config.settings.chatgpt_login.as_deref().unwrap_or(NATIVE);
        match login {
            _ if self.has_named_key || self.client != Some(ferrodex_wire::ClientKind::Codex) => NATIVE,
            // The user has just picked a model that names no login.
            Some(_) if *is_login_named && self.kind == RequestKind::Turn => default_login,
            Some(login) => login,
            // The thread began before any login had a name.
            None if self.content.has_answer => NATIVE,
            None => default_login,
        }
    }
}

fn key(thread: &ThreadId) -> Digest {
    Digest::derive("routing", [thread.id().as_bytes()])
}

fn move_id(rule: &str, model: &str, caller: &Caller) -> i64 {
    Digest::derive("move", [rule, model, caller.agent.as_deref().unwrap_or_default()].map(str::as_bytes)).short()
}
