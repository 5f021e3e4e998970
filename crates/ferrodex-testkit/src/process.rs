//! Running programs to their end.

use std::process::Stdio;

use serde_json::Value;
use tokio::process::Command;

use crate::within;

/// What a finished program left.
#[derive(Clone, Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts that it exited with 0.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.printed());
        self
    }

    /// Asserts that it exited with an error, and printed each of `words`.
    #[track_caller]
    pub fn failed_with(self, words: &[&str]) -> Self {
        let printed = self.printed();
        assert!(self.code.is_some_and(|code| code != 0), "exit {:?}: {printed}", self.code);
        assert!(words.iter().all(|word| printed.contains(word)), "not all of {words:?} are in: {printed}");
        self
    }

    /// Both streams.
    pub fn printed(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in: {}", self.printed()))
    }
}

/// Kills the process group with this id when it is dropped.
pub(crate) struct Group(pub(crate) Option<u32>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(id) = self.0 {
            kill("KILL", &format!("-{id}"));
        }
    }
}

/// Runs `command` and collects what it prints. If the test gives up first, all that it started is killed.
pub async fn finish(command: &mut Command) -> Output {
    #[cfg(unix)]
    command.process_group(0);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn();
    let child = child.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.as_std().get_program()));
    let mut group = Group(child.id());
    let output = within("a program to end", child.wait_with_output()).await.unwrap();
    group.0 = None;
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
    Output { code: output.status.code(), stdout, stderr }
}

/// Runs a short `command`, which must succeed, and returns its output.
#[cfg(unix)]
pub(crate) fn run(command: &mut std::process::Command) -> String {
    let output =
        command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A free port from below those that the system hands out, so that it stays free while its server restarts.
#[cfg(unix)]
pub fn spare_port() -> u16 {
    let ports = std::iter::repeat_with(|| fastrand::u16(15_000..32_000));
    ports.take(1000).find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Sends the signal `name`, such as `TERM`, to a child of the test.
pub fn signal(child: &tokio::process::Child, name: &str) {
    assert!(kill(name, &child.id().expect("the process has ended").to_string()), "cannot send SIG{name}");
}

fn kill(name: &str, target: &str) -> bool {
    let script = ["-c", r#"kill -s "$0" -- "$1""#, name, target];
    std::process::Command::new("sh").args(script).status().is_ok_and(|status| status.success())
}
