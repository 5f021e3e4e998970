//! The pages of one replica on PostgreSQL, while another serves the turns.

use ferrodex_testkit::{Postgres, Team};

use super::*;

#[tokio::test]
async fn a_replicas_pages_follow_and_undo_what_the_other_did() {
    let Some(server) = Postgres::common() else { return };
    let Some(browser) = Browser::start().await else { return };
    let token = "the-operators-admin-token";
    let mut rig = idle_rig().await;
    rig.env = vec![("FERRODEX_ADMIN_TOKEN".into(), token.into())];
    rig.config["combos"]["main"] = combo_of_chat_and_backup();
    crate::keep_away_from_midnight(&mut rig);
    rig.config["spend"] = json!({"day": {"maxTokens": 1000}, "task": {"maxTokens": 2000}});
    let team = Team::start(rig, &server.database()).await;
    let caller = team.at(0, &team.issue("alpha", &[]).await).thread("the-long-thread");
    let history = [user("Begin."), agent_message(&forged()), user("Go on.")];
    caller.turn(Transport::Sse, NATIVE, &history).await.ok();
    team.rig.chat.script(Answer::error(429, "Slow down.").header("retry-after", "3600"));
    caller.turn(Transport::Sse, "combo/main", &[user("Go.")]).await.ok();

    browser.open(&format!("{}/#ticket={token}", team.origin(1))).await;
    browser.sees("Models, by cost").await;
    for (path, words) in [
        ("/requests?target=chat&thread=LONG", "failed over"),
        ("/threads?find=long", "Repaired"),
        ("/threads/one?id=the-long-thread", "message part withheld, in 1 turn"),
        ("/routing", "214 tokens of 2,000 tokens used"),
        ("/providers", "one of several replicas"),
        ("/learned", "rate limited (429)"),
    ] {
        browser.open(&format!("{}{path}", team.origin(1))).await;
        browser.sees(words).await;
    }
    browser.click("#refusals button").await;
    is_told(&browser, "Lifted 1 mark.").await;
    team.rig.native.take_sends();
    caller.turn(Transport::Sse, NATIVE, &history).await.ok();
    assert_eq!(team.rig.native.sends()[0].blobs().len(), 1);
}
