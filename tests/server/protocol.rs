use std::{
    io::{Read, Write},
    sync::Arc,
};

use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;

use crate::fixture::{INSTANCES, Server, client, exchange, review};

#[test]
fn http_2_is_offered() {
    let server = Server::start(&[]);
    let mut config = client(&server.ca, rustls::ALL_VERSIONS, None);
    config.alpn_protocols = vec![b"h2".into()];
    let body = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let tcp = tokio::net::TcpStream::connect(("127.0.0.1", server.pod.port)).await.unwrap();
        let tls = tokio_rustls::TlsConnector::from(Arc::new(config))
            .connect("localhost".try_into().unwrap(), tcp)
            .await
            .unwrap();
        assert_eq!(tls.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(tls))
                .await
                .unwrap();
        tokio::spawn(connection);
        let large = review(&format!(r#","parameters":{{"a":"{}"}}"#, "x".repeat(2 << 20)));
        let request = http::Request::post(format!("https://localhost{INSTANCES}"))
            .header("content-type", "application/json");
        let response = sender
            .send_request(request.body(Full::new(bytes::Bytes::from(large))).unwrap())
            .await
            .unwrap();
        response.collect().await.unwrap().to_bytes()
    });
    assert_eq!(serde_json::from_slice::<Value>(&body).unwrap()["response"]["allowed"], true);
}

#[test]
fn tls_starts_at_1_2() {
    let server = Server::start(&[]);
    let tls_12 = |server: &Server| {
        exchange(&mut server.connect_with(client(&server.ca, &[&rustls::version::TLS12], None)))
    };
    assert!(tls_12(&server).unwrap().contains(r#""allowed":true"#));
    assert!(tls_12(&Server::start(&["--tls-min-version=VersionTLS13"])).is_err());
    assert!(tls_12(&Server::start(&["--tls-min-version=VersionTLS11"])).is_ok());

    let tls_11_hello =
        [&[22, 3, 1, 0, 45, 1, 0, 0, 41, 3, 2][..], &[7; 32], &[0, 0, 2, 0xc0, 0x09, 1, 0]]
            .concat();
    let mut stream = server.tcp();
    let mut answer = Vec::new();
    stream.write_all(&tls_11_hello).unwrap();
    stream.read_to_end(&mut answer).unwrap();
    assert_eq!((answer[0], answer[5]), (21, 2), "expected a fatal alert");
}

#[test]
fn what_is_no_json_post_is_refused_with_200() {
    let server = Server::start(&[]);
    let webhooks = &server.pod.webhooks;
    // The original's upgrade job polls this for a 200.
    assert_eq!(
        webhooks.get("/mutating-clusterserviceclasses").unwrap().ok().unwrap()["response"]["status"]
            ["code"],
        400
    );
    let response = webhooks
        .send("POST", INSTANCES, "text/plain", review(""))
        .unwrap()
        .ok()
        .unwrap()["response"]
        .take();
    assert_eq!((&response["uid"], &response["allowed"]), (&"r1".into(), &false.into()));
    assert_eq!(
        webhooks
            .send("POST", INSTANCES, "application/json; charset=utf-8", review(""))
            .unwrap()
            .json()["response"]["allowed"],
        true
    );
    assert_eq!(webhooks.post("/validating-serviceplans/status", "{}").unwrap().code, 404);
}

#[test]
fn a_warning_is_logged_and_a_dry_run_is_marked() {
    let server = Server::start(&["--log-format", "json"]);
    let mut warned: Value = serde_json::from_str(&review("")).unwrap();
    for is_dry_run in [false, true] {
        warned["request"]["dryRun"] = is_dry_run.into();
        assert!(server.ask(INSTANCES, warned.to_string())["warnings"].is_array());
    }
    let log = server.pod.process.log();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("warned")).collect();
    assert!(lines.iter().all(|line| line.contains("bob") && line.contains("matches")), "{log}");
    assert_eq!(
        Vec::from_iter(lines.iter().map(|line| line.contains(r#""dry_run":true"#))),
        [false, true]
    );
}

#[test]
fn a_denial_is_logged_once_and_counted() {
    for format in ["text", "json"] {
        let server = Server::start(&["--log-format", format, "-v", "10"]);
        let forged = review(
            r#","parameters":"hunter2","parametersFrom":[{"secretKeyRef":{"name":"s","key":"k"}}]"#,
        );
        assert_eq!(
            server.ask(INSTANCES, forged.replace("bob", r"bob\nINFO denied \u001b[2J"))["allowed"],
            false
        );
        assert_eq!(
            server.ask(INSTANCES, review(r#","parameters":{"password":"hunter2"}"#))["allowed"],
            true
        );

        let log = server.pod.process.log();
        let denials: Vec<_> = log.lines().filter(|line| line.contains("denied")).collect();
        assert!(
            denials.len() == 1
                && denials[0].contains("r1")
                && denials[0].contains("127.0.0.1")
                && denials[0].contains("spec.parameters"),
            "{log}"
        );
        assert!(!log.contains("hunter2") && !log.contains('\x1b'), "{log}");
        assert!(
            log.lines()
                .all(|line| serde_json::from_str::<Value>(line).is_ok() == (format == "json")),
            "{log}"
        );

        let metric = |name, labels: &[&str]| server.pod.metric(name, labels).unwrap();
        let denied = [
            r#"kind="ServiceInstance""#,
            r#"operation="CREATE""#,
            r#"verdict="denied""#,
            r#"reason="Invalid""#,
        ];
        assert_eq!(metric("service_catalog_reviews_total", &denied), 1.0);
        assert_eq!(
            metric("controller_runtime_webhook_requests_total", &[INSTANCES, r#"code="200""#]),
            2.0
        );
        assert_eq!(metric("controller_runtime_webhook_latency_seconds_count", &[INSTANCES]), 2.0);
        assert_eq!(metric("service_catalog_lookups_total", &["access", "answered"]), 1.0);
        assert_eq!(metric("service_catalog_ready", &[]), 1.0);
        assert!(metric("process_resident_memory_bytes", &[]) > 0.0);
    }
}
