//! Runs another program as if the user had run it: with our terminal, our signals and its own exit code.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};

use crate::terminal;

/// Becomes `command`, so that nothing stands between it and the user. Windows cannot, and waits for it.
pub(crate) async fn hand_over(command: Command) -> Result<ExitCode> {
    #[cfg(unix)]
    {
        let mut command = command;
        let error = std::os::unix::process::CommandExt::exec(&mut command);
        Err(error).with_context(|| cannot_run(&command))
    }
    #[cfg(not(unix))]
    supervise(command).await
}

/// Hands over to a client that its own settings connect to the gateway at `url`.
pub(crate) async fn connected(program: &Path, args: &[OsString], url: &str) -> Result<ExitCode> {
    terminal::note(format_args!("Using the gateway at {url}. For your own providers, run `ferrodex disconnect`."));
    let mut command = Command::new(program);
    command.args(args);
    hand_over(command).await
}

/// Runs `command` to its end, passing on the signals that are sent to this process.
pub(crate) async fn supervise(command: Command) -> Result<ExitCode> {
    let failure = cannot_run(&command);
    wait(command.into()).await.map(exit_code).context(failure)
}

/// Sets `command` apart from our terminal's signals, and from those sent to our process group.
pub(crate) fn detach(command: &mut Command) -> &mut Command {
    #[cfg(unix)]
    return std::os::unix::process::CommandExt::process_group(command, 0);
    #[cfg(windows)]
    {
        const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
        const CREATE_NO_WINDOW: u32 = 0x0800_0000;
        std::os::windows::process::CommandExt::creation_flags(command, CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW)
    }
}

/// A command that runs this same program.
pub(crate) fn ferrodex() -> Result<Command> {
    Ok(Command::new(std::env::current_exe().context("cannot find the ferrodex program")?))
}

fn cannot_run(command: &Command) -> String {
    format!("cannot run {}", Path::new(command.get_program()).display())
}

#[cfg(unix)]
async fn wait(mut command: tokio::process::Command) -> std::io::Result<ExitStatus> {
    use rustix::process::{Pid, Signal, kill_process};
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut quit = signal(SignalKind::quit())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut child = command.spawn()?;
    // Caught only now, so that under `nohup` the child inherits the order to ignore it.
    let mut hangup = signal(SignalKind::hangup())?;
    loop {
        let received = tokio::select! {
            status = child.wait() => return status,
            _ = interrupt.recv() => Signal::INT,
            _ = quit.recv() => Signal::QUIT,
            _ = terminate.recv() => Signal::TERM,
            _ = hangup.recv() => Signal::HUP,
        };
        // The terminal sends these to the child too, and a second Ctrl-C means more than the first.
        if [Signal::INT, Signal::QUIT].contains(&received) && in_foreground() {
            continue;
        }
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, received);
        }
    }
}

#[cfg(unix)]
fn in_foreground() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(|tty| rustix::termios::tcgetpgrp(tty) == Ok(rustix::process::getpgrp()))
}

#[cfg(windows)]
async fn wait(mut command: tokio::process::Command) -> std::io::Result<ExitStatus> {
    // The console sends these to the child too; listening keeps them from ending this process first.
    let _held = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?);
    command.spawn()?.wait().await
}

/// A death by signal is reported as a shell does: 128 plus its number.
fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code();
    #[cfg(unix)]
    let code = code.or(std::os::unix::process::ExitStatusExt::signal(&status).map(|number| 128 + number));
    code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}
