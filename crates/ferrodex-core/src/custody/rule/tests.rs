//! Tests of the custody rule, for each kind of destination.

use jiff::SignedDuration;

use super::Disposition::{OpenEnvelope, Send, SendAsText, Withhold};
use super::Trust::{OnTrial, OtherAccount, Proven, Unchecked};
use super::*;
use crate::custody::ledger::Mark;
use crate::custody::token::tests::token;

const ENDPOINT: &str = "https://here.example";

fn destination_issuer() -> Issuer {
    Issuer::new(ENDPOINT, "a")
}

/// Returns the dispositions for the ChatGPT backend, OpenAI's API, another Responses server and a Chat server.
fn dispositions(slot: Slot, value: &str, facts: &[Fact]) -> [Disposition; 4] {
    let destinations = [
        (UpstreamProtocol::Responses, Dialect::ChatGpt),
        (UpstreamProtocol::Responses, Dialect::OpenAi),
        (UpstreamProtocol::Responses, Dialect::Portable),
        (UpstreamProtocol::Chat, Dialect::Portable),
    ];
    destinations.map(|(protocol, dialect)| {
        let profile = &Profile { dialect, ..Profile::default() };
        let destination = Destination {
            withheld: &[],
            issuer: destination_issuer(),
            protocol,
            profile,
            is_spliced: dialect.is_openai(),
            thread: "t",
            now: Timestamp::UNIX_EPOCH,
        };
        decide(slot, &value.into(), facts, &destination)
    })
}

fn refused(issuer: Issuer, scope: MarkScope, expires_in_seconds: Option<i64>) -> Fact {
    let expires_at = expires_in_seconds.map(|seconds| Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds));
    Fact::Refused(Mark { issuer, scope, expires_at, renewals: 0 })
}

#[test]
fn ledger_facts_take_precedence_over_the_format_of_a_value() {
    let other_account = Issuer::new(ENDPOINT, "b");
    let other_endpoint = Issuer::new("https://here.example/other", "a");
    let issued = Fact::Issued(destination_issuer());
    let cases = [
        (vec![issued.clone(), refused(destination_issuer(), MarkScope::Everywhere, None)], Withhold),
        (vec![issued.clone(), refused(destination_issuer(), MarkScope::Thread("t".into()), Some(1))], Withhold),
        (vec![issued.clone(), refused(destination_issuer(), MarkScope::Everywhere, Some(0))], Send(Proven)),
        (vec![issued.clone(), refused(destination_issuer(), MarkScope::Thread("other".into()), None)], Send(Proven)),
        (vec![issued.clone(), refused(other_account, MarkScope::Everywhere, None)], Send(Proven)),
        (vec![issued, Fact::Written], Send(Proven)),
        (vec![Fact::Issued(other_endpoint), Fact::Accepted(destination_issuer())], Send(Proven)),
        (vec![Fact::Issued(other_account), Fact::Written], Send(OtherAccount)),
        (vec![Fact::Issued(other_endpoint), Fact::Written], Withhold),
        (vec![Fact::Written], SendAsText),
    ];
    for (facts, expected) in cases {
        for value in [&*token(&mut fastrand::Rng::with_seed(1)), "plain words"] {
            assert_eq!(dispositions(Slot::Part, value, &facts), [expected; 4], "{facts:?}");
        }
    }
}

#[test]
fn a_value_of_unknown_origin_is_tried_only_where_it_could_be_valid() {
    let token = token(&mut fastrand::Rng::with_seed(1));
    let on_trial = Send(OnTrial);
    let unchecked = Send(Unchecked);
    let cases = [
        (Slot::Part, &*token, [on_trial, on_trial, Withhold, Withhold]),
        (Slot::Part, &token[7..60], [SendAsText, SendAsText, Withhold, Withhold]),
        (Slot::Part, "plain words", [SendAsText; 4]),
        (Slot::Part, "fdx1:e30=", [SendAsText; 4]),
        (Slot::Argument, &token, [unchecked, unchecked, Withhold, Withhold]),
        (Slot::Argument, &token[..60], [unchecked; 4]),
        (Slot::Reasoning, &token, [on_trial, on_trial, Withhold, Withhold]),
        (Slot::Reasoning, "pv_blob", [Withhold, on_trial, Withhold, Withhold]),
        (Slot::Reasoning, "ocxr1:e30=", [OpenEnvelope; 4]),
        (Slot::Compaction, &token, [on_trial, on_trial, Withhold, Withhold]),
        (Slot::Compaction, "some blob", [on_trial, on_trial, on_trial, Withhold]),
        (Slot::Compaction, "fdx1:e30=", [OpenEnvelope; 4]),
        (Slot::Compaction, "ocx1:e30=", [OpenEnvelope; 4]),
    ];
    for (slot, value, expected) in cases {
        assert_eq!(dispositions(slot, value, &[]), expected, "{slot:?} {value}");
    }
}
