//! The samples on the release's `/metrics` page.

use std::collections::HashMap;

use ferrodex_testkit::eventually;

use super::installation::{Installation, OPERATOR_KEY};
use super::{Features, assert_still_offered, release_text};

/// Reads both Prometheus's text format and OpenMetrics. No label value in these tests has a comma or a space.
fn features(page: &str) -> Features {
    let declarations = page.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    let types: HashMap<&str, &str> = declarations.map(|line| line.split_once(' ').unwrap()).collect();
    let mut features = Features::new();
    for line in page.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let series = line.split(' ').next().unwrap();
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        // A histogram is declared without the suffix of its samples, and in OpenMetrics so is a counter.
        let mut families =
            ["", "_total", "_bucket", "_sum", "_count"].into_iter().filter_map(|end| name.strip_suffix(end));
        let kind = families.find_map(|family| types.get(family)).unwrap_or(&"untyped");
        features.insert(format!("{name} belongs to a {kind}"));
        for label in labels.trim_end_matches('}').split_terminator(',') {
            let (label, value) = label.split_once('=').unwrap();
            let mut value = value.trim_matches('"').to_owned();
            if label == "le" {
                // OpenMetrics writes the bound 1 as 1.0.
                value = value.parse::<f64>().unwrap().to_string();
            }
            features.insert(format!("{name} has {label}={value}"));
        }
    }
    features
}

async fn page_after_traffic() -> String {
    let mut installation = Installation::empty().await;
    installation.start().await;
    installation.send_traffic().await;
    // A turn may be counted after its reply has been sent, but it is always counted before it is logged.
    eventually("the failed turn to be logged", async || {
        installation.run("logs --failed --json").await.ok().json()[0].is_object()
    })
    .await;
    installation.caller(OPERATOR_KEY).get("/metrics").await.body
}

#[tokio::test]
async fn every_sample_keeps_its_name_type_labels_and_buckets() {
    let current = features(&page_after_traffic().await);
    assert_still_offered("/metrics", &features(&release_text("metrics.txt")), &current);
}

#[test]
fn a_page_in_openmetrics_offers_the_same_as_one_in_the_text_format() {
    let text = "# TYPE a_total counter\na_total{kind=\"x\"} 1\n# TYPE b histogram\nb_bucket{le=\"1\"} 1\nb_sum 2\n";
    let open =
        "# TYPE a counter\na_total{kind=\"x\"} 1\n# TYPE b histogram\nb_sum{} 2.0\nb_bucket{le=\"1.0\"} 1\n# EOF\n";
    assert_eq!(features(text), features(open));
}
