//! Runs another program as if the user had run it, with our terminal, our signals and its own exit code.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};

/// Replaces this process with `command`. Windows has no `exec`, so there it runs the command and waits for it.
pub(crate) async fn exec(command: Command) -> Result<ExitCode> {
    #[cfg(unix)]
    {
        let mut command = command;
        let error = std::os::unix::process::CommandExt::exec(&mut command);
        Err(error).with_context(|| cannot_run(&command))
    }
    #[cfg(not(unix))]
    supervise(command).await
}

/// Runs `command` to its end, passing on the signals that are sent to this process.
pub(crate) async fn supervise(command: Command) -> Result<ExitCode> {
    let failure = cannot_run(&command);
    spawn_and_wait(command.into()).await.map(exit_code).context(failure)
}

/// Gives `command` its own process group, so that signals for our terminal or our group do not reach it.
pub(crate) fn detach(command: &mut Command) -> &mut Command {
    #[cfg(unix)]
    return std::os::unix::process::CommandExt::process_group(command, 0);
    #[cfg(windows)]
    {
        const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
        const CREATE_NO_WINDOW: u32 = 0x0800_0000;
        stop_inheritance_of_standard_handles();
        std::os::windows::process::CommandExt::creation_flags(command, CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW)
    }
}

/// On Windows a child inherits our standard handles besides its own. If those are pipes, a child that outlives us keeps
/// them open, and whoever reads our output waits for ever. This replaces each with a copy that is not inherited.
#[cfg(windows)]
fn stop_inheritance_of_standard_handles() {
    use std::io::{IsTerminal, stderr, stdout};
    use std::os::windows::io::AsRawHandle;

    use filedescriptor::{FileDescriptor, StdioDescriptor};

    let mut originals = Vec::new();
    if !stdout().is_terminal() {
        originals.extend(FileDescriptor::redirect_stdio(&stdout(), StdioDescriptor::Stdout));
    }
    if !stderr().is_terminal() {
        originals.extend(FileDescriptor::redirect_stdio(&stderr(), StdioDescriptor::Stderr));
    }
    // Both streams may have the same handle, which must be closed only once.
    if let [first, second] = &originals[..]
        && first.as_raw_handle() == second.as_raw_handle()
    {
        std::mem::forget(originals.pop());
    }
}

/// The environment that a process of this user started with. Only Linux shows it.
pub(crate) fn environment_of(pid: u32) -> Option<Vec<(OsString, OsString)>> {
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::ffi::OsStringExt;

        let variable = |entry: &[u8]| {
            let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
            Some((OsString::from_vec(name.to_vec()), OsString::from_vec(value[1..].to_vec())))
        };
        let entries = std::fs::read(format!("/proc/{pid}/environ")).ok().filter(|entries| !entries.is_empty())?;
        Some(entries.split(|byte| *byte == 0).filter_map(variable).collect())
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = pid;
        None
    }
}

/// A command that runs this same program.
pub(crate) fn ferrodex_command() -> Result<Command> {
    Ok(Command::new(std::env::current_exe().context("cannot find the ferrodex program")?))
}

fn cannot_run(command: &Command) -> String {
    format!("cannot run {}", Path::new(command.get_program()).display())
}

#[cfg(unix)]
async fn spawn_and_wait(mut command: tokio::process::Command) -> std::io::Result<ExitStatus> {
    use rustix::process::{Pid, Signal, kill_process};
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut quit = signal(SignalKind::quit())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut child = command.spawn()?;
    // The SIGHUP handler is installed after the spawn, so that under `nohup` the child still ignores that signal.
    let mut hangup = signal(SignalKind::hangup())?;
    loop {
        let received = tokio::select! {
            status = child.wait() => return status,
            _ = interrupt.recv() => Signal::INT,
            _ = quit.recv() => Signal::QUIT,
            _ = terminate.recv() => Signal::TERM,
            _ = hangup.recv() => Signal::HUP,
        };
        // The terminal has sent these to the child too. Forwarding one would look like a second Ctrl-C, on which a
        // client may quit.
        if [Signal::INT, Signal::QUIT].contains(&received) && in_foreground() {
            continue;
        }
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, received);
        }
    }
}

/// Whether this process is in the terminal's foreground process group.
#[cfg(unix)]
fn in_foreground() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(|tty| rustix::termios::tcgetpgrp(tty) == Ok(rustix::process::getpgrp()))
}

#[cfg(windows)]
async fn spawn_and_wait(mut command: tokio::process::Command) -> std::io::Result<ExitStatus> {
    // The console sends these to the child too; listening keeps them from ending this process first.
    let _listeners = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?);
    command.spawn()?.wait().await
}

/// Converts a child's status to our exit code. If a signal ended it, the code is 128 plus the signal's number, as in a
/// shell.
fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code();
    #[cfg(unix)]
    let code = code.or(std::os::unix::process::ExitStatusExt::signal(&status).map(|number| 128 + number));
    code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}
