//! The files that tell each service manager to run `PROGRAM service run LAUNCH_FILE` at login.
//!
//! systemd and launchd start the proxy again after a crash, but not after `ferrodex stop`.

pub(super) const NAME: &str = "ferrodex";
const DESCRIPTION: &str = "ferrodex, a local proxy for Codex and Claude Code";

/// The systemd user unit. `KillMode=process` spares the watcher, and Codex's daemon if the proxy has restarted it.
pub(super) fn systemd_unit(program: &str, launch_file: &str, stop_seconds: u64) -> String {
    let escape = |path: &str| path.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%");
    // Variables are expanded in the arguments, but not in the program's name.
    let program = escape(program);
    let launch_file = escape(launch_file).replace('$', "$$");
    format!(
        r#"[Unit]
Description={DESCRIPTION}
StartLimitIntervalSec=60
StartLimitBurst=10

[Service]
ExecStart="{program}" service run "{launch_file}"
Restart=on-failure
RestartSec=2
KillMode=process
TimeoutStopSec={stop_seconds}

[Install]
WantedBy=default.target
"#
    )
}

/// The launchd agent. Without a `ThrottleInterval`, a restart within ten seconds of the last start would be delayed.
pub(super) fn launch_agent(program: &str, launch_file: &str, stop_seconds: u64) -> String {
    let program = escape_xml(program);
    let launch_file = escape_xml(launch_file);
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key><string>{NAME}</string>
  <key>ProgramArguments</key>
  <array>
    <string>{program}</string>
    <string>service</string>
    <string>run</string>
    <string>{launch_file}</string>
  </array>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ThrottleInterval</key><integer>2</integer>
  <key>ExitTimeOut</key><integer>{stop_seconds}</integer>
  <key>ProcessType</key><string>Interactive</string>
</dict>
</plist>
"#
    )
}

/// The Task Scheduler task, which must be saved as UTF-16. Its settings override the defaults, under which a task does
/// not run on battery and has a low priority.
pub(super) fn logon_task(program: &str, launch_file: &str, user: &str) -> String {
    let program = escape_xml(program);
    let launch_file = escape_xml(launch_file);
    let user = escape_xml(user);
    format!(
        r#"<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>{DESCRIPTION}</Description></RegistrationInfo>
  <Triggers><LogonTrigger><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Principals>
    <Principal id="User"><UserId>{user}</UserId><LogonType>InteractiveToken</LogonType></Principal>
  </Principals>
  <Settings>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>5</Priority>
  </Settings>
  <Actions Context="User">
    <Exec><Command>"{program}"</Command><Arguments>service run "{launch_file}"</Arguments></Exec>
  </Actions>
</Task>
"#
    )
}

fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_escaped_in_each_definition() {
        let program = "/opt/R&D 100%/ferrodex";
        let launch_file = r#"/data/a "b" $c\<d>/service.json"#;
        insta::assert_snapshot!("systemd", systemd_unit(program, launch_file, 35));
        insta::assert_snapshot!("launchd", launch_agent(program, launch_file, 35));
        insta::assert_snapshot!(
            "windows",
            logon_task(r"C:\R&D tools\ferrodex.exe", r"C:\a b\service.json", r"PC\user")
        );
    }
}
