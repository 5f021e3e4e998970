//! The databases and the thread file that the release wrote.

use std::fs;
use std::path::PathBuf;

use ferrodex_testkit::items::{NATIVE, agent_message, forged, user};
use ferrodex_testkit::{Answer, Rig, Sent, Transport, UNDECRYPTABLE, Upstream, case};
use serde::Deserialize;
use serde_json::{Value, json};

use super::installation::{Installation, OPERATOR_KEY, Store};
use super::{release_json, release_path, release_text};

/// The summary inside the `fdx1:` value of `release/thread.jsonl`.
const SUMMARY: &str = "The \"parser\" is done.\nNext: the café page.";

/// The proxy, running on each of the release's databases.
async fn upgraded_installations() -> Vec<(Store, Installation)> {
    let mut installations = Vec::new();
    for store in [Store::Sqlite, Store::Postgres] {
        if let Some(mut installation) = Installation::released(store).await {
            installation.start().await;
            installations.push((store, installation));
        }
    }
    installations
}

/// Objects may have gained fields, and marks a lapse. Everything else must be equal.
fn assert_same_values(path: &str, released: &Value, current: &Value) {
    match (released, current) {
        (Value::Object(released), Value::Object(current)) => {
            for (name, value) in released {
                let field = current.get(name).unwrap_or_else(|| panic!("{path} lacks `{name}`"));
                assert_same_values(&format!("{path}.{name}"), value, field);
            }
        }
        (Value::Array(released), Value::Array(current)) => {
            assert_eq!(current.len(), released.len(), "the length of {path}");
            for (index, (released, current)) in released.iter().zip(current).enumerate() {
                assert_same_values(&format!("{path}[{index}]"), released, current);
            }
        }
        // The upgrade gives a lapse to each mark that had none.
        (Value::Null, Value::String(_)) if path.ends_with(".lapsesAt") => {}
        _ => assert_eq!(current, released, "{path}"),
    }
}

#[tokio::test]
async fn logs_usage_keys_and_custody_show_the_same_values() {
    for (store, installation) in upgraded_installations().await {
        for (line, released) in release_json(&store.file("reports.json")).as_object().unwrap() {
            let current = installation.run(line).await.ok().json();
            assert_same_values(&format!("{store:?}: `{line}`"), released, &current);
        }
    }
}

/// The text of each cell in each table row of a page.
fn table_rows(page: &str) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for row in page.split("<tr").skip(1) {
        let row = row.split("</tr>").next().unwrap();
        let cells: Vec<_> = row.split("<td").skip(1).map(text_of).collect();
        if !cells.is_empty() {
            rows.push(cells);
        }
    }
    rows
}

/// `html` starts inside a tag.
fn text_of(html: &str) -> String {
    let pieces = html.split('<').filter_map(|piece| piece.split_once('>'));
    let words: Vec<_> = pieces.flat_map(|(_tag, text)| text.split_whitespace()).collect();
    words.join(" ")
}

/// The link to a thread's page, as the list of threads gives it.
fn thread_link(list: &str, thread: &str) -> String {
    let mut links = list.split("href=\"").skip(1).map(|rest| rest.split('"').next().unwrap());
    let link = links.find(|link| link.contains(thread)).unwrap_or_else(|| panic!("no link to {thread} in {list}"));
    link.replace("&amp;", "&").replace("&#38;", "&")
}

/// The golden rows leave out the cells with times and prose, and a table may gain columns. A thread's name is followed
/// by that of its client key, which the release did not show.
fn assert_same_rows(released: &Value, page: &str) {
    let released: Vec<Vec<String>> = serde_json::from_value(released.clone()).unwrap();
    let current = table_rows(page);
    assert_eq!(current.len(), released.len(), "the number of rows in {current:#?}");
    for (released, current) in released.iter().zip(&current) {
        let mut cells = current.iter().map(|cell| cell.split(" key ").next().unwrap());
        for value in released {
            assert!(cells.any(|cell| cell == value), "{current:?} lacks {value:?} of {released:?}");
        }
    }
}

#[tokio::test]
async fn the_dashboard_shows_the_same_threads() {
    for (store, installation) in upgraded_installations().await {
        case(store);
        let released = release_json(&store.file("dashboard.json"));
        // A command moves the requests that wait in the inbox into the log.
        installation.run("logs").await.ok();
        let list = installation.dashboard_page("/threads").await;
        assert_same_rows(&released["list"], &list);
        for (thread, released) in released["threads"].as_object().unwrap() {
            case(thread);
            let page = installation.dashboard_page(&thread_link(&list, thread)).await;
            assert_same_rows(&released["rows"], &page);
            assert_eq!(released["custodyEvents"], page.matches("<li class=").count());
        }
    }
}

#[tokio::test]
async fn stored_keys_keep_their_terms() {
    for (store, installation) in upgraded_installations().await {
        case(store);
        let turn = async |name: &str, model: &str| {
            installation.caller(&store.client_key(name)).turn(Transport::Sse, model, &[user("Go.")]).await
        };
        turn("alice", "chat/m").await.ok();
        turn("alice", "pool/m").await.failed_with("openai/*");
        turn("over-budget", "chat/m").await.failed_with("$0.50");
        turn("revoked", "chat/m").await.failed_with("is revoked");
        assert_eq!(installation.rig.chat.sends().len(), 1);
        assert!(installation.rig.backup.sends().is_empty());
    }
}

/// A history that the release saw, and the value in it that a ledger entry is about.
#[derive(Deserialize)]
struct History {
    thread: String,
    input: Vec<Value>,
    value: String,
}

/// How a value reached an upstream.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Delivery {
    Encrypted,
    /// In any field other than `encrypted_content`.
    Plain,
    Withheld,
}

impl Delivery {
    fn of(value: &str, sent: &Sent) -> Self {
        if sent.blobs().iter().any(|blob| blob == value) {
            Self::Encrypted
        } else if sent.holds(value) {
            Self::Plain
        } else {
            Self::Withheld
        }
    }
}

fn history(store: Store, name: &str) -> History {
    serde_json::from_value(release_json(&store.file("client.json"))["histories"][name].take()).unwrap()
}

fn upstream_of<'a>(installation: &'a Installation, model: &str) -> &'a Upstream {
    match model.split_once('/') {
        None => &installation.rig.native,
        Some(("api", _)) => &installation.api,
        Some(("claude", _)) => &installation.rig.claude,
        Some(("gem", _)) => &installation.rig.gemini,
        Some((provider, _)) => panic!("no test replays a history to {provider}"),
    }
}

async fn replay(installation: &Installation, key: &str, model: &str, history: &History) -> Delivery {
    let upstream = upstream_of(installation, model);
    // This stand-in did not issue the recorded values, so its check would refuse them all.
    upstream.set(|settings| settings.strict = false);
    installation.caller(key).thread(&history.thread).turn(Transport::Sse, model, &history.input).await.ok();
    Delivery::of(&history.value, &upstream.last())
}

#[tokio::test]
async fn ledger_entries_still_steer_a_turn() {
    use Delivery::{Encrypted, Plain, Withheld};
    // The history, its model, and how its value goes with the release's ledger and with an empty one.
    let rows = [
        ("issued", "api/m", Withheld, Encrypted),
        ("issued", NATIVE, Encrypted, Encrypted),
        ("written", NATIVE, Plain, Encrypted),
        ("marked everywhere", NATIVE, Withheld, Encrypted),
        ("marked in one thread", NATIVE, Withheld, Encrypted),
        ("marked for a time", NATIVE, Withheld, Encrypted),
        ("marked item", NATIVE, Withheld, Plain),
        ("anthropic signature", "claude/claude-sonnet-4-5", Plain, Withheld),
        ("gemini signature", "gem/gemini-3-pro", Plain, Withheld),
    ];
    for (store, released) in upgraded_installations().await {
        let mut empty = Installation::empty().await;
        empty.start().await;
        for (name, model, with_ledger, without_ledger) in rows {
            case((store, name, model));
            let history = history(store, name);
            assert_eq!(replay(&released, OPERATOR_KEY, model, &history).await, with_ledger);
            assert_eq!(replay(&empty, OPERATOR_KEY, model, &history).await, without_ledger);
        }

        case((store, "a value that was accepted survives the rejection of another"));
        let mut accepted = history(store, "accepted");
        accepted.input.push(agent_message(&forged()));
        for (installation, delivery) in [(&released, Encrypted), (&empty, Withheld)] {
            installation.rig.native.script(Answer::status(502, json!({"detail": UNDECRYPTABLE})));
            assert_eq!(replay(installation, OPERATOR_KEY, NATIVE, &accepted).await, delivery);
        }

        case((store, "a client key has its own ledger"));
        let written = history(store, "written for alice");
        assert_eq!(replay(&released, &store.client_key("alice"), NATIVE, &written).await, Plain);
        assert_eq!(replay(&released, OPERATOR_KEY, NATIVE, &written).await, Encrypted);
    }
}

#[tokio::test]
async fn a_shared_cooldown_still_steers_a_turn() {
    let Some(mut installation) = Installation::released(Store::Postgres).await else { return };
    // The cooldown was recorded under a clock far ahead, so that it does not end. It must have begun, though.
    let (_, url) = installation.rig.env.iter().rfind(|(name, _)| name == "FERRODEX_DATABASE_URL").unwrap();
    let begin_earlier = r#"UPDATE roster SET news = replace(news, '"since":"2098', '"since":"2026')"#;
    ferrodex_testkit::Postgres::common().unwrap().sql(url, begin_earlier);
    installation.start().await;
    installation.caller(OPERATOR_KEY).new_thread().turn(Transport::Sse, "pool/m", &[user("Go.")]).await.ok();
    let [sent] = &installation.rig.backup.sends()[..] else { panic!("not one send") };
    assert_eq!(sent.header("authorization"), "Bearer sk-test-second");
}

/// Puts the release's thread where Codex keeps its threads.
pub(super) fn install_thread_file(rig: &Rig) -> PathBuf {
    let folder = rig.codex_home().join("sessions/2026/01/02");
    fs::create_dir_all(&folder).unwrap();
    let file = folder.join(format!("rollout-2026-01-02T03-04-05-{}.jsonl", Rig::THREAD));
    fs::copy(release_path("thread.jsonl"), &file).unwrap();
    file
}

fn compacted_history(thread_file: &str) -> Vec<Value> {
    let record: Value = serde_json::from_str(thread_file.lines().last().unwrap()).unwrap();
    record["payload"]["replacement_history"].as_array().unwrap().clone()
}

#[tokio::test]
async fn a_compaction_envelope_still_opens_in_a_turn_and_on_disk() {
    let mut installation = Installation::released(Store::Sqlite).await.unwrap();
    installation.start().await;
    let carried = history(Store::Sqlite, "carried compaction");
    let input = compacted_history(&release_text("thread.jsonl"));
    assert!(input[1]["encrypted_content"].as_str().unwrap().starts_with("fdx1:"));
    let history = History { input, ..carried };
    assert_eq!(replay(&installation, OPERATOR_KEY, NATIVE, &history).await, Delivery::Encrypted);
    assert!(installation.rig.native.last().holds(SUMMARY));

    let file = install_thread_file(&installation.rig);
    installation.run("repair --all --write").await.ok();
    let repaired = compacted_history(&fs::read_to_string(file).unwrap());
    assert_eq!(repaired[1]["encrypted_content"], history.value);
    assert!(repaired[2]["content"][0]["text"].as_str().unwrap().ends_with(SUMMARY));
}
