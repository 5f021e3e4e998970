//! A real PostgreSQL server on a scratch folder and a loopback port.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use crate::process::{run, spare_port};
use crate::skip;

/// PostgreSQL does not run as root.
const NOBODY: u32 = 65_534;

pub struct Postgres {
    pub port: u16,
    folder: PathBuf,
    programs: PathBuf,
    is_root: bool,
    /// Stops the server and removes its folder when its input closes, so also if the tests are killed.
    janitor: Option<Child>,
}

impl Postgres {
    pub const PASSWORD: &str = "scratch-password";

    /// `None` if PostgreSQL is not installed. `settings` are lines of `postgresql.conf`.
    pub fn start(settings: &str) -> Option<Self> {
        let Some(programs) = programs() else {
            skip("PostgreSQL (Debian's postgresql, or PG_BIN for the folder of its initdb)");
            return None;
        };
        let folder = tempfile::Builder::new().prefix("ferrodex-postgres-").tempdir().unwrap().keep();
        let is_root = fs::metadata(&folder).unwrap().uid() == 0;
        let mut server = Self { port: spare_port(), folder, programs, is_root, janitor: None };
        server.own(&server.folder);
        let script = r#"read _; "$0" stop -D data -m immediate; rm -rf "$PWD""#;
        let mut janitor = server.command(Path::new("sh"));
        janitor.args(["-c", script]).arg(server.programs.join("pg_ctl")).process_group(0);
        server.janitor =
            Some(janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());

        server.put("password", Self::PASSWORD.as_bytes());
        // MD5, since an unoptimised client takes long over SCRAM.
        let flags = "-D data -U ferrodex -A md5 --pwfile password -E UTF8 --no-locale --no-sync";
        run(server.program("initdb").args(flags.split(' ')));
        let port = server.port;
        let ours = format!("port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n{settings}\n");
        server.put("data/postgresql.auto.conf", ours.as_bytes());
        server.resume();
        Some(server)
    }

    /// One server for all the tests of this process that do not stop it.
    pub fn common() -> Option<&'static Self> {
        static COMMON: OnceLock<Option<Postgres>> = OnceLock::new();
        COMMON.get_or_init(|| Self::start("fsync = off")).as_ref()
    }

    /// Makes an empty database, and returns its URL.
    pub fn database(&self) -> String {
        let name = format!("scratch_{:x}", fastrand::u64(..));
        self.sql(&self.url("postgres"), &format!("CREATE DATABASE {name} STRATEGY file_copy"));
        self.url(&name)
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://ferrodex:{}@127.0.0.1:{}/{database}", Self::PASSWORD, self.port)
    }

    /// What `psql` prints for `sql`, with no heading.
    pub fn sql(&self, url: &str, sql: &str) -> String {
        run(self.program("psql").args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql, url])).trim().to_owned()
    }

    /// Ends it as a power cut would.
    pub fn crash(&self) {
        run(self.program("pg_ctl").args(["stop", "-D", "data", "-m", "immediate"]));
    }

    /// Returns once it takes connections.
    pub fn resume(&self) {
        run(self.program("pg_ctl").args(["start", "-D", "data", "-l", "log"]));
    }

    /// The id of the process that the server's others are children of.
    pub fn pid(&self) -> u32 {
        let record = fs::read_to_string(self.folder.join("data/postmaster.pid")).unwrap();
        record.lines().next().unwrap().parse().unwrap()
    }

    /// Writes a private file in the server's folder, whose `data` is the cluster.
    pub fn put(&self, name: &str, bytes: &[u8]) {
        let file = self.folder.join(name);
        fs::write(&file, bytes).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
        self.own(&file);
    }

    /// One of PostgreSQL's own programs, to be run in the server's folder.
    pub fn program(&self, name: &str) -> Command {
        self.command(&self.programs.join(name))
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/bin:/bin").current_dir(&self.folder);
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn own(&self, path: &Path) {
        if self.is_root {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.janitor.take().map(|mut janitor| janitor.wait());
    }
}

/// Debian keeps the server's programs off `PATH`, in a folder for each version.
fn programs() -> Option<PathBuf> {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().map(|it| it.path().join("bin"));
    let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
    let named = std::env::var_os("PG_BIN").map(PathBuf::from);
    named.into_iter().chain(debian).chain(on_path).find(|folder| folder.join("initdb").exists())
}
