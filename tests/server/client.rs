//! The client of the API server, against one that answers from a list.

use std::sync::Arc;

use axum::{
    Router,
    http::{StatusCode, Uri},
};
use k8s_openapi::api::core::v1::Secret;
use kube::api::WatchParams;
use parking_lot::Mutex;
use serde_json::{Value, json};
use service_catalog::k8s::{Client, Collection, Connection, Error};
use xtask::harness::{Loopback, Scratch};

/// Runs `work`, and returns the URLs that it asked for. An answer with the code 0 is a broken connection.
/// Once the answers have run out, calls hang.
fn calls(answers: Vec<(u16, Value)>, work: impl AsyncFnOnce(Client)) -> Vec<String> {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let answer = async move |uri: Uri| {
        seen.lock().push(uri.to_string());
        let answer = answers.get(seen.lock().len() - 1);
        let Some((code, body)) = answer else { return std::future::pending().await };
        (StatusCode::from_u16(*code).unwrap(), format!("{body}\n"))
    };
    let server = Loopback::serve(Router::new().fallback(answer)).unwrap();
    let scratch = Scratch::new().unwrap();
    let config = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": server.url}}],
    });
    let kubeconfig = scratch.write("kubeconfig", config.to_string()).ok();
    drop(service_catalog::serve::provider().as_ref().clone().install_default());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        work(Connection { kubeconfig, ..Default::default() }.client(None).await.unwrap()).await
    });
    calls.lock().clone()
}

#[test]
fn a_failed_watch_is_resumed_unless_etcd_has_gone_back() {
    let added = json!({"type": "ADDED", "object": {"metadata": {"resourceVersion": "6"}}});
    let at = |version: &str| (200, json!({"metadata": {"resourceVersion": version}}));
    let broken = (0, Value::Null);
    let answers = vec![(503, json!({})), (200, added), broken.clone(), at("9"), broken, at("2")];
    let calls = calls(answers, async |client| {
        let mut events = 0;
        let secrets = Collection::namespaced::<Secret>("");
        let error =
            client.watch(&secrets, WatchParams::default(), "5".into(), |_| events += 1).await;
        assert!(events == 1 && error.is(StatusCode::GONE), "{error}");
    });
    let wanted = ["Version=5", "Version=5", "Version=6", "limit=1", "Version=6", "limit=1"];
    assert_eq!(calls.len(), wanted.len());
    assert!(calls.iter().zip(wanted).all(|(call, wanted)| call.contains(wanted)), "{calls:?}");
}

#[test]
fn a_watch_that_hangs_while_it_is_resumed_is_given_up() {
    let calls = calls(vec![(503, json!({}))], async |client| {
        let secrets = Collection::namespaced::<Secret>("");
        let error = client.watch(&secrets, WatchParams::default(), "5".into(), |_| {}).await;
        assert!(matches!(error, Error::Timeout), "{error}");
    });
    assert_eq!(calls.len(), 2);
}

#[test]
fn no_name_can_change_a_url() {
    let calls = calls(Vec::new(), async |client| {
        for text in ["..", "a/b", "a?b", "a#b", "a%2Fb", "a b"] {
            let [good, bad] = ["team", text].map(Collection::namespaced::<Secret>);
            let patch = json!({});
            for call in [
                good.get(text),
                good.merge_patch(text, &patch),
                good.delete(text, None),
                bad.get("a"),
                bad.create(&patch),
            ] {
                assert!(client.call::<Value>(&call).await.unwrap_err().is(StatusCode::NOT_FOUND));
            }
            assert!(client.list(bad.all(), |_| {}).await.unwrap_err().is(StatusCode::NOT_FOUND));
        }
    });
    assert_eq!(calls, [""; 0]);
}
