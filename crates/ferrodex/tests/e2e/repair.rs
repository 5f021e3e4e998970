//! Tests `ferrodex repair`, on thread files that the tests write and on those that the real Codex writes.

use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferrodex_testkit::items::{NATIVE, agent_message, assistant, compaction, forged, lookalike, reasoning, user};
use ferrodex_testkit::{Answer, Codex, Frame, Part, Purpose, Rig, created};
use serde_json::{Value, json};

use crate::{idle_rig, rig};

const ID: &str = Rig::THREAD;
const OTHER: &str = "0199b000-0000-7000-8000-000000000002";
const THIRD: &str = "0199b000-0000-7000-8000-000000000003";

/// One line of a thread file.
fn record(kind: &str, payload: Value) -> String {
    json!({"type": kind, "payload": payload}).to_string() + "\n"
}

fn item(payload: Value) -> String {
    record("response_item", payload)
}

/// A proxy's own encoding of `content`, which OpenAI cannot read.
fn envelope(tag: &str, content: impl ToString) -> String {
    format!("{tag}:{}", STANDARD.encode(content.to_string()))
}

/// Writes a thread whose first record also has the fields of `meta`.
fn write_thread(rig: &Rig, id: &str, mut meta: Value, lines: &[String]) -> PathBuf {
    let file = rig.codex_home().join(format!("sessions/2026/01/02/rollout-2026-01-02T03-04-05-{id}.jsonl"));
    meta["id"] = id.into();
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, record("session_meta", meta) + &lines.concat()).unwrap();
    file
}

/// Writes a thread with one damaged item: plain text in the field for ciphertext.
fn write_damaged_thread(rig: &Rig, id: &str, meta: Value) -> PathBuf {
    write_thread(rig, id, meta, &[item(agent_message("plain words"))])
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap()
}

/// The ids of the threads that `ferrodex repair` reports with these arguments.
async fn ids_reported(rig: &Rig, arguments: &[&str]) -> Vec<Value> {
    let report = rig.run(&[&["repair", "--json"], arguments].concat()).await.ok().json();
    report["threads"].as_array().unwrap().iter().map(|thread| thread["id"].clone()).collect()
}

#[tokio::test]
async fn only_damaged_lines_change_and_each_keeps_its_length() {
    let rig = idle_rig().await;
    let kept = forged();
    let carried = forged();
    let summary = envelope("fdx1", json!({"summary": "All done.", "carried": [compaction(&carried)]}));
    let history =
        json!({"replacement_history": [user("hi"), compaction(&summary)], "replacement_history_metadata": [1, 2]});
    let mut misnamed = assistant("a");
    misnamed["id"] = "item_1".into();
    let damaged = [
        item(agent_message(&lookalike())).replace('\n', "\r\n"),
        item(reasoning(&envelope("ocxr1", r#"{"txt":"thinking"}"#))),
        item(misnamed),
        record("compacted", history).replace('\n', &(" ".repeat(100) + "\n")),
    ];
    let undamaged =
        [item(agent_message(&kept)), item(user(&lookalike())), "not json\n".into(), "{\"cut\": \"sho".into()];
    let file = write_thread(&rig, ID, json!({}), &[&damaged[..], &undamaged].concat());
    let before = read(&file);
    let modified = file.metadata().unwrap().modified().unwrap();

    let mut printed = rig.run(&["repair"]).await.ok().stdout;
    assert_eq!(read(&file), before);
    printed += &rig.run(&["repair", &ID[..8], "--write"]).await.ok().stdout;
    let after = read(&file);
    let lines: Vec<&str> = after.split_inclusive('\n').skip(1).collect();
    assert_eq!(lines[4..], undamaged);
    assert_eq!(lines[..4].iter().map(|line| line.len()).collect::<Vec<_>>(), damaged.each_ref().map(String::len));
    assert!(lines[0].ends_with(" \r\n"));
    assert_eq!(file.metadata().unwrap().modified().unwrap(), modified);

    let payload = |index: usize| serde_json::from_str::<Value>(lines[index]).unwrap()["payload"].take();
    assert_eq!(payload(0)["content"][1], json!({"type": "input_text", "text": lookalike()}));
    assert_eq!((&payload(1)["encrypted_content"], &payload(2)["id"]), (&Value::Null, &json!("item-1")));
    assert_eq!(payload(3)["replacement_history"][1]["encrypted_content"], carried);
    assert!(payload(3)["replacement_history"][2]["content"][0]["text"].as_str().unwrap().ends_with("All done."));
    assert_eq!(payload(3)["replacement_history_metadata"], json!([1, 2, 2]));

    printed += &rig.run(&["repair", "--all", "--write"]).await.ok().stdout;
    printed += &rig.run(&["repair", ID, "--undo"]).await.ok().stdout;
    assert_eq!(read(&file), before);
    printed += &rig.run(&["repair", ID, "--undo"]).await.ok().stdout;
    insta::assert_snapshot!(printed.replace(rig.dir().to_str().unwrap(), "~"));
}

#[tokio::test]
async fn an_item_with_a_compactions_metadata_is_repaired_like_any_other() {
    let rig = idle_rig().await;
    let mut damaged = agent_message("plain words");
    damaged["replacement_history_metadata"] = json!([{}]);
    let file = write_thread(&rig, "0199a000-0000-7000-8000-0000000000aa", json!({}), &[item(damaged)]);
    rig.run(&["repair", "--all", "--write"]).await.ok();
    assert!(read(&file).contains("plain words") && !read(&file).contains("encrypted_content"));
}

#[cfg(unix)]
#[tokio::test]
async fn threads_are_repaired_while_a_shared_database_is_down() {
    let Some(server) = ferrodex_testkit::Postgres::start("fsync = off") else { return };
    let mut rig = idle_rig().await;
    rig.env.push(("FERRODEX_DATABASE_URL".into(), server.database()));
    server.crash();
    let file = write_thread(&rig, ID, json!({}), &[item(agent_message("plain words"))]);
    rig.run(&["repair", "--all", "--write"]).await.failed_with(&["is repaired", "the check is partial"]);
    assert!(read(&file).contains("plain words") && !read(&file).contains("encrypted_content"));
}

#[tokio::test]
async fn undo_keeps_later_turns_and_refuses_a_rewritten_file() {
    let rig = idle_rig().await;
    let file = write_damaged_thread(&rig, ID, json!({}));
    let before = read(&file);
    let later = item(agent_message("more words"));
    rig.run(&["repair", "--all", "--write"]).await.ok();
    fs::write(&file, read(&file) + &later).unwrap();
    rig.run(&["repair", "--all", "--write"]).await.ok();
    rig.run(&["repair", "--all", "--undo"]).await.ok();
    let once_repaired = read(&file);

    fs::write(&file, once_repaired.replace("plain", "other")).unwrap();
    rig.run(&["repair", ID, "--undo"]).await.failed_with(&["rewritten since", "1.jsonl"]);
    fs::write(&file, once_repaired).unwrap();
    rig.run(&["repair", ID, "--undo"]).await.ok();
    assert_eq!(read(&file), before + &later);
}

#[tokio::test]
async fn compressed_archived_threads_are_repaired_and_a_truncated_one_is_skipped() {
    let rig = idle_rig().await;
    let archive = rig.codex_home().join("archived_sessions");
    fs::create_dir(&archive).unwrap();
    let [(intact_file, before), (truncated_file, _)] = [(ID, 0), (OTHER, 9)].map(|(id, missing_bytes)| {
        let plain = write_damaged_thread(&rig, id, json!({}));
        let file = archive.join(plain.file_name().unwrap()).with_extension("jsonl.zst");
        let text = read(&plain);
        let compressed = zstd::encode_all(text.as_bytes(), 1).unwrap();
        fs::write(&file, &compressed[..compressed.len() - missing_bytes]).unwrap();
        fs::remove_file(plain).unwrap();
        (file, text)
    });
    let decompressed = || String::from_utf8(zstd::decode_all(&*fs::read(&intact_file).unwrap()).unwrap()).unwrap();
    let truncated_bytes = fs::read(&truncated_file).unwrap();

    rig.run(&["repair", "--all", "--write"]).await.failed_with(&[&format!("{OTHER} was skipped"), "Repaired 1 of 2"]);
    assert!(decompressed().contains("plain words") && !decompressed().contains("encrypted_content"));
    assert_eq!(fs::read(&truncated_file).unwrap(), truncated_bytes);
    rig.run(&["repair", "--all", "--undo"]).await.ok();
    assert_eq!(decompressed(), before);
}

#[tokio::test]
async fn naming_a_thread_includes_its_agents_and_base_and_all_leaves_out_other_providers() {
    let rig = idle_rig().await;
    write_damaged_thread(&rig, ID, json!({"model_provider": "azure"}));
    write_damaged_thread(&rig, OTHER, json!({"history_base": {"thread_id": ID}}));
    write_damaged_thread(&rig, THIRD, json!({"session_id": OTHER}));
    assert_eq!(ids_reported(&rig, &["--all"]).await, [OTHER, THIRD]);
    assert_eq!(ids_reported(&rig, &[ID]).await, [ID]);
    assert_eq!(ids_reported(&rig, &[OTHER]).await, [ID, OTHER, THIRD]);
    rig.run(&["repair", &OTHER[..8]]).await.failed_with(&["several threads", THIRD]);
    rig.run(&["repair", "0199"]).await.failed_with(&["no thread `0199`"]);
    rig.run(&["repair", "--write"]).await.failed_with(&["--all"]);
}

#[tokio::test]
async fn a_line_grows_only_if_no_fork_depends_on_its_length() {
    let rig = idle_rig().await;
    let history = json!({"replacement_history": [compaction(&envelope("ocx1", "Short."))]});
    let file = write_thread(&rig, ID, json!({}), &[record("compacted", history)]);
    let before = read(&file);
    let fork = write_thread(&rig, OTHER, json!({"history_base": {"thread_id": ID}}), &[]);
    rig.run(&["repair", ID, "--write"]).await.failed_with(&["forks"]);
    assert_eq!(read(&file), before);
    assert_eq!(fs::read_dir(rig.home().join("backups/threads")).unwrap().count(), 0);

    fs::remove_file(fork).unwrap();
    rig.run(&["repair", ID, "--write"]).await.ok();
    assert!(read(&file).contains("Short.") && read(&file).len() > before.len());
}

/// Calls a method of Codex's app server, and returns the thread in its result.
async fn ask_codex(codex: &Codex, rig: &Rig, method: &str, params: Value) -> Value {
    codex.ask(rig, method, params).await["thread"].take()
}

#[tokio::test]
async fn real_codex_resumes_and_shows_a_repaired_thread_and_its_fork() {
    let rig = idle_rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    let reply = |items: &[Value], tokens: u64| {
        let usage = json!({"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens});
        let end = json!({"type": "response.completed", "response": {"id": "", "usage": usage}});
        let done = items.iter().map(|item| json!({"type": "response.output_item.done", "item": item}));
        Answer::events([created()].into_iter().chain(done).chain([end]))
    };
    // These replies damage the thread as another proxy would. The first turn fills the context window,
    // so the second begins with a compaction.
    let mut misnamed = assistant("second answer");
    misnamed["id"] = "item_1".into();
    rig.native.set(|settings| settings.strict = false);
    rig.native.script(reply(&[assistant("first answer")], 900_000));
    rig.native.script(reply(&[compaction(&envelope("ocx1", "The gist."))], 9));
    rig.native.script(reply(&[reasoning(&envelope("ocxr1", "{}")), agent_message(&lookalike()), misnamed], 9));
    let id = codex.exec_unwired(&rig, "gpt-5.5", &["One."]).await.ok().thread().to_owned();
    codex.exec_unwired(&rig, "gpt-5.5", &["resume", &id, "Two."]).await.ok();
    rig.native.set(|settings| settings.strict = true);
    let fork = ask_codex(&codex, &rig, "thread/fork", json!({"threadId": id})).await["id"].take();
    let fork = fork.as_str().unwrap();

    let report = rig.run(&["repair", fork, "--json"]).await.ok().json()["threads"][0].take();
    assert_eq!(report["faults"], json!({"text": 1, "reasoning": 1, "summary": 1, "id": 1}));
    let size = || fs::metadata(report["file"].as_str().unwrap()).unwrap().len();
    let before = size();
    rig.run(&["repair", fork, "--write"]).await.ok();
    assert_eq!(size(), before);

    for thread in [&id, fork] {
        codex.exec_unwired(&rig, "gpt-5.5", &["resume", thread, "Three."]).await.ok();
        let prose = rig.native.last().prose();
        assert!(["The gist.", &lookalike(), "second answer"].iter().all(|text| prose.contains(text)), "{prose}");
    }
    rig.native.assert_refused_nothing();
    let shown = ask_codex(&codex, &rig, "thread/read", json!({"threadId": id, "includeTurns": true})).await;
    let turns = shown["turns"].to_string();
    assert!(
        ["One.", "first answer", "Two.", "second answer", "Three."].iter().all(|text| turns.contains(text)),
        "{turns}"
    );
    assert_eq!(ids_reported(&rig, &[]).await, [""; 0]);
}

#[tokio::test]
async fn thread_that_the_real_codex_has_open_is_skipped() {
    let rig = idle_rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    rig.native.set(|settings| settings.strict = false);
    rig.native.script([Part::Verbatim(agent_message("plain words")), Part::text("first")]);
    rig.native.script([Part::Frame(Frame::Hold), Part::text("second")]);
    let id = codex.exec_unwired(&rig, NATIVE, &["One."]).await.ok().thread().to_owned();
    let meanwhile = async {
        rig.native.received(Purpose::Turn, 2).await;
        rig.run(&["repair", &id, "--write"]).await.failed_with(&["in use"]);
        rig.native.release();
    };
    tokio::join!(meanwhile, async { codex.exec_unwired(&rig, NATIVE, &["resume", &id, "Two."]).await.ok() });
    assert!(rig.run(&["repair", &id, "--write"]).await.ok().stdout.contains("is repaired"));
}

#[tokio::test]
async fn a_value_that_the_ledger_marks_as_refused_is_removed_and_an_issued_one_is_kept() {
    let rig = rig().await;
    rig.native.script([Part::think("plan"), Part::text("first")]);
    let mut history = rig.turn(NATIVE, &[user("Go.")]).await.ok().after(&[user("Go.")]);
    let issued = rig.native.issued().remove(0);
    let refused = forged();
    history.push(agent_message(&refused));
    let file = write_thread(&rig, ID, json!({}), &history.iter().cloned().map(item).collect::<Vec<_>>());
    assert_eq!(ids_reported(&rig, &[]).await, [""; 0]);

    rig.turn(NATIVE, &history).await.ok();
    let report = rig.run(&["repair", ID, "--write", "--json"]).await.ok().json();
    assert_eq!(report["threads"][0]["faults"], json!({"ciphertext": 1}));
    assert!(read(&file).contains(&issued) && !read(&file).contains(&refused));
}

#[tokio::test]
async fn a_check_without_the_ledger_says_that_it_is_partial() {
    let mut rig = idle_rig().await;
    rig.env.clear();
    write_thread(&rig, ID, json!({}), &[item(agent_message(&forged()))]);
    fs::write(rig.home().join("ferrodex.db"), "damaged ".repeat(1000)).unwrap();
    let output = rig.run(&["repair"]).await.failed_with(&["the check is partial"]);
    assert!(!output.printed().contains("Nothing needs repair"));
}

#[tokio::test]
async fn the_backup_of_a_repair_that_was_killed_before_its_rename_is_dropped() {
    let rig = idle_rig().await;
    let file = write_damaged_thread(&rig, ID, json!({}));
    let original = read(&file);
    rig.run(&["repair", "--all", "--write"]).await.ok();
    fs::write(&file, &original).unwrap();
    assert!(rig.run(&["repair", "--all", "--undo"]).await.ok().stdout.contains("no repair to undo"));
    assert_eq!(fs::read_dir(rig.home().join("backups/threads")).unwrap().count(), 0);
    assert_eq!(read(&file), original);
}
