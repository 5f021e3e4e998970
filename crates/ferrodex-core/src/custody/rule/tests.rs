use jiff::SignedDuration;

use super::Trust::{OnTrial, OtherAccount, Proven, Unchecked};
use super::Verdict::{AsText, Open, Send, Withhold};
use super::*;
use crate::custody::token::tests::token;

const HERE: &str = "https://here.example";

fn own() -> Issuer {
    Issuer::new(HERE, "a")
}

/// The verdicts for the ChatGPT backend, OpenAI's API, another Responses server and a Chat server.
fn verdicts(slot: Slot, value: &str, facts: &[Fact]) -> [Verdict; 4] {
    let destinations = [
        (UpstreamProtocol::Responses, Dialect::ChatGpt),
        (UpstreamProtocol::Responses, Dialect::OpenAi),
        (UpstreamProtocol::Responses, Dialect::Portable),
        (UpstreamProtocol::Chat, Dialect::Portable),
    ];
    destinations.map(|(protocol, dialect)| {
        let profile = &Profile { dialect, ..Profile::default() };
        let (is_spliced, now) = (dialect.is_openai(), Timestamp::UNIX_EPOCH);
        decide(
            slot,
            &value.into(),
            facts,
            &Destination { issuer: own(), protocol, profile, is_spliced, thread: "t", now },
        )
    })
}

fn refused(issuer: Issuer, scope: Scope, lapses_in: Option<i64>) -> Fact {
    let lapses = lapses_in.map(|seconds| Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds));
    Fact::Refused(Mark { issuer, scope, expires_at: lapses, renewals: 0 })
}

#[test]
fn what_the_ledger_knows_counts_before_any_shape() {
    let (sibling, stranger) = (Issuer::new(HERE, "b"), Issuer::new("https://here.example/other", "a"));
    let issued = Fact::Issued(own());
    let cases = [
        (vec![issued.clone(), refused(own(), Scope::Everywhere, None)], Withhold),
        (vec![issued.clone(), refused(own(), Scope::Thread("t".into()), Some(1))], Withhold),
        (vec![issued.clone(), refused(own(), Scope::Everywhere, Some(0))], Send(Proven)),
        (vec![issued.clone(), refused(own(), Scope::Thread("other".into()), None)], Send(Proven)),
        (vec![issued.clone(), refused(sibling, Scope::Everywhere, None)], Send(Proven)),
        (vec![issued, Fact::Written], Send(Proven)),
        (vec![Fact::Issued(stranger), Fact::Accepted(own())], Send(Proven)),
        (vec![Fact::Issued(sibling), Fact::Written], Send(OtherAccount)),
        (vec![Fact::Issued(stranger), Fact::Written], Withhold),
        (vec![Fact::Written], AsText),
    ];
    for (facts, expected) in cases {
        for value in [&*token(&mut fastrand::Rng::with_seed(1)), "plain words"] {
            assert_eq!(verdicts(Slot::Part, value, &facts), [expected; 4], "{facts:?}");
        }
    }
}

#[test]
fn a_value_of_unknown_origin_is_tried_only_where_it_could_be_valid() {
    let token = token(&mut fastrand::Rng::with_seed(1));
    let (trial, as_it_is) = (Send(OnTrial), Send(Unchecked));
    let cases = [
        (Slot::Part, &*token, [trial, trial, Withhold, Withhold]),
        (Slot::Part, &token[7..60], [AsText, AsText, Withhold, Withhold]),
        (Slot::Part, "plain words", [AsText; 4]),
        (Slot::Part, "fdx1:e30=", [AsText; 4]),
        (Slot::Argument, &token, [as_it_is, as_it_is, Withhold, Withhold]),
        (Slot::Argument, &token[..60], [as_it_is; 4]),
        (Slot::Reasoning, &token, [trial, trial, Withhold, Withhold]),
        (Slot::Reasoning, "pv_blob", [Withhold, trial, Withhold, Withhold]),
        (Slot::Reasoning, "ocxr1:e30=", [Open; 4]),
        (Slot::Compaction, &token, [trial, trial, Withhold, Withhold]),
        (Slot::Compaction, "some blob", [trial, trial, trial, Withhold]),
        (Slot::Compaction, "fdx1:e30=", [Open; 4]),
        (Slot::Compaction, "ocx1:e30=", [Open; 4]),
    ];
    for (slot, value, expected) in cases {
        assert_eq!(verdicts(slot, value, &[]), expected, "{slot:?} {value}");
    }
}
