//! Codex's other routes, and the way out to the backend.

use ferrodex_testkit::{Caller, Purpose, Rig, Route, login};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::guards::{connect, exchange};
use crate::{idle_rig, rig, rig_with};

#[tokio::test]
async fn other_routes_reach_the_backend_alone_with_the_login() {
    let rig = rig().await;
    let caller = rig.caller().header("x-future", "1").header("connection", "x-hop").header("x-hop", "1");
    for route in ["/alpha/search", "/images/generations?n=1", "/realtime/calls", "/not/yet/invented"] {
        let reply = caller.post(&format!("/v1{route}"), r#"{"model": "chat/m"}"#).await;
        assert_eq!((reply.status, reply.json()), (200, json!({"output": "relayed"})));
        let sent = rig.native.requests(Purpose::Other).pop().unwrap();
        assert_eq!((&*sent.path, &*sent.raw), (&*format!("/codex{route}"), r#"{"model": "chat/m"}"#));
        assert_eq!(sent.header("authorization"), format!("Bearer {}", login(Rig::ACCOUNT)));
        assert_eq!([sent.header("x-future"), sent.header("x-hop")], ["1", ""]);
    }
    assert!(Route::ROUTED.iter().all(|route| rig.upstream(*route).requests(Purpose::Other).is_empty()));
}

#[tokio::test]
async fn unknown_routes_and_paths_that_climb_go_nowhere() {
    let rig = rig().await;
    let reply = Caller::bare(rig.origin()).get("/v1/x").await;
    assert_eq!((reply.status, &reply.error()["message"]), (404, &json!("Unknown endpoint: GET /v1/x")));
    assert_eq!(rig.caller().post("/v1/responses/resp_1/cancel", "{}").await.status, 404);
    assert_eq!(rig.caller().post("/healthz", "{}").await.error()["code"], "method_not_allowed");
    for path in ["/v1/images/../../x", "/v1/images/%2e%2e/responses"] {
        let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n");
        assert!(exchange(connect(&rig).await, request.as_bytes()).await.contains("invalid_path"), "{path}");
    }
    assert!(rig.native.requests(Purpose::Other).is_empty());
}

#[tokio::test]
async fn environment_proxy_carries_all_but_loopback() {
    let mut rig = idle_rig().await;
    rig.env.push(("HTTP_PROXY".into(), rig.backup.origin().into()));
    rig.start().await;
    assert_eq!(rig.caller().post("/v1/alpha/search", "{}").await.status, 200);
    assert!(rig.backup.requests(Purpose::Other).is_empty());

    rig.stop().await;
    rig.config["providers"]["openai"] = json!({"adapter": "openai-responses", "authMode": "key", "baseUrl": "http://far.invalid/v1",
        "allowHttp": true, "apiKey": "sk-far"});
    rig.start().await;
    assert_eq!(rig.caller().post("/v1/alpha/search", "{}").await.error()["message"], "No such route.");
    let sent = rig.backup.requests(Purpose::Other).pop().unwrap();
    let headers = ["host", "authorization", "chatgpt-account-id", "content-type"].map(|name| sent.header(name));
    assert_eq!(headers, ["far.invalid", "Bearer sk-far", "", "application/json"]);
}

/// A proxy whose backend is a bare socket, with `request` sent to it: the client's end, the backend's, and the head.
/// `KEY` in the request stands for the client key `a`.
async fn bare_backend(request: &str) -> (Rig, TcpStream, BufReader<TcpStream>, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let rig = rig_with(|config| config["providers"]["openai"]["baseUrl"] = url.into()).await;
    let request = request.replace("KEY", &crate::keys::issue(&rig, "a", &[]).await);
    let mut client = connect(&rig).await;
    client.write_all(request.as_bytes()).await.unwrap();
    let mut backend = BufReader::new(ferrodex_testkit::within("the relay", listener.accept()).await.unwrap().0);
    let head = read_head(&mut backend).await;
    (rig, client, backend, head)
}

async fn read_head(stream: &mut BufReader<TcpStream>) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut head).await.unwrap(), 0, "{head}");
    }
    head
}

#[tokio::test]
async fn voice_socket_is_tunnelled_both_ways_until_its_key_is_revoked() {
    let upgrade = "connection: upgrade\r\nupgrade: websocket\r\n";
    let keys = "sec-websocket-key: k\r\nx-ferrodex-api-key: KEY\r\n";
    let request = format!("GET /v1/realtime HTTP/1.1\r\nhost: localhost\r\n{upgrade}{keys}\r\n");
    let (rig, client, mut backend, head) = bare_backend(&request).await;
    assert!(head.starts_with("GET /realtime ") && head.contains("sec-websocket-key: k"), "{head}");
    backend
        .write_all(format!("HTTP/1.1 101 Go\r\n{upgrade}sec-websocket-accept: a\r\n\r\nv").as_bytes())
        .await
        .unwrap();
    let mut client = BufReader::new(client);
    assert!(read_head(&mut client).await.contains("sec-websocket-accept: a"));
    client.write_all(b"^").await.unwrap();
    assert_eq!([client.read_u8().await.unwrap(), backend.read_u8().await.unwrap()], *b"v^");
    rig.run(&["key", "revoke", "a"]).await.ok();
    assert!(ferrodex_testkit::within("the tunnel's end", client.read_u8()).await.is_err());
}

#[tokio::test]
async fn redirect_goes_back_to_the_client_unfollowed() {
    let request = "GET /v1/alpha/x HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n";
    let (rig, client, mut backend, _) = bare_backend(request).await;
    let redirect = format!("HTTP/1.1 307 Go\r\nlocation: {}/x\r\ncontent-length: 0\r\n\r\n", rig.backup.origin());
    backend.write_all(redirect.as_bytes()).await.unwrap();
    assert!(exchange(client, b"").await.starts_with("HTTP/1.1 307"));
    assert!(rig.backup.requests(Purpose::Other).is_empty());
}

#[tokio::test]
async fn backend_that_hangs_up_is_named() {
    let request = "GET /v1/alpha/x HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n";
    let (_rig, client, backend, _) = bare_backend(request).await;
    drop(backend);
    let reply = exchange(client, b"").await;
    assert!(reply.starts_with("HTTP/1.1 502") && reply.contains("could not reach the provider `openai`"), "{reply}");
}
