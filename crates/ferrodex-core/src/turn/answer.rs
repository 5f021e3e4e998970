//! Turns a routed model's events into the client's items, one open at a time, and keeps their seals for the store.

use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::id;
use ferrodex_wire::json::{Text, TextBuffer};
use ferrodex_wire::model::event::{Event, ModelCall, StopReason};
use ferrodex_wire::model::request::{Item, Request};
use ferrodex_wire::model::signature::ReasoningSignature;

use super::{Downstream, Peer, compaction};
use crate::custody::ledger::{ReasoningBlock, StoredReasoning};
use crate::custody::{fingerprint, observe};
use crate::log::record::Losses;
use crate::tools::ToolMap;

pub(super) struct Answer {
    toolbox: ToolMap,
    /// If the answer is a summary, the compaction items that its envelope must carry.
    carried: Option<Vec<Item>>,
    /// How many more bytes the answer may have. All of it is held, for the events that close its items.
    room: usize,
    /// The client sends a message back with its id. If not, the seals before a message wait for the next call.
    has_message_ids: bool,
    open: Option<Open>,
    /// The text of the open item.
    text: TextBuffer,
    /// White space that becomes a message only if words follow it.
    blank: TextBuffer,
    /// The fingerprint of reasoning that was shown and has no seal yet.
    unsealed: Option<i64>,
    /// For the next message or call to end.
    thoughts: Vec<ReasoningBlock>,
    signature: Option<ReasoningSignature>,
}

enum Open {
    Thought,
    Message(Text),
}

impl Answer {
    pub(super) fn new(
        toolbox: ToolMap,
        carried: Option<Vec<Item>>,
        room: usize,
        client: ferrodex_wire::ClientProtocol,
    ) -> Self {
        let has_message_ids = client == ferrodex_wire::ClientProtocol::Responses;
        let (text, blank) = Default::default();
        Self {
            toolbox,
            carried,
            room,
            has_message_ids,
            open: None,
            text,
            blank,
            unsealed: None,
            thoughts: Vec::new(),
            signature: None,
        }
    }

    /// `outline` has the same tools as the request had, so they get the same names.
    pub(super) fn take_tools_from(&mut self, outline: &Request) {
        self.toolbox = ToolMap::of(outline, &mut Losses::default());
    }

    pub(super) fn is_summary(&self) -> bool {
        self.carried.is_some()
    }

    pub(super) fn on_event(
        &mut self,
        event: &Event,
        request: &Request,
        to: &Peer,
        out: &mut Downstream,
    ) -> Result<(), Failure> {
        let size = match event {
            Event::Reasoning(text) | Event::Text(text) => text.escaped().len(),
            Event::Call(call) => call.arguments.escaped().len() + call.name.len(),
            Event::ReasoningEnd(seal) | Event::Signature(seal) => seal.value.as_ref().map_or(1, String::len),
            _ => 0,
        };
        let too_large =
            || Failure::new(FailureKind::Invalid, "the answer is larger than `maxEventBytes`; raise it in the config");
        self.room = self.room.checked_sub(size).ok_or_else(too_large)?;
        match event {
            _ if self.is_summary() => return self.summarise(event, request, out),
            Event::Reasoning(delta) => self.thought(delta, to, out),
            Event::ReasoningEnd(seal) => self.seal_thought(seal, to, out),
            Event::Text(delta) => self.text(delta, to, out),
            Event::Signature(seal) => {
                if self.signature.is_some() {
                    self.close(to, out);
                }
                self.signature = Some(seal.clone());
            }
            Event::Call(call) => self.call(call, request, to, out),
            Event::Finish(_) => self.close(to, out),
            _ => {}
        }
        Ok(())
    }

    fn thought(&mut self, delta: &Text, to: &Peer, out: &mut Downstream) {
        if !matches!(self.open, Some(Open::Thought)) {
            self.close(to, out);
            self.open = Some(Open::Thought);
        }
        self.text.push_text(delta);
        out.reply.thought(delta, &mut out.outbox);
    }

    /// A seal may come late, when the message after its reasoning is already open.
    fn seal_thought(&mut self, seal: &ReasoningSignature, to: &Peer, out: &mut Downstream) {
        if self.unsealed.is_none() || matches!(self.open, Some(Open::Thought)) {
            self.close(to, out);
        }
        self.thoughts.push(ReasoningBlock { signature: seal.clone(), text: self.unsealed.take() });
    }

    fn text(&mut self, delta: &Text, to: &Peer, out: &mut Downstream) {
        if let Some(Open::Message(id)) = &self.open {
            self.text.push_text(delta);
            return out.reply.text(id, delta, &mut out.outbox);
        }
        self.blank.push_text(delta);
        if !delta.is_blank() {
            self.close(to, out);
            self.open = Some(Open::Message(id::mint("msg_")));
            let start = self.blank.take();
            self.text(&start, to, out);
        }
    }

    fn call(&mut self, made: &ModelCall, request: &Request, to: &Peer, out: &mut Downstream) {
        self.close(to, out);
        self.blank.take();
        let mut call = self.toolbox.call(made, id::mint("call_"));
        call.marked_plain |= observe::written(&call, request, &mut out.entries);
        self.signature = made.signature.clone().or(self.signature.take());
        self.anchor(&call.call_id, to, out);
        out.reply.call(&call, &mut out.outbox);
    }

    fn close(&mut self, to: &Peer, out: &mut Downstream) {
        let Some(open) = self.open.take() else { return };
        let whole = self.text.take();
        match open {
            Open::Thought => self.unsealed = Some(fingerprint(&whole)),
            Open::Message(id) if self.has_message_ids => self.anchor(&id, to, out),
            Open::Message(_) => {}
        }
        out.reply.close(&whole, &mut out.outbox);
    }

    fn anchor(&mut self, id: &Text, to: &Peer, out: &mut Downstream) {
        let (thoughts, signature) = (std::mem::take(&mut self.thoughts), self.signature.take());
        let trail =
            StoredReasoning { issuer: to.issuer, model: to.target.profile.model.clone(), blocks: thoughts, signature };
        observe::reasoning(id, trail, &mut out.entries);
        self.unsealed = None;
    }

    /// A summary that is empty or cut off must not replace the history.
    fn summarise(&mut self, event: &Event, request: &Request, out: &mut Downstream) -> Result<(), Failure> {
        match event {
            Event::Text(delta) => self.text.push_text(delta),
            // Some servers ignore `tool_choice`. The shortened form of the request has no tools to call.
            Event::Call(_) => {
                return Err(Failure::new(FailureKind::Overflow, "the model called a tool in place of a summary"));
            }
            Event::Finish(stop) => {
                let summary = self.text.take();
                let fault = match stop {
                    StopReason::Done if summary.is_blank() => {
                        "the model wrote no summary, so the history is kept as it is"
                    }
                    StopReason::Done => {
                        let items = compaction::output(request, &summary, self.carried.as_deref().unwrap_or_default());
                        items.iter().for_each(|item| out.reply.compaction(item, &mut out.outbox));
                        return Ok(());
                    }
                    _ => "the model's summary was cut off, so the history is kept as it is",
                };
                return Err(Failure::new(FailureKind::Server, fault));
            }
            _ => {}
        }
        Ok(())
    }
}
