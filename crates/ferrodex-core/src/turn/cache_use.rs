//! Finds out whether a reply missed the provider's prompt cache, and why.
//!
//! The ledger keeps the fingerprints of each agent's last prompt. Before a send they are compared with the new prompt,
//! which gives the cause that a miss would have. The reply's usage then says whether there was one.

use ferrodex_wire::ClientKind;
use ferrodex_wire::json::Text;
use ferrodex_wire::model::event::Usage;
use ferrodex_wire::model::request::{Content, Item, ItemKind, Request, Role, Tool};
use ferrodex_wire::profile::CacheRetention;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::attempt::Attempt;
use super::peer::Peer;
use super::record_builder::logged_name;
use super::request::Purpose;
use super::selector::PeerId;
use super::{Action, Client, Turn};
use crate::custody::ledger::{DocumentKind, LedgerEntry, LedgerWrite};
use crate::digest::Digest;
use crate::issuer::Issuer;
use crate::log::cache_miss::{CacheMiss, CacheMissCause};
use crate::rescue::{is_instruction, mix};

/// Providers cache no shorter prompt, and cache a longer one only in blocks.
const MIN_MISSED_TOKENS: u64 = 1024;
/// Fewer than one in this many of the known tokens may be missed, and it still counts as a hit.
const TOLERATED_FRACTION: u64 = 10;
/// Only this many tools are compared.
const MAX_TOOLS: usize = 1024;

/// This is a stored format. Its `u32`s are hashes.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Prompt {
    /// As `provider/model`.
    target: String,
    issuer: Issuer,
    instructions: u32,
    effort: u32,
    /// The name and the definition of each tool.
    tools: Vec<(u32, u32)>,
    item_count: usize,
    items: u32,
    /// What a rescue changed.
    changes: u32,
    /// These two are set once it has been answered.
    tokens: u64,
    answered_at: Timestamp,
}

/// What is known before a send.
pub(super) struct CacheExpectation {
    prompt: Prompt,
    /// `None` for the first prompt of an agent.
    possible_miss: Option<CacheMiss>,
}

/// Claude Code's sub-agents have the thread id of their session.
pub(super) fn last_prompt_key(client: &Client) -> Option<Digest> {
    let agent = client.agent.as_deref().unwrap_or_default();
    Some(Digest::derive("prompt", [client.thread.as_ref()?.id(), agent].map(str::as_bytes)))
}

impl Turn {
    /// Returns `None` for a request that is no step of a conversation.
    pub(super) fn expect_cache_use(&self, id: PeerId, now: Timestamp) -> Option<Box<CacheExpectation>> {
        let (request, client) = (&self.request.parsed, &self.request.client);
        let is_side_request = client.kind == ClientKind::ClaudeCode && request.callable_tools().next().is_none();
        if request.warm_up || is_side_request || !matches!(self.request.purpose, Purpose::Client) {
            return None;
        }
        let preparer = self.preparer(id, now);
        let changes = preparer.changes.iter().fold(0, |hash, change| mix(hash, format!("{change:?}").as_bytes()));
        let prompt = Prompt {
            target: logged_name(&preparer.peer.target.label()),
            issuer: preparer.peer.issuer,
            instructions: hash_of_instructions(request),
            effort: mix(0, request.options.effort.as_deref().unwrap_or_default().as_bytes()) as u32,
            tools: request.callable_tools().take(MAX_TOOLS).map(hashes_of_tool).collect(),
            item_count: request.items.len(),
            items: self.request.checkpoint.as_ref()?.id_of_first(request.items.len())?,
            changes: changes as u32,
            tokens: 0,
            answered_at: now,
        };
        let last: Option<Prompt> = self.ledger.parsed_document(&last_prompt_key(client)?, DocumentKind::Prompt);
        let possible_miss = last.map(|last| {
            let (cause, detail) = self.cause_of_miss(id, &prompt, &last, now);
            CacheMiss { cause, detail, tokens: last.tokens, cost: None }
        });
        Some(Box::new(CacheExpectation { prompt, possible_miss }))
    }

    /// The causes are in the order in which they come in a prompt, since a cache holds only a prompt's start.
    fn cause_of_miss(&self, id: PeerId, prompt: &Prompt, last: &Prompt, now: Timestamp) -> (CacheMissCause, String) {
        let idle_time = now.duration_since(last.answered_at);
        if prompt.target != last.target || prompt.issuer.endpoint != last.issuer.endpoint {
            (CacheMissCause::Model, format!("the last turn went to `{}`", last.target))
        } else if prompt.issuer != last.issuer {
            (CacheMissCause::Account, "the last turn used another key or login".to_owned())
        } else if prompt.tools != last.tools {
            (CacheMissCause::Tools, describe_tool_change(&self.request.parsed, &prompt.tools, &last.tools))
        } else if prompt.instructions != last.instructions {
            (CacheMissCause::Instructions, "the client changed its instructions".to_owned())
        } else if let Some(detail) = self.describe_history_change(id, last) {
            (CacheMissCause::History, detail)
        } else if prompt.changes != last.changes {
            (CacheMissCause::History, "a rescue changed what is left out of the request".to_owned())
        } else if prompt.effort != last.effort {
            (CacheMissCause::Instructions, "the reasoning effort changed".to_owned())
        } else if idle_time > cache_lifetime(self.selector.peer(id)) {
            (CacheMissCause::Idle, format!("the thread had been idle for {} minutes", idle_time.as_mins()))
        } else {
            (
                CacheMissCause::Provider,
                "nothing had changed, so the provider lost the prompt or has no cache".to_owned(),
            )
        }
    }

    fn describe_history_change(&self, id: PeerId, last: &Prompt) -> Option<String> {
        let checkpoint = self.request.checkpoint.as_ref()?;
        let Some(start) = checkpoint.id_of_first(last.item_count) else {
            return Some("the history became shorter, as it does in a compaction".to_owned());
        };
        if start == last.items {
            return None;
        }
        // Another agent of the thread may have replaced the checkpoint since.
        let accepted = self.accepted_checkpoint(id).filter(|it| it.id_of_first(last.item_count) == Some(last.items));
        let items = &self.request.parsed.items;
        Some(match accepted.and_then(|accepted| checkpoint.first_changed_item(&accepted)) {
            Some(index) => format!("item {} of {}, {}, changed", index + 1, items.len(), kind_of(&items[index])),
            None => "an earlier item of the history changed".to_owned(),
        })
    }

    /// Logs a miss of the accepted `attempt`, and remembers its prompt.
    pub(super) fn check_cache_use(&mut self, attempt: &mut Attempt, now: Timestamp) {
        let usage = attempt.reply.usage.filter(|usage| usage.input > 0);
        let key = last_prompt_key(&self.request.client);
        let (Some(expectation), Some(usage), Some(key)) = (attempt.sent.cache.take(), usage, key) else { return };
        let CacheExpectation { prompt, possible_miss } = *expectation;
        if let Some(miss) = possible_miss.and_then(|miss| measure(miss, usage, &attempt.sent.peer)) {
            self.record.add_cache_miss(miss);
        }
        let prompt = Prompt { tokens: usage.input, answered_at: now, ..prompt };
        let write = LedgerWrite {
            thread: self.request.custody_thread.id().to_owned(),
            facts: vec![LedgerEntry::serialised(key, DocumentKind::Prompt, &prompt)],
            ..LedgerWrite::default()
        };
        self.ledger.apply(&write);
        self.queued.push_back(Action::StoreWithLog(write));
    }
}

/// `possible` has the size of the last prompt. Returns `None` for a hit.
fn measure(possible: CacheMiss, usage: Usage, peer: &Peer) -> Option<CacheMiss> {
    let known = possible.tokens.min(usage.input);
    let tokens = known.saturating_sub(usage.cached).min(u32::MAX.into());
    if tokens < MIN_MISSED_TOKENS.max(known / TOLERATED_FRACTION) {
        return None;
    }
    let hit = Usage {
        cached: known,
        cache_write: usage.cache_write.saturating_sub(tokens),
        cache_write_1h: usage.cache_write_1h.saturating_sub(tokens),
        ..usage
    };
    let cost = peer.price_of(&usage).map(|price| (price.of(&usage) - price.of(&hit)).max(0.0));
    Some(CacheMiss { tokens, cost, ..possible })
}

/// How long a provider surely keeps a prompt that is not used.
fn cache_lifetime(peer: &Peer) -> SignedDuration {
    SignedDuration::from_mins(if peer.target.profile.cache_retention == CacheRetention::Long { 60 } else { 5 })
}

fn mix_text(hash: u64, text: &Text) -> u64 {
    mix(hash, text.escaped())
}

fn hash_of_instructions(request: &Request) -> u32 {
    let parts = request.items.iter().take_while(|item| is_instruction(item)).flat_map(|item| item.kind.parts());
    let texts = parts.filter_map(|part| if let Content::Text(text) = &part.content { Some(text) } else { None });
    request.instructions.iter().chain(texts).fold(0, mix_text) as u32
}

fn hashes_of_tool(tool: &Tool) -> (u32, u32) {
    let name = tool.name.namespace.iter().chain([&tool.name.name]).fold(0, mix_text);
    let texts = tool.description.iter().chain(&tool.grammar).fold(0, mix_text);
    (name as u32, tool.schema.iter().fold(texts, |hash, schema| mix(hash, schema.as_bytes())) as u32)
}

fn describe_tool_change(request: &Request, tools: &[(u32, u32)], last: &[(u32, u32)]) -> String {
    let Some((tool, (name, _))) = request.callable_tools().zip(tools).find(|(_, hashes)| !last.contains(hashes)) else {
        let change = if tools.len() < last.len() { "a tool was removed" } else { "the tools came in another order" };
        return change.to_owned();
    };
    let change = if last.iter().any(|(earlier, _)| earlier == name) { "changed" } else { "was added" };
    format!("the tool `{}` {change}", logged_name(&tool.name.name.decode()))
}

fn kind_of(item: &Item) -> &'static str {
    match item.kind {
        ItemKind::Message { role: Role::User, .. } => "a user message",
        ItemKind::Message { role: Role::Assistant, .. } => "an answer",
        ItemKind::Message { .. } => "an instruction",
        ItemKind::Reasoning(_) => "a block of reasoning",
        ItemKind::Call(_) => "a tool call",
        ItemKind::Output(_) => "a tool's output",
        ItemKind::Compaction(_) => "a compaction",
        _ => "which is no message",
    }
}
