//! The layout of `deploy/` as plain processes: two replicas on one PostgreSQL, behind nginx.

use std::fs;
use std::path::{Path, PathBuf};

use tokio::net::TcpStream;
use tokio::process::Child;

use crate::process::{Group, run, spare_port};
use crate::{Caller, Rig, eventually, skip};

const NGINX_SITE: &str = include_str!("../../../deploy/nginx.conf");

/// Each replica has a home of its own, so the database is all that they share.
pub struct Team {
    /// Its upstreams are the providers, and its home is the operator's.
    pub rig: Rig,
    pub url: String,
    replicas: [(u16, Option<Child>); 2],
}

impl Team {
    /// Starts both replicas at the same moment, with the rig's config, on the database at `url`.
    pub async fn start(mut rig: Rig, url: &str) -> Self {
        rig.env.push(("FERRODEX_DATABASE_URL".into(), url.into()));
        rig.write_config();
        let mut team = Self { rig, url: url.to_owned(), replicas: [(); 2].map(|()| (spare_port(), None)) };
        let (a, b) = tokio::join!(team.spawn(0), team.spawn(1));
        (team.replicas[0].1, team.replicas[1].1) = (Some(a), Some(b));
        team
    }

    async fn spawn(&self, replica: usize) -> Child {
        let home = self.rig.dir().join(format!("replica-{replica}"));
        fs::create_dir_all(&home).unwrap();
        fs::copy(self.rig.home().join("config.json"), home.join("config.json")).unwrap();
        let mut command = self.rig.command(&["serve", "--port", &self.replicas[replica].0.to_string()]);
        self.rig.spawn_as(command.env("FERRODEX_HOME", home)).await.0
    }

    pub fn process(&mut self, replica: usize) -> &mut Child {
        self.replicas[replica].1.as_mut().expect("the replica is not running")
    }

    /// Ends a replica as `kill -9` does.
    pub async fn kill(&mut self, replica: usize) {
        self.process(replica).kill().await.unwrap();
    }

    /// Starts it again, on the same port.
    pub async fn revive(&mut self, replica: usize) {
        self.replicas[replica].1 = Some(self.spawn(replica).await);
    }

    /// Runs `ferrodex key create NAME FLAGS`, and returns the key.
    pub async fn issue(&self, name: &str, flags: &[&str]) -> String {
        self.rig.run(&[&["key", "create", name], flags].concat()).await.ok().stdout.trim().to_owned()
    }

    /// A logged-in Codex that calls one replica with `key`.
    pub fn at(&self, replica: usize, key: &str) -> Caller {
        Rig::codex_at(&self.origin(replica)).header("x-ferrodex-api-key", key)
    }

    pub fn origin(&self, replica: usize) -> String {
        format!("http://127.0.0.1:{}", self.replicas[replica].0)
    }

    /// The real nginx in front of both, with only the addresses of `deploy/nginx.conf` changed.
    pub async fn nginx(&self) -> Option<Nginx> {
        let mut folders = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
        folders.push("/usr/sbin".into());
        let Some(program) = folders.iter().map(|folder| folder.join("nginx")).find(|program| program.exists()) else {
            skip("nginx");
            return None;
        };
        let (folder, port, tls_port) = (self.rig.dir().join("nginx"), spare_port(), spare_port());
        let certificate = certify(&folder.join("tls"));
        let addresses = [
            ("replica-a:10100", format!("127.0.0.1:{}", self.replicas[0].0)),
            ("replica-b:10100", format!("127.0.0.1:{}", self.replicas[1].0)),
            ("listen 8080", format!("listen 127.0.0.1:{port}")),
            ("listen 8443", format!("listen 127.0.0.1:{tls_port}")),
        ];
        let site = addresses.iter().fold(NGINX_SITE.to_owned(), |site, (theirs, ours)| {
            assert!(site.contains(theirs), "deploy/nginx.conf has no {theirs}");
            site.replace(theirs, ours)
        });
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|use_| format!("{use_}_temp_path tmp;"));
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
            http {{ log_format who $upstream_addr; access_log who.log who; {} {site} }}",
            scratch.concat()
        );
        fs::write(folder.join("nginx.conf"), config).unwrap();
        let mut command = self.rig.program(program);
        command.arg("-p").arg(&folder).args(["-c", "nginx.conf", "-e", "error.log"]).process_group(0);
        let mut child = command.spawn().unwrap();
        eventually("nginx to listen", async || {
            assert!(child.try_wait().unwrap().is_none(), "{}", fs::read_to_string(folder.join("error.log")).unwrap());
            TcpStream::connect(("127.0.0.1", port)).await.is_ok()
        })
        .await;
        let origin = format!("http://127.0.0.1:{port}");
        Some(Nginx { origin, tls_port, certificate, folder, _group: Group(child.id()), _child: child })
    }
}

pub struct Nginx {
    pub origin: String,
    pub tls_port: u16,
    pub certificate: PathBuf,
    folder: PathBuf,
    _group: Group,
    _child: Child,
}

impl Nginx {
    /// A logged-in Codex with `key`.
    pub fn caller(&self, key: &str) -> Caller {
        Rig::codex_at(&self.origin).header("x-ferrodex-api-key", key)
    }

    /// For each request that has ended, the addresses of the replicas that it was passed to.
    pub fn passed_to(&self) -> Vec<String> {
        fs::read_to_string(self.folder.join("who.log")).unwrap().lines().map(str::to_owned).collect()
    }
}

/// Makes `fullchain.pem` and `privkey.pem` in `folder`, for `localhost`, and returns the first. It signs itself.
pub fn certify(folder: &Path) -> PathBuf {
    fs::create_dir_all(folder).unwrap();
    let flags = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost \
                 -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE \
                 -keyout privkey.pem -out fullchain.pem";
    run(std::process::Command::new("openssl").args(flags.split_whitespace()).current_dir(folder));
    folder.join("fullchain.pem")
}
