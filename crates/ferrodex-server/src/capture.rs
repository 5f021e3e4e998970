//! Captures: files that hold what a client sent, what went upstream and what came back, for requests that the user chose.
//!
//! A command writes a [`CapturePlan`] into the folder, and every proxy of that home looks for it at the start of a turn.
//! A turn claims one of the plan's numbered files by creating it, so the proxies together make no more than were asked for.

mod format;
mod recorder;
mod replies;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use ferrodex_core::turn::AdmittedRequest;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::atomic::{self, Mode};
pub use format::{Capture, CapturedReply, CapturedRequest, CapturedSend};
pub(crate) use format::{body_bytes, header_map};
pub(crate) use recorder::Recorder;
pub(crate) use replies::CapturedReplies;

/// The folder holds no more captures than this. A new plan deletes the oldest to make room.
pub const MAX_CAPTURES: u32 = 100;
const RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);
const PLAN_FILE: &str = "plan";

/// Which requests are to be captured.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CapturePlan {
    pub started_at: Timestamp,
    pub ends_at: Timestamp,
    pub count: u32,
    /// Its sub-agents' requests are captured too.
    pub thread: Option<String>,
    /// With `None`, only requests that have no named client key are captured.
    pub client_key: Option<String>,
}

/// The folder of a home's captures. Only its owner can read it.
#[derive(Debug, Clone)]
pub struct CaptureFolder(PathBuf);

impl CaptureFolder {
    pub fn new(data_dir: &Path) -> Self {
        Self(data_dir.join("captures"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Replaces any earlier plan.
    pub fn start(&self, plan: &CapturePlan) -> io::Result<()> {
        self.keep_newest(MAX_CAPTURES.saturating_sub(plan.count) as usize)?;
        atomic::write(&self.0.join(PLAN_FILE), &serde_json::to_vec(plan)?, Mode::Private)
    }

    pub fn stop(&self) -> io::Result<()> {
        match fs::remove_file(self.0.join(PLAN_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// Returns `None` once the plan has ended.
    pub fn plan(&self) -> Option<CapturePlan> {
        let plan: CapturePlan = serde_json::from_slice(&fs::read(self.0.join(PLAN_FILE)).ok()?).ok()?;
        (Timestamp::now() < plan.ends_at).then_some(plan)
    }

    /// Oldest first. The file of a turn that is still running is empty.
    pub fn files(&self) -> Vec<PathBuf> {
        let paths = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<PathBuf> = paths.filter(|path| path.extension().is_some_and(|it| it == "json")).collect();
        files.sort();
        files
    }

    /// Deletes all but the newest `count` captures, and any that is over a week old.
    pub fn keep_newest(&self, count: usize) -> io::Result<()> {
        for (position, file) in self.files().iter().rev().enumerate() {
            let age = file.metadata()?.modified()?.elapsed().unwrap_or_default();
            if position >= count || age > RETENTION.unsigned_abs() {
                fs::remove_file(file)?;
            }
        }
        Ok(())
    }

    /// Returns the file for this request, if the plan asks for it.
    pub(crate) fn claim(&self, admitted: &AdmittedRequest) -> Option<PathBuf> {
        let client = &admitted.client;
        let plan = self.plan().filter(|plan| plan.client_key == client.key_name)?;
        let is_of = |wanted: &str| client.thread.iter().chain(&client.parent_thread).any(|it| it.id() == wanted);
        let is_turn = !admitted.request.warm_up && !client.asks_for_title() && !admitted.is_side_call();
        if !is_turn || !plan.thread.as_deref().is_none_or(is_of) {
            return None;
        }
        let path =
            |number: u32| self.0.join(format!("{}-{number:03}.json", plan.started_at.strftime("%Y%m%d-%H%M%S%3f")));
        let claimed = (1..=plan.count).find(|number| create_private(&path(*number)).is_ok());
        if claimed.is_none_or(|number| number == plan.count) {
            // If this fails, the next request finds no file left to claim.
            let _ = self.stop();
        }
        claimed.map(path)
    }
}

fn create_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}
