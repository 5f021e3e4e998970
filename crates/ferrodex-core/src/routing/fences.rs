//! Limits a route to the providers that its project's fences allow.

use ferrodex_wire::failure::{Failure, FailureKind};

use super::{Route, RoutingMemory};
use crate::config::{Fence, ResolvedConfig};

impl Route {
    /// Keeps only the targets that every fence of the thread allows, and fails if none is left.
    pub fn within_fences(mut self, config: &ResolvedConfig, memory: &RoutingMemory) -> Result<Self, Failure> {
        for fence in config.fences.iter().filter(|fence| fence.project.matches(memory.places())) {
            let first = self.targets[0].label();
            self.targets.retain(|target| fence.allowed.contains(&target.provider));
            if self.targets.is_empty() {
                return Err(refusal(first.trim_end_matches('/'), fence));
            }
            self.fences.push(fence.project.written.clone());
        }
        Ok(self)
    }
}

fn refusal(target: &str, fence: &Fence) -> Failure {
    let allowed: Vec<String> = fence.allowed.iter().map(|provider| format!("`{provider}/*`")).collect();
    let message = format!(
        "nothing was sent to `{target}`, because the fence `{}` keeps this work on the models {}; pick one of those, or \
         change `fences` in the config",
        fence.project.written,
        allowed.join(", ")
    );
    Failure::new(FailureKind::Auth, message)
}
