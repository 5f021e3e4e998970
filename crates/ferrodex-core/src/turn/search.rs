//! Runs the searches that a routed model asks for, and asks the model again within the same reply.
//!
//! One answer of the model with the searches that it ends in is a *round*. A round is appended to the history just as
//! the client will replay it, so the next send is built like any other, and has the prefix of the next turn.

use std::collections::VecDeque;

use ferrodex_wire::json::Text;
use ferrodex_wire::model::event::{StopReason, Usage};
use ferrodex_wire::model::request::{Call, Item, ItemKind, Part, Reasoning, Request, Role, ToolKind};
use ferrodex_wire::model::search::{SEARCH_TOOL, SearchError, SearchResult};
use ferrodex_wire::{ClientProtocol, id};
use jiff::Timestamp;

use super::answer::is_search;
use super::attempt::Attempt;
use super::downstream::WrittenItem;
use super::request::Purpose;
use super::retry::RetryState;
use super::selector::PeerId;
use super::send::DueSend;
use super::{Phase, SideTurn, Turn};
use crate::config::{ResolvedConfig, SearchSidecar, Sidecars};
use crate::log::record::{Outcome, SendReason};
use crate::sidecar::search::{self, SearchQuery};
use crate::sidecar::stored_search::StoredSearch;
use crate::tools::SearchOffer;

const NO_QUERY: &str = "The call had no `query`, so nothing was searched for.";
const LIMIT_REACHED: &str =
    "No search was made, because this answer has had as many as it may. Answer with what you have.";
const LAST_SEARCH: &str = "That was the last search for this answer.";

/// A round whose searches are running.
pub(super) struct Round {
    /// The calls that the client has not been given yet. The first is a search, and is shown as running.
    waiting: VecDeque<WaitingCall>,
    written: Vec<WrittenItem>,
    /// `None` if no model was asked, and the client gets the results as the answer.
    answer: Option<ModelAnswer>,
}

struct ModelAnswer {
    peer: PeerId,
    stop: StopReason,
    usage: Usage,
}

enum WaitingCall {
    Search(Box<Search>),
    ForClient(Call),
}

struct Search {
    /// Its number among the turn's searches.
    number: usize,
    id: Text,
    arguments: Text,
    query: SearchQuery,
    result: Option<SearchResult>,
}

impl Turn {
    /// A side call gets no sidecars, so none starts another.
    pub(super) fn sidecars(&self) -> Option<&Sidecars> {
        let config = &self.environment.config;
        let is_messages = self.request.parsed.protocol == ClientProtocol::Anthropic;
        let sidecars = if is_messages { &config.messages_sidecars } else { &config.sidecars };
        matches!(self.request.purpose, Purpose::Client).then_some(sidecars)
    }

    fn search_sidecar(&self) -> Option<&SearchSidecar> {
        self.sidecars()?
            .search
            .as_ref()
            .filter(|search| !search.needs_login() || self.request.client.has_chatgpt_login())
    }

    fn search_limit(&self) -> usize {
        let Some((sidecar, options)) = self.search_sidecar().zip(self.request.parsed.options.search.as_ref()) else {
            return 0;
        };
        sidecar.max_searches.min(options.max_uses.unwrap_or(usize::MAX))
    }

    /// Offers the search tool if the client has declared it, and has no function of the same name.
    pub(super) fn offer_search(&mut self) {
        let has_own_tool = || {
            let mut tools = self.request.parsed.callable_tools();
            tools.any(|tool| {
                tool.kind != ToolKind::Hosted && tool.name.namespace.is_none() && tool.name.name == SEARCH_TOOL
            })
        };
        if self.search_limit() > 0 && !has_own_tool() {
            self.request.search_offer = SearchOffer::Offered;
        }
    }

    /// If the request asks for nothing but one search, starts that in place of a send, and returns true.
    pub(super) fn start_search_with_no_model(&mut self, now: Timestamp) -> bool {
        let is_offered = self.request.search_offer == SearchOffer::Offered;
        let Some(query) =
            is_offered.then(|| SearchQuery::of_whole_request(&self.request.parsed, self.request.client.kind)).flatten()
        else {
            return false;
        };
        let search = self.start_search(self.request.parsed.protocol.mint_search_id(), Text::default(), query, now);
        self.begin_waiting(Round { waiting: [search].into(), written: Vec::new(), answer: None }, now);
        true
    }

    /// Starts all the searches of an answer at once.
    pub(super) fn on_search_calls(&mut self, mut attempt: Attempt, stop: StopReason, usage: Usage, now: Timestamp) {
        self.request.restore_history();
        self.on_accepted(&mut attempt, stop, now);
        let (written, calls) = attempt.take_round();
        let options = self.request.parsed.options.search.clone().unwrap_or_default();
        let mut waiting = VecDeque::new();
        for call in calls {
            waiting.push_back(if is_search(&call) {
                let query = SearchQuery::of_call(&call.input, options.clone());
                self.start_search(call.call_id, call.input, query, now)
            } else {
                WaitingCall::ForClient(call)
            });
        }
        let answer = Some(ModelAnswer { peer: attempt.sent.peer_id, stop, usage });
        self.begin_waiting(Round { waiting, written, answer }, now);
    }

    fn start_search(&mut self, id: Text, arguments: Text, query: SearchQuery, now: Timestamp) -> WaitingCall {
        self.search_count += 1;
        let number = self.search_count;
        let result = match self.search_sidecar().filter(|_| number <= self.search_limit()) {
            None => Some(search::failed(SearchError::LimitReached, LIMIT_REACHED)),
            Some(_) if query.text.is_empty() => Some(search::failed(SearchError::InvalidInput, NO_QUERY)),
            Some(sidecar) => {
                let turn = SideTurn::search(&query, sidecar, &self.environment.config, &self.request.client, now);
                self.ask(number, turn);
                None
            }
        };
        WaitingCall::Search(Box::new(Search { number, id, arguments, query, result }))
    }

    fn begin_waiting(&mut self, round: Round, now: Timestamp) {
        self.show_first_search(&round);
        self.write_finished_calls(round, now);
    }

    pub(super) fn on_search_answered(&mut self, mut round: Round, number: usize, reply: &[u8], now: Timestamp) {
        for call in &mut round.waiting {
            if let WaitingCall::Search(search) = call
                && search.number == number
            {
                search.result = Some(search.query.result(reply));
            }
        }
        self.write_finished_calls(round, now);
    }

    fn show_first_search(&mut self, round: &Round) {
        if let Some(WaitingCall::Search(search)) = round.waiting.front() {
            let query = search.query.text.as_str().into();
            self.downstream.writer.search_started(&search.id, &query, &mut self.downstream.outbox);
        }
    }

    /// Gives the client the waiting calls in order, as far as they are ready. After the last one, the round ends.
    fn write_finished_calls(&mut self, mut round: Round, now: Timestamp) {
        let is_ready = |call: &mut WaitingCall| !matches!(call, WaitingCall::Search(search) if search.result.is_none());
        while let Some(call) = round.waiting.pop_front_if(is_ready) {
            match call {
                WaitingCall::Search(search) => {
                    let item = self.write_search(*search, &round);
                    round.written.extend(item);
                }
                WaitingCall::ForClient(call) => {
                    self.downstream.writer.call(&call, &mut self.downstream.outbox);
                    round.written.push(WrittenItem::Call);
                }
            }
            self.show_first_search(&round);
        }
        if round.waiting.is_empty() {
            self.end_round(round, now);
        } else {
            self.phase = Phase::Searching(Box::new(round));
        }
    }

    fn write_search(&mut self, search: Search, round: &Round) -> Option<WrittenItem> {
        let Search { number, id, arguments, query, result } = search;
        let (query, result) = (Text::from(query.text), result?);
        self.downstream.writer.search_ended(&id, &query, &result, &mut self.downstream.outbox);
        if round.answer.is_some() {
            let is_last = number == self.search_limit();
            let stored = StoredSearch {
                arguments: arguments.to_string(),
                output: if is_last { format!("{}\n{LAST_SEARCH}", result.text) } else { result.text.clone() },
                is_error: result.error.is_some(),
                has_next_call: !round.waiting.is_empty(),
            };
            self.downstream.ledger_write.facts.extend(stored.to_entry(&id));
        }
        Some(WrittenItem::Search { id, query, result })
    }

    fn end_round(&mut self, round: Round, now: Timestamp) {
        let Round { written, answer, .. } = round;
        let Some(ModelAnswer { peer, stop, usage }) = answer else { return self.answer_with_results(&written, now) };
        if stop != StopReason::Done || written.iter().any(|item| matches!(item, WrittenItem::Call)) {
            self.downstream.finish(stop, Some(&usage));
            return self.end(Outcome::of(stop), None, now);
        }
        // The tool stays declared up to here, since withdrawing it changes the start of the prompt and loses its cache.
        if self.search_count > self.search_limit() {
            self.request.search_offer = SearchOffer::Withdrawn;
        }
        let protocol = self.request.parsed.protocol;
        self.request.append_response(written.iter().filter_map(|item| as_replayed(item, protocol)).collect());
        self.ledger.apply(&self.downstream.ledger_write);
        self.downstream.begin_round(written);
        self.selector.reset_rescues();
        self.retries = RetryState::for_new_round(self.record.send_count());
        self.record.begin_round();
        self.phase = Phase::Due(DueSend::to_peer(peer, SendReason::AfterSearch, now));
    }

    /// Clients pass on only titles and addresses from a search's own block, so the excerpts go as text.
    fn answer_with_results(&mut self, written: &[WrittenItem], now: Timestamp) {
        for item in written {
            if let WrittenItem::Search { result, .. } = item {
                let text = result.text.as_str().into();
                self.downstream.writer.text(&id::mint("msg_"), &text, &mut self.downstream.outbox);
                self.downstream.writer.close(&text, &mut self.downstream.outbox);
            }
        }
        self.downstream.finish(StopReason::Done, None);
        self.end(Outcome::Completed, None, now);
    }
}

/// Whether a Gemini client asks for search and no other tool, and has no sidecar. The model's own vendor then searches.
pub(super) fn is_left_to_vendor(request: &Request, config: &ResolvedConfig) -> bool {
    request.protocol == ClientProtocol::Gemini
        && request.callable_tools().all(|tool| tool.is_hosted_search())
        && config.sidecars.search.as_ref().is_none_or(SearchSidecar::needs_login)
}

/// The item as a client of `protocol` sends it back.
fn as_replayed(item: &WrittenItem, protocol: ClientProtocol) -> Option<Item> {
    Some(match item {
        WrittenItem::Reasoning(text) => {
            Item::made(ItemKind::Reasoning(Reasoning { summary: vec![text.clone()], ..Reasoning::default() }), 0)
        }
        WrittenItem::Message { id, text } => {
            let message = ItemKind::Message { role: Role::Assistant, parts: vec![Part::text(text.clone(), 0)] };
            Item { id: (protocol == ClientProtocol::Responses).then(|| id.clone()), ..Item::made(message, 0) }
        }
        WrittenItem::Search { id, query, .. } => Item::search(id.clone(), query.clone(), 0),
        WrittenItem::Call => return None,
    })
}
