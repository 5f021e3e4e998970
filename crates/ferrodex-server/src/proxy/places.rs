//! Learns the folders and Git remotes that a request works in.

use std::process::Stdio;
use std::time::Duration;

use ferrodex_core::project;
use ferrodex_core::routing::RoutingMemory;
use ferrodex_wire::model::request::Request;
use tokio::process::Command;
use tokio::time::timeout;

use super::admit;
use super::context::RequestContext;
use crate::agent_path;

/// A folder on a network drive may not answer.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn add_stated(memory: &mut RoutingMemory, context: &RequestContext, request: Option<&Request>) {
    let mut folders = request.map(project::folders_in).unwrap_or_default();
    folders.extend(agent_path::project(&context.headers).map(str::to_owned));
    if let Some(metadata) = admit::turn_metadata(context, request) {
        for (folder, workspace) in metadata.root().get("workspaces").fields() {
            folders.extend(folder.string());
            for remote in workspace.get("associated_remote_urls").fields().filter_map(|(_, url)| url.string()) {
                memory.add_place(&remote);
            }
        }
    }
    for folder in folders {
        // Only Codex names its remotes. The folder of a caller with no client key is on this machine.
        if memory.add_place(&folder) && context.key.name().is_none() {
            add_local_places(memory, &folder).await;
        }
    }
}

/// Adds the real path of a folder on this machine, and the remotes of its repository.
pub async fn add_local_places(memory: &mut RoutingMemory, folder: &str) {
    let look_up = async {
        let path = tokio::fs::canonicalize(folder).await.ok()?;
        memory.add_place(&path.to_string_lossy());
        let mut git = Command::new("git");
        git.args(["config", "--get-regexp", r"^remote\..*\.url$"]).current_dir(folder).stdin(Stdio::null());
        let printed = git.kill_on_drop(true).output().await.ok()?.stdout;
        for line in String::from_utf8_lossy(&printed).lines() {
            memory.add_place(line.split_once(' ')?.1);
        }
        Some(())
    };
    let _ = timeout(LOOKUP_TIMEOUT, look_up).await;
}
