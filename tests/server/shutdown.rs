use std::io::Write;

use xtask::harness::eventually;

use crate::fixture::{Server, exchange, head, read_reply, review};

#[test]
fn sigterm_turns_readiness_off_and_serves_on() {
    let mut server = Server::start(&["--shutdown-delay=1h"]);
    let mut kept = server.connect();
    assert!(!exchange(&mut kept).unwrap().contains("connection: close"));
    server.pod.process.signal("SIGTERM").unwrap();
    eventually("it is unready", || {
        anyhow::ensure!(server.pod.probes.get("/readyz")?.text.contains("shutting down"));
        Ok(())
    })
    .unwrap();
    assert_eq!(server.pod.probes.get("/healthz").unwrap().code, 200);
    for stream in [&mut kept, &mut server.connect()] {
        let reply = exchange(stream).unwrap();
        assert!(
            reply.contains("connection: close") && reply.contains(r#""allowed":true"#),
            "{reply}"
        );
    }
    server.pod.process.signal("SIGTERM").unwrap();
    assert!(server.pod.process.wait().unwrap().success());
}

#[test]
fn requests_under_way_are_answered_before_the_end() {
    let mut server = Server::start(&["--shutdown-delay=0"]);
    let body = review("");
    let mut streams: Vec<_> = (0..20).map(|_| server.connect()).collect();
    for stream in &mut streams {
        write!(stream, "{}{}", head(&format!("Content-Length: {}", body.len())), &body[..50])
            .unwrap();
    }
    eventually("all have begun", || {
        anyhow::ensure!(
            server.pod.metric("controller_runtime_webhook_requests_in_flight", &[])? == 20.0
        );
        Ok(())
    })
    .unwrap();
    server.pod.process.signal("SIGTERM").unwrap();
    eventually("the port is closed", || {
        anyhow::ensure!(std::net::TcpStream::connect(("127.0.0.1", server.pod.port)).is_err());
        Ok(())
    })
    .unwrap();
    for stream in &mut streams {
        stream.write_all(&body.as_bytes()[50..]).unwrap();
        assert!(read_reply(stream).unwrap().contains(r#""allowed":true"#));
    }
    assert!(server.pod.process.wait().unwrap().success());
    assert!(server.pod.process.log().trim_end().ends_with("stopped"));
}
