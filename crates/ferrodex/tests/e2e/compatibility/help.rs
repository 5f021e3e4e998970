//! The commands, arguments and flags in the release's help.

use std::collections::BTreeMap;

use super::{Features, assert_still_offered, release_text};
use crate::idle_rig;

/// The release's help pages by command, such as `provider add`. The top-level page has the empty name.
pub(super) fn released_pages() -> BTreeMap<String, String> {
    let mut pages = BTreeMap::new();
    for section in release_text("help.txt").split("$ ferrodex help").skip(1) {
        let (command, page) = section.split_once('\n').unwrap();
        pages.insert(command.trim().to_owned(), page.to_owned());
    }
    pages
}

/// The entries under a heading such as `Options:`, each with its continuation lines.
fn entries(page: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    let mut in_section = false;
    for line in page.lines().filter(|line| !line.trim().is_empty()) {
        let text = line.trim_start();
        let indent = line.len() - text.len();
        if indent == 0 {
            in_section = text.strip_suffix(':').is_some_and(&is_wanted);
        } else if in_section {
            // A flag with no short form is indented by six.
            if indent == 2 || (indent == 6 && text.starts_with("--")) {
                entries.push(text.to_owned());
            } else if let Some(entry) = entries.last_mut() {
                entry.push('\n');
                entry.push_str(text);
            }
        }
    }
    entries
}

/// The start of an entry, such as `-n, --limit <COUNT>`, without its description.
fn signature(entry: &str) -> &str {
    entry.lines().next().unwrap().split("  ").next().unwrap()
}

/// The text of a note such as `[default: 30d]`.
fn note<'a>(entry: &'a str, label: &str) -> Option<&'a str> {
    let (_, rest) = entry.split_once(&format!("[{label}: "))?;
    rest.split(']').next()
}

fn add_value_features(name: &str, entry: &str, features: &mut Features) {
    if let Some(default) = note(entry, "default") {
        // A default that is written by hand may go on in prose after a comma.
        features.insert(format!("{name} defaults to {}", default.split(", ").next().unwrap()));
    }
    if let Some(variable) = note(entry, "env") {
        features.insert(format!("{name} reads ${}", variable.split('=').next().unwrap()));
    }
    if let Some(values) = note(entry, "possible values") {
        for value in values.split(',') {
            features.insert(format!("{name} accepts {}", value.trim()));
        }
    }
    for value in entry.lines().filter_map(|line| line.strip_prefix("- ")) {
        features.insert(format!("{name} accepts {}", value.split(':').next().unwrap()));
    }
}

fn subcommands(page: &str) -> Vec<String> {
    let entries = entries(page, |heading| heading == "Commands");
    entries.iter().map(|entry| signature(entry).to_owned()).collect()
}

pub(super) fn features(page: &str) -> Features {
    let mut features: Features = subcommands(page).iter().map(|name| format!("command {name}")).collect();
    for (index, entry) in entries(page, |heading| heading == "Arguments").iter().enumerate() {
        let signature = signature(entry);
        let name = format!("argument {} ({})", index + 1, signature.trim_matches(['<', '>', '[', ']', '.']));
        if signature.starts_with('[') {
            features.insert(format!("{name} is optional"));
        }
        if signature.ends_with("...") {
            features.insert(format!("{name} repeats"));
        }
        add_value_features(&name, entry, &mut features);
        features.insert(name);
    }
    for entry in entries(page, |heading| !matches!(heading, "Commands" | "Arguments")) {
        let words: Vec<_> = signature(&entry).split([' ', ',']).collect();
        let flags: Vec<_> = words.iter().copied().filter(|word| word.starts_with('-')).collect();
        let Some(name) = flags.last() else { continue };
        let value = if signature(&entry).contains('<') { "a value" } else { "no value" };
        features.insert(format!("{name} takes {value}"));
        if let [short, _] = flags[..] {
            features.insert(format!("{short} is short for {name}"));
        }
        add_value_features(name, &entry, &mut features);
    }
    features
}

#[tokio::test]
async fn every_command_argument_and_flag_is_still_offered() {
    let rig = idle_rig().await;
    let pages = released_pages();
    for (command, released) in &pages {
        // `ferrodex codex --help` would be passed on to Codex, so the page is asked for with `help`.
        let arguments: Vec<_> = ["help"].into_iter().chain(command.split_whitespace()).collect();
        let current = rig.run(&arguments).await.ok().stdout;
        assert_still_offered(&format!("`ferrodex help {command}`"), &features(released), &features(&current));
        for subcommand in subcommands(released).iter().filter(|name| *name != "help") {
            let name = format!("{command} {subcommand}");
            assert!(pages.contains_key(name.trim()), "release/help.txt has no page for `{name}`");
        }
    }
}

/// The help leaves these out, but scripts and installed services use them.
#[tokio::test]
async fn every_hidden_alias_and_flag_is_still_accepted() {
    let rig = idle_rig().await;
    for line in [
        "setup",
        "eject",
        "alias rm",
        "start --service",
        "connect --api-key key",
        "key create --model m --provider p --rate 1",
        "provider add --sync --allow-private-network",
        "combo remove --yes",
        "config import --yes",
    ] {
        // An unknown word is refused before `--help` is reached.
        let arguments: Vec<_> = line.split(' ').chain(["--help"]).collect();
        rig.run(&arguments).await.ok();
    }
}
