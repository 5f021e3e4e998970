//! The groups of paths that the listener treats differently, before a request is routed.

/// Whether `path` is a health check, which needs no client key.
pub(crate) fn is_health_check(path: &str) -> bool {
    matches!(path, "/healthz" | "/readyz")
}

/// Whether `path` is one that a monitor or a load balancer asks of each replica, at the replica's own address.
pub(crate) fn is_monitoring(path: &str) -> bool {
    is_health_check(path) || matches!(path, "/metrics" | "/api/status")
}

/// Whether `path` belongs to the dashboard, whose routes check the admin token instead of a client key.
pub(crate) fn is_dashboard(path: &str) -> bool {
    matches!(
        path.split('/').nth(1),
        Some("" | "requests" | "threads" | "keys" | "providers" | "routing" | "learned" | "assets" | "api")
    )
}
