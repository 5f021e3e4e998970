//! Installs ferrodex as a user service with systemd, launchd or the Task Scheduler, which needs no administrator.

mod definition;

use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;
use ferrodex_core::config::ResolvedConfig;

use self::definition::NAME;
use crate::daemon::background;
use crate::daemon::instance::{Instance, ProxyRole, STOP_MARGIN};
use crate::home::Home;
use ferrodex_server::atomic::{self, Mode};

#[derive(Clone, Copy)]
enum ServiceManager {
    Systemd,
    Launchd,
    TaskScheduler,
}

/// The ferrodex service on this machine, whether or not it is installed.
pub(crate) struct Service {
    manager: ServiceManager,
    /// The unit, agent or task that the service manager reads.
    pub(crate) definition_file: PathBuf,
    /// The proxy's arguments and environment, which `ferrodex service run` reads.
    pub(crate) launch_file: PathBuf,
}

impl Service {
    pub(crate) fn locate(home: &Home) -> Result<Self> {
        let base = etcetera::choose_base_strategy().context("cannot find your home folder")?;
        let (manager, definition_file) = match env::consts::OS {
            "macos" => (ServiceManager::Launchd, base.home_dir().join(format!("Library/LaunchAgents/{NAME}.plist"))),
            "windows" => (ServiceManager::TaskScheduler, home.data_dir().join("service.xml")),
            _ => (ServiceManager::Systemd, base.config_dir().join(format!("systemd/user/{NAME}.service"))),
        };
        Ok(Self { manager, definition_file, launch_file: home.data_dir().join("service.json") })
    }

    pub(crate) fn is_installed(&self) -> bool {
        self.definition_file.exists() && self.launch_file.exists()
    }

    /// Registers the service. If the manager refuses, nothing is left behind.
    ///
    /// When the manager stops the proxy, it waits for as long as `config` gives the running turns.
    pub(crate) fn install(&self, config: &ResolvedConfig) -> Result<()> {
        let registered = self.register((config.drain_delay + config.shutdown_timeout + STOP_MARGIN).as_secs());
        if registered.is_err() {
            let _ = self.remove_files();
        }
        registered.context(
            "cannot install the service; without a service manager, `ferrodex start --detach` runs ferrodex in the background",
        )
    }

    fn register(&self, stop_seconds: u64) -> Result<()> {
        let program = self.stable_program_path()?;
        let program = path_text(&program)?;
        let launch_file = path_text(&self.launch_file)?;
        let definition_file = path_text(&self.definition_file)?;
        let write = |bytes: &[u8]| atomic::write(&self.definition_file, bytes, Mode::Keep);
        match self.manager {
            ServiceManager::Systemd => {
                write(definition::systemd_unit(program, launch_file, stop_seconds).as_bytes())?;
                run_manager("systemctl", &["--user", "daemon-reload"])?;
                run_manager("systemctl", &["--user", "enable", NAME])
            }
            ServiceManager::Launchd => {
                write(definition::launch_agent(program, launch_file, stop_seconds).as_bytes())?;
                // An earlier definition may or may not be loaded.
                let _ = run_manager("launchctl", &["bootout", &launchd_target()]);
                // A service that was once disabled cannot be loaded, even from a new file.
                run_manager("launchctl", &["enable", &launchd_target()])?;
                run_manager("launchctl", &["bootstrap", &launchd_domain(), definition_file])
            }
            ServiceManager::TaskScheduler => {
                let user = format!("{}\\{}", env::var("USERDOMAIN")?, env::var("USERNAME")?);
                let task = definition::logon_task(program, launch_file, &user);
                write(&utf16_with_bom(&task))?;
                run_manager("schtasks", &["/Create", "/F", "/TN", NAME, "/XML", definition_file])
            }
        }
    }

    /// Has the manager start the proxy, and waits until it is ready.
    pub(crate) async fn start(&self, home: &Home) -> Result<Instance> {
        match self.manager {
            ServiceManager::Systemd => run_manager("systemctl", &["--user", "restart", NAME]),
            ServiceManager::Launchd => run_manager("launchctl", &["kickstart", "-k", &launchd_target()]),
            ServiceManager::TaskScheduler => run_manager("schtasks", &["/Run", "/TN", NAME]),
        }?;
        let started = background::wait_until_ready(home, |instance| instance.mode.role == ProxyRole::Service).await;
        started.with_context(|| format!("the service did not start; see {}", background::log_file(home).display()))
    }

    pub(crate) fn uninstall(&self) -> Result<()> {
        match self.manager {
            ServiceManager::Systemd => {
                run_manager("systemctl", &["--user", "disable", "--now", NAME])?;
                self.remove_files()?;
                run_manager("systemctl", &["--user", "daemon-reload"])
            }
            ServiceManager::Launchd => {
                // It may have been unloaded by hand; without its file it does not load again.
                let _ = run_manager("launchctl", &["bootout", &launchd_target()]);
                self.remove_files()
            }
            ServiceManager::TaskScheduler => {
                run_manager("schtasks", &["/Delete", "/F", "/TN", NAME])?;
                self.remove_files()
            }
        }
    }

    /// The program for the service manager to run. An upgrade may move the real file, so that is the entry on `PATH` if
    /// it leads here. Otherwise it is a copy, whose `service run` looks for the installed program at each start.
    fn stable_program_path(&self) -> Result<PathBuf> {
        let real = env::current_exe().context("cannot find the ferrodex program")?;
        if let Some(on_path) =
            which::which(NAME).ok().filter(|link| link.canonicalize().ok() == real.canonicalize().ok())
        {
            return Ok(on_path);
        }
        let copy = self.starter_file();
        // An earlier copy may be read-only, as its original was.
        let _ = fs::remove_file(&copy);
        atomic::write_with(&copy, Mode::Keep, |file| {
            file.set_permissions(real.metadata()?.permissions())?;
            io::copy(&mut File::open(&real)?, file)
        })?;
        Ok(copy)
    }

    fn starter_file(&self) -> PathBuf {
        self.launch_file.with_file_name(format!("service-starter{}", env::consts::EXE_SUFFIX))
    }

    fn remove_files(&self) -> Result<()> {
        let _ = fs::remove_file(self.starter_file());
        for file in [&self.launch_file, &self.definition_file] {
            fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))?;
        }
        Ok(())
    }
}

fn utf16_with_bom(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

/// Returns the path as text, or an error if it cannot be written safely in a service definition.
fn path_text(path: &std::path::Path) -> Result<&str> {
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

/// Runs one of the service manager's commands, and quotes its stderr if it fails.
fn run_manager(program: &str, args: &[&str]) -> Result<()> {
    let output = Command::new(program).args(args).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}` failed: {}", args.join(" "), stderr.trim());
    Ok(())
}
