//! From the client's request to one send: custody, then history, then the codec.

use std::sync::Arc;

use ferrodex_wire::EncodedRequest;
use ferrodex_wire::json::Rope;
use ferrodex_wire::model::conversation::Conversation;
use ferrodex_wire::model::event::{Decoder, StopReason};
use ferrodex_wire::model::request::{Item, ToolKind};
use ferrodex_wire::protocols::splice::{Splice, SpliceTransport, SplicedProtocol};
use ferrodex_wire::reply::ReplyFormat;
use jiff::Timestamp;

use super::answer::Answer;
use super::transcript::Chain;
use super::{Attempt, Peer, Phase, Sockets, Turn, compaction};
use crate::custody::ledger::Issuer;
use crate::custody::{Destination, FilteredHistory, filter_history, observe};
use crate::log::record::{Outcome, SendReason, Transport};
use crate::routing::target::{ApiKey, Target};
use crate::tools::ToolMap;
use crate::{history, notes};

/// The backend closes a socket that is sent 16 MiB. This is the most that was seen to pass.
const MAX_SOCKET_MESSAGE: usize = 16_777_000;

/// A send for the driver to make.
pub struct UpstreamRequest {
    pub target: Arc<Target>,
    pub key: Option<ApiKey>,
    /// An open socket to any other issuer is of no use to it.
    pub issuer: Issuer,
    pub transport: Transport,
    pub url: String,
    /// The protocol's own headers.
    pub headers: Vec<(&'static str, String)>,
    pub body: Rope,
}

/// A history made fit for one addressee.
pub(super) struct Fitted {
    pub(super) cleared: FilteredHistory,
    /// `None` if the client's items are spliced.
    pub(super) translation: Option<(Conversation, ToolMap)>,
}

impl Turn {
    /// `None` if no send is due, if a pause comes first, or if the turn ended without one.
    pub fn next_send(&mut self, sockets: Sockets, now: Timestamp) -> Option<UpstreamRequest> {
        let Phase::Due(reason) = self.phase else { return None };
        let (to, mut fitted, reason) = self.addressed(reason, now)?;

        let may_use_socket = self.out.outbox.format() == ReplyFormat::Socket
            && to.target.websockets
            && fitted.translation.is_none()
            && !self.resends.avoids_sockets
            && sockets.refused != Some(to.issuer);
        let on_socket = may_use_socket.then(|| self.socket_message(&fitted.cleared.items, &to, sockets));
        let (transport, encoded, skipped) = match on_socket.filter(|(it, _)| it.body.len() <= MAX_SOCKET_MESSAGE) {
            Some((encoded, skipped)) => (Transport::Websocket, encoded, skipped),
            // Only a socket has a cache to warm.
            None if self.request.warm_up => {
                self.chain = None;
                self.out.reply.finish(StopReason::Done, None, &mut self.out.outbox);
                self.end(Outcome::Completed, None, now);
                return None;
            }
            None => (Transport::Http, self.encode(&fitted, &to), None),
        };

        encoded.losses.iter().for_each(|loss| fitted.cleared.losses.add(loss));
        let FilteredHistory { items, sent_values: held, unread, losses, .. } = fitted.cleared;
        self.journal.sent(reason, &to, transport, losses, now);
        self.out.headers.clear();
        self.phase = Phase::Listening(Box::new(Attempt {
            chain: (transport == Transport::Websocket).then(|| Chain::of(&to, &items, self.request.items.len())),
            decoder: self.decoder(&to, fitted.translation.is_none()),
            answer: fitted.translation.map(|(_, toolbox)| {
                Answer::new(
                    toolbox,
                    self.request.asks_for_compaction().then_some(unread),
                    self.config.max_event_bytes,
                    self.request.protocol,
                )
            }),
            to: to.clone(),
            transport,
            prepared_at: now,
            skipped,
            if_accepted: observe::accepted(&held, to.issuer),
            preamble: Vec::new(),
            usage: None,
            events: Vec::new(),
        }));
        let url = url(&to.target, &encoded.path);
        let Peer { target, key, issuer, .. } = to;
        Some(UpstreamRequest { target, key, issuer, transport, url, headers: encoded.headers, body: encoded.body })
    }

    /// Why no answer of this addressee could be right.
    fn unservable(&self, fitted: &Fitted, to: &Peer) -> Option<&'static str> {
        // Claude Code searches the web by such a request, and would take whatever the model makes up for results.
        let is_search = self.request.protocol == ferrodex_wire::ClientProtocol::Anthropic
            && matches!(self.request.tools.as_deref(), Some([only]) if only.kind == ToolKind::Hosted);
        let refers = |key: &str| self.request.field(key).is_some_and(|value| value.as_bytes() != "null");
        match fitted.translation {
            _ if fitted.cleared.lacks_task && !to.is_own_login() => Some(notes::UNREADABLE_TASK),
            Some(_) if is_search => Some(notes::HOSTED_TOOL),
            Some(_) if refers("conversation") || refers("prompt") => Some(notes::STORED_AT_OPENAI),
            _ => None,
        }
    }

    /// `None` if the turn is to pause first, or has ended for want of anyone to send to.
    fn addressed(&mut self, mut reason: SendReason, now: Timestamp) -> Option<(Peer, Fitted, SendReason)> {
        let hold = loop {
            let to = match self.course.address(&mut reason, now) {
                Ok(to) => to,
                Err(hold) => break hold,
            };
            let fitted = self.fit(&to, now);
            if let Some(why) = self.unservable(&fitted, &to) {
                self.resends.passed_over = Some(why);
                self.course.rule_out();
                self.course.leave();
                continue;
            }
            match if self.request.warm_up { Ok(()) } else { self.course.pace(&to, now) } {
                Ok(()) => return Some((to, fitted, reason)),
                Err(hold) => break hold,
            }
        };
        self.phase = Phase::Due(reason);
        self.on_hold(hold, now);
        None
    }

    pub(super) fn destination<'a>(&'a self, to: &'a Peer, now: Timestamp) -> Destination<'a> {
        let Target { protocol, profile, .. } = &*to.target;
        let is_spliced = SplicedProtocol::between(self.request.protocol, *protocol, profile).is_some()
            && !self.course.route.wants_summary;
        Destination { issuer: to.issuer, protocol: *protocol, profile, is_spliced, thread: &self.client.thread, now }
    }

    /// Depends only on the request, the addressee, the ledger's answer and the time.
    pub(super) fn fit(&self, to: &Peer, now: Timestamp) -> Fitted {
        let (destination, profile) = (self.destination(to, now), &to.target.profile);
        let mut cleared = filter_history(&self.request, &self.survey, &self.knowledge, &destination);
        let items = std::mem::take(&mut cleared.items);
        if destination.is_spliced {
            cleared.items = history::repaired(items, profile, &mut cleared.losses);
            self.spliced_protocol(to).conform(&self.request, &mut cleared.items, profile);
            return Fitted { cleared, translation: None };
        }
        let toolbox = ToolMap::of(&self.request, &mut cleared.losses);
        let mut dialogue = if self.request.asks_for_compaction() {
            compaction::dialogue(&self.request, items, &toolbox, profile, self.resends.shrinks, &mut cleared.losses)
        } else {
            history::conversation(&self.request, &items, &toolbox, profile, &mut cleared.losses)
        };
        if self.resends.omits_effort {
            dialogue.options.effort = None;
            cleared.losses.add("reasoning effort left out");
        }
        Fitted { cleared, translation: Some((dialogue, toolbox)) }
    }

    /// The whole request, for HTTP.
    pub(super) fn encode(&self, fitted: &Fitted, to: &Peer) -> EncodedRequest {
        match &fitted.translation {
            Some((dialogue, _)) => to.target.protocol.encode(dialogue, &to.target.profile),
            None => self.splice(&fitted.cleared.items, to, &SpliceTransport::Http),
        }
    }

    /// Also returns how many items the message leaves out, if it continues the socket's last response.
    fn socket_message(&self, items: &[Item], to: &Peer, sockets: Sockets) -> (EncodedRequest, Option<usize>) {
        let covered = self.request.continued;
        let continues = sockets.open == Some(to.issuer) && self.chain == Some(Chain::of(to, items, covered));
        let skipped = continues.then(|| items.partition_point(|item| item.position < covered));
        let previous_response_id = self.request.previous_response_id.clone().filter(|_| continues);
        (self.splice(&items[skipped.unwrap_or(0)..], to, &SpliceTransport::Socket { previous_response_id }), skipped)
    }

    fn splice(&self, items: &[Item], to: &Peer, carrier: &SpliceTransport) -> EncodedRequest {
        let plaintext_messages = self.config.plaintext_agent_messages;
        let max_output_tokens = self.request.options.max_output_tokens;
        self.spliced_protocol(to).encode(&Splice {
            request: &self.request,
            items,
            profile: &to.target.profile,
            transport: carrier,
            max_output_tokens,
            plaintext_messages,
        })
    }

    fn spliced_protocol(&self, to: &Peer) -> SplicedProtocol {
        SplicedProtocol::between(self.request.protocol, to.target.protocol, &to.target.profile).expect("it is spliced")
    }

    fn decoder(&self, to: &Peer, is_spliced: bool) -> Box<dyn Decoder> {
        let Target { protocol, profile, .. } = &*to.target;
        let plaintext_messages = self.config.plaintext_agent_messages;
        if is_spliced {
            self.spliced_protocol(to).decoder(&self.request, profile, plaintext_messages)
        } else {
            protocol.decoder(profile)
        }
    }
}

/// A provider's own path takes the place of the protocol's. `/compact` follows either, before any query.
fn url(target: &Target, usual: &str) -> String {
    let Some(own) = &target.path else { return format!("{}{usual}", target.base_url) };
    let (path, query) = own.split_at(own.find('?').unwrap_or(own.len()));
    format!("{}{path}{}{query}", target.base_url, if usual.ends_with("/compact") { "/compact" } else { "" })
}
