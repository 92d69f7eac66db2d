use std::io::{Read, Write};

use xtask::harness::eventually;

use crate::fixture::{INSTANCES, Server, exchange, head, read_reply, review};

#[test]
fn a_body_over_the_limit_is_refused_with_its_uid() {
    let server = Server::start(&[]);
    let padded = |length: usize| {
        review(&format!(
            r#","parameters":{{"a":"{}"}}"#,
            "x".repeat(length - review(r#","parameters":{"a":""}"#).len())
        ))
    };
    assert_eq!(server.ask(INSTANCES, padded(8 << 20))["allowed"], true);

    let body = padded((8 << 20) + 1);
    let declared = head(&format!("Content-Length: {}", body.len())) + &body[..1000];
    let chunked = format!("{}{:x}\r\n{body}\r\n", head("Transfer-Encoding: chunked"), body.len());
    for request in [declared, chunked] {
        let mut stream = server.connect();
        stream.write_all(request.as_bytes()).unwrap();
        let reply = read_reply(&mut stream).unwrap();
        assert!(
            reply.contains(r#""uid":"r1","allowed":false"#) && reply.contains("limit of 8 MiB"),
            "{reply}"
        );
    }
    let mut stream = server.connect();
    stream.write_all(head("Content-Length: 99999999999").as_bytes()).unwrap();
    assert!(read_reply(&mut stream).unwrap().starts_with("HTTP/1.1 413"));
}

#[test]
fn large_bodies_share_a_budget_that_small_ones_do_not_need() {
    let server = Server::start(&[]);
    let request = head("Content-Length: 5000000")
        .replace(INSTANCES, &format!("{INSTANCES}?timeout=30s"))
        + &review("")[..100];
    let begin = || {
        let mut stream = server.connect();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    };
    let holders = [begin(), begin()];
    eventually("two bodies are held", || {
        anyhow::ensure!(
            server.pod.metric("controller_runtime_webhook_requests_in_flight", &[])? == 2.0
        );
        Ok(())
    })
    .unwrap();
    let mut third = begin();
    assert_eq!(server.ask(INSTANCES, review(""))["allowed"], true);
    let refusal = read_reply(&mut third).unwrap();
    assert!(
        refusal.contains("busy with other large reviews") && refusal.contains("connection: close")
    );

    drop(holders);
    let large = review(&format!(r#","parameters":{{"a":"{}"}}"#, "x".repeat(5_000_000)));
    assert_eq!(server.ask(INSTANCES, large)["allowed"], true);
}

#[test]
fn stalled_clients_are_cut_off_and_a_kept_or_spare_connection_is_not() {
    let server = Server::start(&[]);
    let mut spare = server.connect();
    spare.conn.complete_io(&mut spare.sock).unwrap();
    let mut kept = server.connect();
    exchange(&mut kept).unwrap();
    let mut in_handshake = server.tcp();
    let mut in_headers = server.connect();
    let mut in_body = server.connect();
    in_handshake.write_all(&[22, 3]).unwrap();
    in_headers.write_all(b"POST /mutating-serviceinstances HTTP/1.1\r\nHo").unwrap();
    in_body.write_all((head("Content-Length: 900") + &review("")[..100]).as_bytes()).unwrap();

    assert!(read_reply(&mut in_body).unwrap().contains("did not arrive whole and in time"));
    assert_eq!(in_handshake.read(&mut [0]).unwrap(), 0);
    assert_eq!(in_headers.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    for mut stream in [kept, spare] {
        assert!(exchange(&mut stream).unwrap().contains(r#""allowed":true"#));
    }
}

#[test]
fn a_flood_of_idle_connections_displaces_only_itself() {
    let server = Server::start(&[]);
    let mut kept = server.connect();
    exchange(&mut kept).unwrap();
    let probe_port = server.pod.probes.base.trim_start_matches("http://");
    let _flood: Vec<_> = (0..560)
        .map(|_| server.tcp())
        .chain((0..320).map(|_| std::net::TcpStream::connect(probe_port).unwrap()))
        .collect();

    assert!(exchange(&mut server.connect()).unwrap().contains(r#""allowed":true"#));
    assert!(exchange(&mut kept).unwrap().contains(r#""allowed":true"#));
    assert_eq!(
        xtask::harness::http::Http::new(server.pod.probes.base.clone(), None)
            .unwrap()
            .get("/readyz")
            .unwrap()
            .code,
        200
    );
    assert!(
        server.pod.metric("service_catalog_connections_dropped_total", &["displaced"]).unwrap()
            >= 50.0
    );
}

#[test]
fn more_callers_than_connections_all_get_their_answer() {
    let server = Server::start(&[]);
    server.mock.script.lock().hanging = true;
    let body = crate::fixture::review_with_secret();
    let head = head(&format!("Content-Length: {}", body.len()));
    let request = head.replace(INSTANCES, &format!("{INSTANCES}?timeout=6s")) + &body;
    std::thread::scope(|scope| {
        for _ in 0..700 {
            scope.spawn(|| {
                let mut stream = server.connect();
                stream.write_all(request.as_bytes()).unwrap();
                assert!(read_reply(&mut stream).unwrap().contains("did not answer in time"));
            });
        }
    });
}
