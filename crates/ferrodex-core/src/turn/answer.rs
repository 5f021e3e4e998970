//! Turns the neutral events of a translated reply into items for the client, with one item open at a time.
//!
//! A model's reasoning signatures must come back to it on later turns, but must never be given to the client, which
//! would replay them to other providers. So they go to the ledger, under the id of the message or call that follows.

use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::json::{Text, TextBuffer};
use ferrodex_wire::model::event::{Event, ModelCall, StopReason};
use ferrodex_wire::model::request::{Call, Item, Request, ToolKind};
use ferrodex_wire::model::signature::ReasoningSignature;
use ferrodex_wire::{ClientProtocol, id};

use super::attempt::{AttemptEnd, UnusableReply};
use super::compaction;
use super::downstream::{Downstream, WrittenItem};
use super::peer::Peer;
use super::summary_pieces::Piece;
use crate::custody::ledger::StoredReasoning;
use crate::custody::{WrittenReasoning, observe};
use crate::log::record::Losses;
use crate::reply_fix::{self, ReplyFixer};
use crate::tools::{SearchOffer, ToolMap};

pub(super) struct TranslatedAnswer {
    tools: ToolMap,
    pub(super) fixer: ReplyFixer,
    /// Reused for each payload, to save an allocation.
    unfixed: Vec<Event>,
    /// Set if the answer is a compaction's summary.
    summary: Option<SummaryJob>,
    /// The calls so far, if they have to be checked before the reply ends.
    pub(super) calls_to_check: Option<Vec<Call>>,
    /// The client replays a message with its id. If it does not, signatures wait for the next call, which has one.
    replays_message_ids: bool,
    /// The bytes of the answer so far.
    size: usize,
    open_item: Option<OpenItem>,
    /// The text of the open item.
    text: TextBuffer,
    /// White space that becomes the start of a message only if words follow it.
    leading_space: TextBuffer,
    /// Reasoning that has been closed, and whose signature has not come yet.
    unsigned_reasoning: Option<Text>,
    /// What will be stored under the id of the next message or call to end.
    pending_blocks: Vec<WrittenReasoning>,
    pending_signature: Option<ReasoningSignature>,
    /// What has been stored under the ids of messages since the last call, if the client may drop those ids.
    message_blocks: Vec<WrittenReasoning>,
    search_offer: SearchOffer,
    /// The items that have been closed. They are kept only if a search may follow them.
    pub(super) closed_items: Vec<WrittenItem>,
    /// The first search and every call after it, which the client gets in this order as the searches end.
    pub(super) held_calls: Vec<Call>,
}

/// What is needed to turn a model's answer into a compaction.
pub(super) struct SummaryJob {
    /// The earlier compaction items that the model could not read, which the new one must carry along.
    pub(super) unread_compactions: Vec<Item>,
    /// Set if the model got the history as text, which may be only one piece of it.
    pub(super) piece: Option<Piece>,
}

enum OpenItem {
    Reasoning,
    Message { id: Text },
}

impl TranslatedAnswer {
    pub(super) fn new(
        tools: ToolMap,
        fixer: ReplyFixer,
        summary: Option<SummaryJob>,
        wants_safety_check: bool,
        client: ClientProtocol,
        search_offer: SearchOffer,
    ) -> Self {
        Self {
            search_offer,
            closed_items: Vec::new(),
            held_calls: Vec::new(),
            tools,
            fixer,
            unfixed: Vec::new(),
            summary,
            calls_to_check: wants_safety_check.then(Vec::new),
            replays_message_ids: client == ClientProtocol::Responses,
            size: 0,
            open_item: None,
            text: TextBuffer::default(),
            leading_space: TextBuffer::default(),
            unsigned_reasoning: None,
            pending_blocks: Vec::new(),
            pending_signature: None,
            message_blocks: Vec::new(),
        }
    }

    /// `outline` declares the same tools as the request did, so they get the same names.
    pub(super) fn rebuild_tool_map(&mut self, outline: &Request) {
        self.tools = ToolMap::of(outline, self.search_offer, &mut Losses::default());
    }

    pub(super) fn is_summary(&self) -> bool {
        self.summary.is_some()
    }

    pub(super) fn size(&self) -> usize {
        self.size + self.fixer.held_bytes()
    }

    /// Fixes the model's slips in `events`. A summary is kept as the model wrote it.
    pub(super) fn fix(&mut self, events: &mut Vec<Event>) {
        if !self.is_summary() {
            std::mem::swap(events, &mut self.unfixed);
            for event in self.unfixed.drain(..) {
                self.fixer.fix(event, &self.tools, events);
            }
        }
        if self.search_offer == SearchOffer::Withdrawn {
            events.retain(|event| !matches!(event, Event::Call(call) if self.tools.is_withdrawn_search(call)));
        }
    }

    /// Returns how the attempt ends, if this event ends it without a terminal event for the client.
    pub(super) fn on_event(
        &mut self,
        event: &Event,
        request: &Request,
        peer: &Peer,
        downstream: &mut Downstream,
    ) -> Option<AttemptEnd> {
        self.size += match event {
            // One with no value still takes some memory.
            Event::ReasoningEnd(signature) | Event::Signature(signature) => {
                signature.value.as_ref().map_or(1, String::len)
            }
            _ => text_bytes(event),
        };
        if self.is_summary() {
            return self.on_summary_event(event, request, downstream);
        }
        if text_bytes(event) > 0 {
            downstream.write_notice();
        }
        match event {
            Event::Reasoning(delta) => self.on_reasoning(delta, peer, downstream),
            Event::ReasoningEnd(signature) => self.on_reasoning_end(signature, peer, downstream),
            Event::Text(delta) => self.on_text(delta, peer, downstream),
            Event::Signature(signature) => {
                // An item has one signature, so a second one starts a new item.
                if self.pending_signature.is_some() {
                    self.close_item(peer, downstream);
                }
                self.pending_signature = Some(signature.clone());
            }
            Event::Call(call) => return self.on_call(call, request, peer, downstream).err().map(AttemptEnd::Failed),
            Event::Source(source) => downstream.writer.cite(source),
            Event::Finish(_) => self.close_item(peer, downstream),
            Event::Progress | Event::Usage(_) | Event::Failure(_) | Event::Relayed(_) => {}
        }
        None
    }

    fn on_reasoning(&mut self, delta: &Text, peer: &Peer, downstream: &mut Downstream) {
        if !matches!(self.open_item, Some(OpenItem::Reasoning)) {
            self.close_item(peer, downstream);
            self.open_item = Some(OpenItem::Reasoning);
        }
        self.text.push_text(delta);
        downstream.writer.reasoning(delta, &mut downstream.outbox);
    }

    fn on_reasoning_end(&mut self, signature: &ReasoningSignature, peer: &Peer, downstream: &mut Downstream) {
        // A signature may come late, when the message after its reasoning is already open. That message stays open.
        let is_late = self.unsigned_reasoning.is_some() && !matches!(self.open_item, Some(OpenItem::Reasoning));
        if !is_late {
            self.close_item(peer, downstream);
        }
        self.pending_blocks
            .push(WrittenReasoning { signature: signature.clone(), text: self.unsigned_reasoning.take() });
    }

    fn on_text(&mut self, delta: &Text, peer: &Peer, downstream: &mut Downstream) {
        if let Some(OpenItem::Message { id }) = &self.open_item {
            self.text.push_text(delta);
            downstream.writer.text(id, delta, &mut downstream.outbox);
            return;
        }
        self.leading_space.push_text(delta);
        if !delta.is_blank() {
            self.close_item(peer, downstream);
            self.open_item = Some(OpenItem::Message { id: id::mint("msg_") });
            let start = self.leading_space.take();
            self.on_text(&start, peer, downstream);
        }
    }

    fn on_call(
        &mut self,
        model_call: &ModelCall,
        request: &Request,
        peer: &Peer,
        downstream: &mut Downstream,
    ) -> Result<(), Failure> {
        let mut call = self.tools.call(model_call, id::mint("call_"));
        if self.tools.rules_out(&call.tool) {
            let message = "the model called a tool that the request's `allowed_tools` rules out; ask again";
            return Err(Failure::new(FailureKind::Invalid, message));
        }
        if is_search(&call) {
            call.call_id = request.protocol.mint_search_id();
        }
        self.close_item(peer, downstream);
        self.leading_space = TextBuffer::default();
        // Codex takes some arguments for ciphertext unless the call is marked as plain text.
        let has_encrypted_parameter = observe::record_written(&call, request, &mut downstream.ledger_write);
        call.marked_plain |= has_encrypted_parameter;
        if model_call.signature.is_some() {
            self.pending_signature.clone_from(&model_call.signature);
        }
        let message_blocks = std::mem::take(&mut self.message_blocks);
        self.store_pending_under(&call.call_id, &message_blocks, peer, downstream);
        if let Some(calls) = &mut self.calls_to_check {
            calls.push(call.clone());
        }
        if is_search(&call) || !self.held_calls.is_empty() {
            self.held_calls.push(call);
        } else {
            downstream.writer.call(&call, &mut downstream.outbox);
            self.keep(WrittenItem::Call);
        }
        Ok(())
    }

    fn close_item(&mut self, peer: &Peer, downstream: &mut Downstream) {
        let Some(item) = self.open_item.take() else { return };
        let text = self.text.take();
        downstream.writer.close(&text, &mut downstream.outbox);
        match item {
            OpenItem::Reasoning => {
                self.unsigned_reasoning = Some(text.clone());
                self.keep(WrittenItem::Reasoning(text));
            }
            OpenItem::Message { id } => {
                if self.replays_message_ids {
                    if !downstream.client.replays_reasoning() {
                        self.message_blocks.extend_from_slice(&self.pending_blocks);
                    }
                    self.store_pending_under(&id, &[], peer, downstream);
                }
                self.keep(WrittenItem::Message { id, text });
            }
        }
    }

    fn keep(&mut self, item: WrittenItem) {
        if self.search_offer == SearchOffer::Offered {
            self.closed_items.push(item);
        }
    }

    /// Gives the ledger the signatures that belong with the message or call that has this `id`.
    fn store_pending_under(
        &mut self,
        id: &Text,
        message_blocks: &[WrittenReasoning],
        peer: &Peer,
        downstream: &mut Downstream,
    ) {
        let seal_under = (!downstream.client.replays_reasoning()).then_some(id);
        let to_blocks = |written: &[WrittenReasoning]| written.iter().map(|block| block.to_block(seal_under)).collect();
        let reasoning = StoredReasoning {
            issuer: peer.issuer,
            model: peer.model().to_owned(),
            blocks: to_blocks(&std::mem::take(&mut self.pending_blocks)),
            message_blocks: to_blocks(message_blocks),
            signature: self.pending_signature.take(),
        };
        observe::record_reasoning(id, reasoning, &mut downstream.ledger_write);
        self.unsigned_reasoning = None;
    }

    /// A summary reaches the client only when it is complete. One that is empty or cut off is a failure, because the
    /// client would replace its history with it.
    fn on_summary_event(
        &mut self,
        event: &Event,
        request: &Request,
        downstream: &mut Downstream,
    ) -> Option<AttemptEnd> {
        let failed = |message| Some(AttemptEnd::Failed(Failure::new(FailureKind::Server, message)));
        match event {
            Event::Text(delta) => self.text.push_text(delta),
            // Some servers ignore `tool_choice`.
            Event::Call(_) => return Some(AttemptEnd::Unusable(UnusableReply::CallInPlaceOfSummary)),
            Event::Finish(StopReason::Done) => {
                let mut summary = self.text.take();
                if summary.is_blank() {
                    return failed("the model wrote no summary, so the history is kept as it is");
                }
                if reply_fix::is_only_a_call(&summary.decode()) {
                    return Some(AttemptEnd::Unusable(UnusableReply::CallInPlaceOfSummary));
                }
                let SummaryJob { unread_compactions, piece } = self.summary.as_ref()?;
                if let Some(piece) = piece.filter(|piece| !piece.is_last()) {
                    return Some(AttemptEnd::PieceSummarised(piece, summary));
                }
                if let Some(note) = piece.and_then(|piece| piece.omission_note()) {
                    summary = Text::join([&note.into(), &summary], "\n\n");
                }
                for item in compaction::replacement_history(request, &summary, unread_compactions) {
                    downstream.writer.compaction(&item, &mut downstream.outbox);
                }
            }
            Event::Finish(_) => return failed("the model's summary was cut off, so the history is kept as it is"),
            _ => {}
        }
        None
    }
}

/// Whether this is a call of the search tool that ferrodex runs, which is the only hosted tool that a model is given.
pub(super) fn is_search(call: &Call) -> bool {
    call.kind == ToolKind::Hosted
}

/// The bytes of text that the model wrote in this event.
pub(super) fn text_bytes(event: &Event) -> usize {
    match event {
        Event::Reasoning(text) | Event::Text(text) => text.escaped().len(),
        Event::Call(call) => call.arguments.escaped().len() + call.name.len(),
        _ => 0,
    }
}
