//! Edits to the config while the proxy runs.
#![cfg(unix)]

use std::fs;

use ferrodex_testkit::items::user;
use ferrodex_testkit::{Purpose, Rig};
use serde_json::json;

use crate::lifecycle::until;
use crate::rig;

async fn reported(rig: &Rig, words: &str) {
    until(words, || rig.printed().contains(words)).await;
}

#[tokio::test]
async fn an_edit_applies_and_a_broken_one_leaves_the_last_good_config_serving() {
    let mut rig = rig().await;
    rig.config["providers"]["extra"] = json!({"baseUrl": rig.backup.base_url()});
    rig.write_config();
    rig.backup.received(Purpose::Models, 1).await;
    rig.turn("extra/m", &[user("hi")]).await.ok();

    let file = rig.home().join("config.json");
    for (broken, words) in [("{\n\"port\": true}", "config.json: line 2: `port`"), ("", "is empty or gone")] {
        fs::write(&file, broken).unwrap();
        reported(&rig, words).await;
        rig.turn("extra/m", &[user("hi")]).await.ok();
        assert_eq!(fs::read_to_string(&file).unwrap(), broken);
    }

    rig.config["providers"]["extra"]["disabled"] = true.into();
    rig.config["port"] = 1.into();
    rig.write_config();
    reported(&rig, "after `ferrodex restart`").await;
    rig.turn("extra/m", &[user("hi")]).await.failed_with("disabled");
}
