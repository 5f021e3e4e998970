//! The user's own service manager: systemd, launchd or the Task Scheduler. None of them needs an administrator.

mod definition;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;

use self::definition::NAME;
use crate::atomic::{self, Mode};
use crate::daemon::background;
use crate::daemon::instance::{Instance, Role};
use crate::home::Home;

#[derive(Clone, Copy)]
enum Manager {
    Systemd,
    Launchd,
    TaskScheduler,
}

pub(crate) struct Service {
    manager: Manager,
    /// The file that the manager reads.
    pub(crate) definition_file: PathBuf,
    /// The file that `ferrodex service run` reads.
    pub(crate) launch_file: PathBuf,
}

impl Service {
    pub(crate) fn locate(home: &Home) -> Result<Self> {
        let base = etcetera::choose_base_strategy().context("cannot find your home folder")?;
        let (manager, definition_file) = match env::consts::OS {
            "macos" => (Manager::Launchd, base.home_dir().join(format!("Library/LaunchAgents/{NAME}.plist"))),
            "windows" => (Manager::TaskScheduler, home.data_dir().join("service.xml")),
            _ => (Manager::Systemd, base.config_dir().join(format!("systemd/user/{NAME}.service"))),
        };
        Ok(Self { manager, definition_file, launch_file: home.data_dir().join("service.json") })
    }

    pub(crate) fn is_installed(&self) -> bool {
        self.definition_file.exists() && self.launch_file.exists()
    }

    /// Registers the service. If the manager refuses, nothing is left behind.
    pub(crate) fn install(&self) -> Result<()> {
        self.register().inspect_err(|_| _ = self.remove_files()).context(
            "cannot install the service; without a service manager, `ferrodex restart` runs ferrodex in the background",
        )
    }

    fn register(&self) -> Result<()> {
        let program = stable_program_path()?;
        let (program, launch_file) = (text(&program)?, text(&self.launch_file)?);
        let file = text(&self.definition_file)?;
        let write = |bytes: &[u8]| atomic::write(&self.definition_file, bytes, Mode::Keep);
        match self.manager {
            Manager::Systemd => {
                write(definition::systemd_unit(program, launch_file).as_bytes())?;
                manage("systemctl", &["--user", "daemon-reload"])?;
                manage("systemctl", &["--user", "enable", NAME])
            }
            Manager::Launchd => {
                write(definition::launch_agent(program, launch_file).as_bytes())?;
                // An earlier definition may or may not be loaded.
                let _ = manage("launchctl", &["bootout", &launchd_target()]);
                manage("launchctl", &["bootstrap", &launchd_domain(), file])
            }
            Manager::TaskScheduler => {
                let user = format!("{}\\{}", env::var("USERDOMAIN")?, env::var("USERNAME")?);
                let task = definition::logon_task(program, launch_file, &user);
                write(
                    &"\u{feff}"
                        .encode_utf16()
                        .chain(task.encode_utf16())
                        .flat_map(u16::to_le_bytes)
                        .collect::<Vec<_>>(),
                )?;
                manage("schtasks", &["/Create", "/F", "/TN", NAME, "/XML", file])
            }
        }
    }

    /// Has the manager start the proxy, and waits until it is ready.
    pub(crate) async fn start(&self, home: &Home) -> Result<Instance> {
        match self.manager {
            Manager::Systemd => manage("systemctl", &["--user", "restart", NAME]),
            Manager::Launchd => manage("launchctl", &["kickstart", "-k", &launchd_target()]),
            Manager::TaskScheduler => manage("schtasks", &["/Run", "/TN", NAME]),
        }?;
        let started = background::wait_until_ready(home, |instance| instance.role == Role::Service).await;
        started.with_context(|| format!("the service did not start; see {}", background::log_file(home).display()))
    }

    pub(crate) fn uninstall(&self) -> Result<()> {
        match self.manager {
            Manager::Systemd => {
                manage("systemctl", &["--user", "disable", "--now", NAME])?;
                self.remove_files()?;
                manage("systemctl", &["--user", "daemon-reload"])
            }
            Manager::Launchd => {
                // It may have been unloaded by hand; without its file it does not load again.
                let _ = manage("launchctl", &["bootout", &launchd_target()]);
                self.remove_files()
            }
            Manager::TaskScheduler => {
                manage("schtasks", &["/Delete", "/F", "/TN", NAME])?;
                self.remove_files()
            }
        }
    }

    fn remove_files(&self) -> Result<()> {
        [&self.launch_file, &self.definition_file]
            .into_iter()
            .try_for_each(|file| fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display())))
    }
}

/// This program, by its name on `PATH` if that leads here: a package manager moves the real file at each upgrade.
fn stable_program_path() -> Result<PathBuf> {
    let real = env::current_exe().context("cannot find the ferrodex program")?;
    let on_path = which::which(NAME).ok().filter(|link| link.canonicalize().ok() == real.canonicalize().ok());
    Ok(on_path.unwrap_or(real))
}

fn text(path: &std::path::Path) -> Result<&str> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.with_context(|| format!("a service definition cannot hold the path {}", path.display()))
}

fn launchd_domain() -> String {
    #[cfg(unix)]
    return format!("gui/{}", rustix::process::getuid().as_raw());
    #[cfg(not(unix))]
    String::new()
}

fn launchd_target() -> String {
    format!("{}/{NAME}", launchd_domain())
}

fn manage(program: &str, args: &[&str]) -> Result<()> {
    let output = Command::new(program).args(args).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let words = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}` failed: {}", args.join(" "), words.trim());
    Ok(())
}
