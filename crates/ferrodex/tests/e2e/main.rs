//! The real binary, tested from outside, against the strict stand-ins of `ferrodex-testkit`.
//!
//! This is the only end-to-end test binary, so that the suite links once. Each module is one topic.
#![cfg(test)]

#[cfg(unix)]
mod accounts;
mod agents;
mod capture;
mod catalog;
mod chat_clients;
mod claude_code;
#[cfg(unix)]
mod clouds;
mod compaction;
#[cfg(unix)]
mod compatibility;
mod connect;
mod connections;
mod custody;
#[cfg(unix)]
mod daily;
mod dashboard;
mod defaults;
mod errors;
mod failover;
mod faults;
mod guards;
mod histories;
mod images;
mod isolation;
mod keys;
mod lifecycle;
mod manage;
mod messages;
mod model_habits;
#[cfg(target_os = "linux")]
mod packages;
#[cfg(target_os = "linux")]
mod platforms;
mod provider_test;
mod providers;
mod real_codex;
mod records;
mod recovery;
mod relay;
mod reload;
mod repair;
mod rescue;
mod routing;
mod sdks;
mod search;
mod sockets;
mod spend;
mod stand_ins;
mod strain;
#[cfg(unix)]
mod team;
mod traces;
mod turns;
mod vendors;
mod vision;
mod why;

use ferrodex_testkit::Rig;

/// The stand-ins and a scratch home, with the proxy not yet started.
pub async fn idle_rig() -> Rig {
    Rig::new(env!("CARGO_BIN_EXE_ferrodex")).await
}

/// A running proxy, after `change` has edited its config.
pub async fn rig_with(change: impl FnOnce(&mut serde_json::Value)) -> Rig {
    started_with(idle_rig().await, change).await
}

async fn started_with(mut rig: Rig, change: impl FnOnce(&mut serde_json::Value)) -> Rig {
    change(&mut rig.config);
    rig.start().await;
    rig
}

/// Sets a time zone in which it is about noon, so that no cap for the day starts anew during the test.
pub fn keep_away_from_midnight(rig: &mut Rig) {
    let hours_past_noon = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).hour() - 12;
    rig.env.push(("TZ".into(), format!("NOON{hours_past_noon:+}")));
}

/// Like [`rig_with`], for a test of the caps for the day.
pub async fn rig_at_noon_with(change: impl FnOnce(&mut serde_json::Value)) -> Rig {
    let mut rig = idle_rig().await;
    keep_away_from_midnight(&mut rig);
    started_with(rig, change).await
}

/// A running proxy with one provider for each route.
pub async fn rig() -> Rig {
    rig_with(|_| {}).await
}
