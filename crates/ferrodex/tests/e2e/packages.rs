//! The packages of `scripts/package`, installed outside the checkout with no Rust on `PATH`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use ferrodex_testkit::{Codex, CodexRun, Output, Part, Rig, finish};
use serde_json::json;

use crate::idle_rig;

const DIST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/dist");

/// Runs `script` in a folder that has a copy of the packages. `$TO` is where it is to install them.
async fn install(rig: &Rig, folder: &Path, script: &str) -> Output {
    let files = fs::read_dir(DIST).expect("run scripts/package first").map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.is_file()) {
        fs::copy(&file, folder.join(file.file_name().unwrap())).unwrap();
    }
    finish(rig.program("sh").args(["-ec", script]).env("TO", folder.join("installed here")).current_dir(folder)).await
}

async fn rig_without_rust() -> Option<(Rig, Codex)> {
    let mut rig = idle_rig().await;
    let codex = Codex::set_up(&rig).await?;
    let inherited = env::var_os("PATH").unwrap();
    let folders = env::split_paths(&inherited).filter(|folder| !folder.join("cargo").exists());
    let path = env::join_paths([PathBuf::from(codex.path.parent().unwrap())].into_iter().chain(folders)).unwrap();
    rig.env.push(("PATH".to_owned(), path.into_string().unwrap()));
    Some((rig, codex))
}

/// `program` is the path of the installed ferrodex, under `$TO`.
async fn assert_runs_codex(script: &str, program: &str) {
    let Some((rig, _)) = rig_without_rust().await else { return };
    let folder = tempfile::tempdir().unwrap();
    install(&rig, folder.path(), script).await.ok();
    let ferrodex = folder.path().join("installed here").join(program);
    rig.chat.script([Part::call("exec_command", json!({"cmd": "echo $((6 * 7))done"}))]);
    let run = finish(rig.program(&ferrodex).arg("codex").args(Codex::EXEC).args(["-m", "chat/m", "Go."])).await;
    assert!(CodexRun::from(run).ok().answer() == "ok" && rig.chat.last().holds("42done"));
    assert_eq!(finish(rig.program(&ferrodex).arg("no-such-command")).await.code, Some(2));
}

#[tokio::test]
#[ignore = "scripts/test-packages runs it"]
async fn npm_package() {
    let script = r#"npm install --global --prefix "$TO" --offline --ignore-scripts ./ferrodex-[0-9]*.tgz ./ferrodex-linux-"$(node -p process.arch)"-*.tgz"#;
    assert_runs_codex(script, "bin/ferrodex").await;
}

#[tokio::test]
#[ignore = "scripts/test-packages runs it"]
async fn wheel() {
    let script = r#"python3 -m venv "$TO"; "$TO/bin/python" -m pip install --no-index --find-links . ferrodex"#;
    assert_runs_codex(script, "bin/ferrodex").await;
}

#[tokio::test]
#[ignore = "scripts/test-packages runs it"]
async fn deb() {
    // The copy of the system's status lets dpkg check the package's dependencies.
    let script = r#"mkdir -p "$TO/var/lib/dpkg/updates" "$TO/var/lib/dpkg/info"; cp /var/lib/dpkg/status "$TO/var/lib/dpkg"
        cp /var/lib/dpkg/info/format "$TO/var/lib/dpkg/info"
        dpkg --root="$TO" --log="$TO/log" --force-not-root --install ferrodex_*_"$(dpkg --print-architecture)".deb"#;
    assert_runs_codex(script, "usr/bin/ferrodex").await;
}

#[tokio::test]
#[ignore = "scripts/test-packages runs it"]
async fn archive() {
    assert_runs_codex(r#"FERRODEX_INSTALL_DIR="$TO" sh install.sh"#, "ferrodex").await;
}

#[tokio::test]
#[ignore = "scripts/test-packages runs it"]
async fn a_damaged_archive_is_not_installed() {
    let (rig, folder) = (idle_rig().await, tempfile::tempdir().unwrap());
    let script = r#"for archive in *.tar.gz; do echo >> "$archive"; done; FERRODEX_INSTALL_DIR="$TO" sh install.sh"#;
    install(&rig, folder.path(), script).await.failed_with(&["does not match its checksum"]);
    assert!(!folder.path().join("installed here").exists());
}
