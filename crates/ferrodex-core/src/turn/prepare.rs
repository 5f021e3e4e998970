//! Builds the request for one peer from the client's request.
//!
//! First custody filters the opaque values. Then the history is spliced if the peer speaks the client's protocol, or
//! translated if not, with the changes of any rescue and the target's adjustments. Nothing here changes any state, so the same body can be
//! built again after a rejection, to find out what the error points at.

use std::collections::BTreeSet;

use ferrodex_wire::failure::Rejection;
use ferrodex_wire::model::conversation::Conversation;
use ferrodex_wire::model::event::Decoder;
use ferrodex_wire::model::request::{Item, ItemPosition, ToolKind};
use ferrodex_wire::optional_fields::FieldRules;
use ferrodex_wire::profile::ImageLimits;
use ferrodex_wire::protocols::splice::{Splice, SpliceTransport, SplicedProtocol};
use ferrodex_wire::protocols::unread_fields;
use ferrodex_wire::{ClientProtocol, EncodedRequest};
use jiff::Timestamp;

use super::compaction;
use super::peer::Peer;
use super::request::{Purpose, TurnRequest};
use super::summary_pieces::{Piece, SummaryProgress};
use super::target_state::{Adjustment, Adjustments};
use super::transcript::UpstreamHistory;
use crate::config::ResolvedConfig;
use crate::custody::ledger::{LedgerEntry, LedgerView, LedgerWrite};
use crate::custody::recovery::RejectedSend;
use crate::custody::{Destination, FilteredHistory, filter_history};
use crate::history::images::is_image;
use crate::rescue::{self, Change, Changes, NamedItems};
use crate::sidecar::stored_search;
use crate::sidecar::vision::Descriptions;
use crate::tools::ToolMap;
use crate::{history, notes};

/// All that the body of a send depends on.
#[derive(Clone, Copy)]
pub(super) struct Preparer<'a> {
    pub(super) request: &'a TurnRequest,
    pub(super) ledger: &'a LedgerView,
    pub(super) peer: &'a Peer,
    pub(super) adjustments: &'a Adjustments,
    pub(super) changes: &'a Changes,
    /// How many times a history to summarise has been split.
    pub(super) shrink_count: usize,
    pub(super) summary_progress: &'a SummaryProgress,
    pub(super) config: &'a ResolvedConfig,
    /// Decides which custody marks have expired.
    pub(super) now: Timestamp,
}

/// A history that is valid for one peer.
pub(super) struct PreparedHistory {
    /// What custody decided. Its `items` are those to send if the request is spliced, and are empty otherwise.
    pub(super) filtered: FilteredHistory,
    pub(super) form: PreparedForm,
}

pub(super) enum PreparedForm {
    Spliced(SplicedProtocol),
    Translated {
        conversation: Box<Conversation>,
        tools: ToolMap,
        /// Set if this asks for the summary of a history that was turned into text.
        piece: Option<Piece>,
    },
}

/// A request as a message for an upstream's WebSocket.
pub(super) struct SocketMessage {
    pub(super) encoded: EncodedRequest,
    /// How many items it leaves out, if it continues the socket's last response.
    pub(super) omitted_items: Option<usize>,
}

impl Preparer<'_> {
    /// The history as this peer gets it, before it is put in the peer's protocol.
    pub(super) fn filter(&self) -> FilteredHistory {
        let withheld = self.changes.withheld_values();
        let destination = self.destination(&withheld);
        let mut filtered = filter_history(&self.request.parsed, &self.request.ledger_keys, self.ledger, &destination);
        stored_search::restore(self.ledger, &mut filtered);
        if self.takes_only_text() {
            match &self.request.descriptions {
                Some(descriptions) => descriptions.replace_images(&mut filtered),
                None if self.changes.contains(&Change::NoImages) => {
                    Descriptions::default().replace_images(&mut filtered)
                }
                None => {}
            }
        }
        rescue::apply_to_history(self.changes, &self.request.history(), &mut filtered);
        let profile = &self.peer.target.profile;
        if !profile.no_images {
            let max_count = [profile.image_limits.max_count, self.changes.max_images()].into_iter().flatten().min();
            let limits = ImageLimits { max_count, ..profile.image_limits };
            history::images::fit_images(&mut filtered.items, limits, &mut filtered.losses);
        }
        filtered
    }

    pub(super) fn takes_only_text(&self) -> bool {
        self.peer.target.profile.no_images || self.changes.contains(&Change::NoImages)
    }

    pub(super) fn prepare(&self) -> PreparedHistory {
        let request = &self.request.parsed;
        let profile = &self.peer.target.profile;
        let mut filtered = self.filter();
        let items = std::mem::take(&mut filtered.items);
        let losses = &mut filtered.losses;

        if let Some(protocol) = self.spliced_protocol() {
            filtered.items = history::repaired(items, profile, losses);
            protocol.conform(request, &mut filtered.items, profile);
            return PreparedHistory { filtered, form: PreparedForm::Spliced(protocol) };
        }

        let tools = ToolMap::of(request, self.request.search_offer, losses);
        for field in unread_fields(request, self.peer.target.protocol) {
            losses.add(&format!("`{field}` left out"));
        }
        let mut conversation;
        let mut piece = None;
        if request.asks_for_compaction() {
            conversation = compaction::summary_request(request, items, &tools, profile, losses);
            if self.shrink_count > 0 || self.adjustments.contains(Adjustment::OmitTools) {
                losses.add("history summarised as plain text");
                let (piece_request, next_piece) =
                    self.summary_progress.next_request(conversation, self.shrink_count, profile);
                conversation = piece_request;
                piece = Some(next_piece);
            }
            if piece.is_some() || self.changes != Changes::NONE {
                compaction::join_instruction(&mut conversation);
            }
        } else {
            conversation = history::conversation(request, &items, &tools, profile, losses);
        }
        conversation.options.max_output_tokens = self.output_limit();
        if self.changes.contains(&Change::SystemAsText) {
            rescue::system_as_text(&mut conversation);
            losses.add("system prompt sent as a user message");
        }
        if self.changes.contains(&Change::Effort) && conversation.options.effort.is_some() {
            conversation.options.effort = None;
            losses.add("reasoning effort left out");
        }
        PreparedHistory {
            filtered,
            form: PreparedForm::Translated { conversation: Box::new(conversation), tools, piece },
        }
    }

    /// Why no answer from this peer could be right, as a message for the user.
    pub(super) fn why_cannot_serve(&self, prepared: &PreparedHistory) -> Option<&'static str> {
        if prepared.filtered.lacks_task && !self.peer.is_callers_own() {
            return Some(notes::UNREADABLE_TASK);
        }
        if matches!(self.request.purpose, Purpose::Vision { .. }) && !self.sends_image() {
            return Some(notes::DESCRIBER_GETS_NO_IMAGE);
        }
        let PreparedForm::Translated { tools, .. } = &prepared.form else { return None };
        let request = &self.request.parsed;
        // Claude Code searches the web with such a request, and would take whatever the model makes up for results.
        let has_only_a_hosted_tool = matches!(request.tools.as_deref(), Some([only]) if only.kind == ToolKind::Hosted);
        if request.protocol == ClientProtocol::Anthropic && has_only_a_hosted_tool && tools.is_empty() {
            return Some(notes::HOSTED_TOOL);
        }
        // Gemini CLI fetches a page with such a request. After this error it fetches the page itself.
        if request.protocol == ClientProtocol::Gemini && request.callable_tools().next().is_some() && tools.is_empty() {
            return Some(notes::GOOGLES_TOOL);
        }
        if !request.asks_for_compaction() && tools.lacks_forced_tool(request) {
            return Some(notes::FORCED_TOOL_MISSING);
        }
        let is_set = |field: &str| request.field(field).is_some_and(|value| value.as_bytes() != "null");
        if is_set("conversation") || is_set("prompt") {
            return Some(notes::STORED_AT_OPENAI);
        }
        None
    }

    fn sends_image(&self) -> bool {
        !self.takes_only_text() && self.filter().items.iter().flat_map(|item| item.kind.parts()).any(is_image)
    }

    /// Encodes the request for HTTP, with all its fields.
    pub(super) fn encode(&self, prepared: &PreparedHistory) -> EncodedRequest {
        let target = &self.peer.target;
        match &prepared.form {
            PreparedForm::Spliced(protocol) => self.splice(*protocol, &prepared.filtered.items, &SpliceTransport::Http),
            PreparedForm::Translated { conversation, .. } => {
                target.protocol.encode(conversation, &self.changes.apply_to_profile(&target.profile))
            }
        }
    }

    /// Encodes the request for a WebSocket, which only a spliced request can use.
    ///
    /// `held_by_socket` is the history that an open socket to this peer holds. If that is what this request continues,
    /// the message has only the new items.
    pub(super) fn encode_for_socket(
        &self,
        prepared: &PreparedHistory,
        held_by_socket: Option<&UpstreamHistory>,
    ) -> Option<SocketMessage> {
        let PreparedForm::Spliced(protocol) = prepared.form else { return None };
        let request = &self.request.parsed;
        let items = &prepared.filtered.items;
        let continues =
            held_by_socket.is_some_and(|held| *held == UpstreamHistory::of(self.peer, items, request.continued));
        if !continues {
            let encoded = self.splice(protocol, items, &SpliceTransport::Socket { previous_response_id: None });
            return Some(SocketMessage { encoded, omitted_items: None });
        }
        let omitted = items.partition_point(|item| item.position < request.continued);
        let transport = SpliceTransport::Socket { previous_response_id: request.previous_response_id.clone() };
        Some(SocketMessage {
            encoded: self.splice(protocol, &items[omitted..], &transport),
            omitted_items: Some(omitted),
        })
    }

    /// Takes the fields and schema keywords that the peer refuses out of `encoded`, and returns their names.
    pub(super) fn leave_out_refused_fields(&self, encoded: &mut EncodedRequest) -> BTreeSet<String> {
        let Some(left_out) = self.changes.left_out() else { return BTreeSet::new() };
        let (body, names) = self.field_rules().without(std::mem::take(&mut encoded.body).into_bytes(), &left_out);
        encoded.body = body;
        names
    }

    /// The whole request as it goes over HTTP.
    pub(super) fn whole_request(&self, prepared: &PreparedHistory) -> EncodedRequest {
        let mut encoded = self.encode(prepared);
        self.leave_out_refused_fields(&mut encoded);
        encoded
    }

    pub(super) fn field_rules(&self) -> FieldRules<'_> {
        let target = &self.peer.target;
        FieldRules {
            protocol: target.protocol,
            profile: &target.profile,
            is_spliced: self.spliced_protocol().is_some(),
        }
    }

    /// The decoder for the reply to this request.
    pub(super) fn decoder(&self, prepared: &PreparedHistory) -> Box<dyn Decoder> {
        let target = &self.peer.target;
        match prepared.form {
            PreparedForm::Spliced(protocol) => {
                protocol.decoder(&self.request.parsed, &target.profile, self.config.plaintext_agent_messages)
            }
            PreparedForm::Translated { .. } => target.protocol.decoder(&target.profile),
        }
    }

    /// The marks on opaque values that keep `rejection` from happening again. There are none if marking would leave the body as it was.
    ///
    /// `self` must be as it was for the rejected send, which left out `omitted_items`. The marks are made at `now`.
    pub(super) fn marks_for(
        &self,
        rejection: &Rejection,
        omitted_items: Option<usize>,
        now: Timestamp,
    ) -> Vec<LedgerEntry> {
        let prepared = self.prepare();
        let encoded = self.encode(&prepared);
        let NamedItems { positions, names_part } = named_items(rejection, &prepared, &encoded, omitted_items);
        let rejected = RejectedSend {
            request: &self.request.parsed,
            sent_values: &prepared.filtered.sent_values,
            kind: rejection.kind,
            reference: &rejection.reference,
            names_part,
            positions: &positions,
            ledger: self.ledger,
            destination: &Destination { now, ..self.destination(&[]) },
        };
        let marks = LedgerWrite { facts: rejected.marks(), ..LedgerWrite::default() };

        let mut ledger_with_marks = self.ledger.clone();
        ledger_with_marks.apply(&marks);
        let with_marks = Preparer { ledger: &ledger_with_marks, ..*self };
        let repaired = with_marks.encode(&with_marks.prepare());
        if repaired.body.into_bytes() == encoded.body.into_bytes() { Vec::new() } else { marks.facts }
    }

    /// Returns `None` if the request has to be translated.
    pub(super) fn spliced_protocol(&self) -> Option<SplicedProtocol> {
        if self.request.wants_summary {
            return None;
        }
        SplicedProtocol::between(self.request.parsed.protocol, self.peer.target.protocol, &self.peer.target.profile)
    }

    fn destination<'s>(&'s self, withheld: &'s [i64]) -> Destination<'s> {
        Destination {
            issuer: self.peer.issuer,
            protocol: self.peer.target.protocol,
            profile: &self.peer.target.profile,
            is_spliced: self.spliced_protocol().is_some(),
            thread: self.request.custody_thread.id(),
            withheld,
            now: self.now,
        }
    }

    /// The output limit in the body, unless the encoder chooses one itself.
    pub(super) fn sent_output_limit(&self) -> Option<u64> {
        self.peer.target.profile.max_output(self.output_limit())
    }

    fn output_limit(&self) -> Option<u64> {
        let request = &self.request.parsed;
        let asked = request.options.max_output_tokens;
        let wanted = if request.asks_for_compaction() && self.spliced_protocol().is_none() {
            None
        } else if request.protocol == ClientProtocol::Anthropic {
            // Only a Messages client gets a learned limit, since it has to state one and guesses it.
            self.changes.output_limit(asked)
        } else {
            asked
        };
        wanted.into_iter().chain(self.adjustments.output_limits()).min()
    }

    fn splice(&self, protocol: SplicedProtocol, items: &[Item], transport: &SpliceTransport) -> EncodedRequest {
        protocol.encode(&Splice {
            request: &self.request.parsed,
            items,
            profile: &self.peer.target.profile,
            transport,
            max_output_tokens: self.output_limit(),
            plaintext_messages: self.config.plaintext_agent_messages,
        })
    }
}

/// Maps what a rejection names in the upstream's request, by position or by call id, back to the client's items.
pub(super) fn named_items(
    rejection: &Rejection,
    prepared: &PreparedHistory,
    encoded: &EncodedRequest,
    omitted_items: Option<usize>,
) -> NamedItems {
    let positions = named_positions(rejection, prepared, encoded, omitted_items);
    let names_a_part = rejection.reference.position.is_some_and(|(_, part)| part.is_some());
    NamedItems { names_part: names_a_part && positions.len() == 1, positions }
}

fn named_positions(
    rejection: &Rejection,
    prepared: &PreparedHistory,
    encoded: &EncodedRequest,
    omitted_items: Option<usize>,
) -> Vec<ItemPosition> {
    if let Some((index, part)) = rejection.reference.position {
        // If items were left out, the upstream may count from the start of the message or of the whole history. An
        // index that fits the message is taken to be counted from there.
        let offset = omitted_items.filter(|omitted| index < prepared.filtered.items.len() - omitted).unwrap_or(0);
        return encoded.positions.resolve(index + offset, part).to_vec();
    }
    match &prepared.form {
        // A spliced request keeps the client's ids, so custody can match those itself.
        PreparedForm::Spliced(_) => Vec::new(),
        PreparedForm::Translated { conversation, .. } => {
            let calls = conversation.calls();
            rejection.reference.ids.iter().filter_map(|id| calls.get(&id.as_str().into()).copied()).collect()
        }
    }
}
