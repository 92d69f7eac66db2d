use std::net::{TcpListener, TcpStream};

use serde_json::json;
use xtask::harness::{Pod, Scratch, eventually, free_port, pki::Ca};

use crate::fixture::{Server, command};

#[test]
fn the_originals_arguments_are_taken() {
    let chart = "--secure-port 8443 --healthz-server-bind-port 8081 -v 10 --feature-gates \
        OriginatingIdentity=true --feature-gates ServicePlanDefaults=false";
    let others = "--v=2 -v=3 --feature_gates=DryRun=true,AllBeta=false --logtostderr \
        --alsologtostderr=false --log_dir /tmp";
    let server = Server::start(&[chart, others].join(" ").split(' ').collect::<Vec<_>>());
    assert!(server.pod.process.log().contains("--log-dir has no effect"));
    for path in ["/healthz", "/healthz/ping", "/livez", "/healthz/ready", "/readyz"] {
        assert_eq!(server.pod.probes.get(path).unwrap().text, "ok");
    }
    for base in [&server.pod.webhooks.base, &server.pod.probes.base, &server.pod.scrape.base] {
        let elsewhere = format!("127.0.0.2:{}", base.rsplit(':').next().unwrap());
        assert!(TcpStream::connect(elsewhere).is_err(), "--bind-address holds for {base}");
    }
}

#[test]
fn each_mistake_gets_one_line() {
    let root = Scratch::new().unwrap();
    let ca = Ca::new("ca").unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("--secure-port={}", taken.local_addr().unwrap().port());
    let broken = format!(
        "--kubeconfig={}",
        root.write("broken", "users: [{name: u, user: {token: hunter2}\n").unwrap().display()
    );
    for (flags, words) in [
        (&["--secure-prot=1"][..], "similar argument exists: '--secure-port'"),
        (&["--secure-port=99999"], "--secure-port"),
        (&["--feature-gates=Teleport=true"], "no such feature gate"),
        (&["--tls-cert-file=a"], "--tls-private-key-file"),
        (&["--cert-dir=/nowhere"], "/nowhere/tls.crt: No such file"),
        (
            &["--tls-cert-file=/dev/null", "--tls-private-key-file=/dev/null"],
            "no unencrypted PEM private key",
        ),
        (&["--secure-port=8443", "--healthz-server-bind-port=8443"], "must differ"),
        (&[&taken], "(--secure-port): Address already in use"),
        (&["--kubeconfig=/nowhere"], "/nowhere"),
        (&[&broken], "not a valid kubeconfig"),
    ] {
        let mut command = command(&root, &ca, "http://127.0.0.1:1");
        command.args([
            "--bind-address=127.0.0.1",
            "--secure-port=0",
            "--healthz-server-bind-port=0",
            "--controller-manager-metrics-bind-port=0",
        ]);
        let done = command.args(flags).output().unwrap();
        let said = String::from_utf8(done.stderr).unwrap();
        assert!(
            !done.status.success()
                && said.lines().count() == 1
                && said.contains(words)
                && !said.contains("hunter2"),
            "{flags:?}: {said}"
        );
    }
}

#[test]
fn with_no_api_server_it_is_alive_and_not_ready() {
    let root = Scratch::new().unwrap();
    let pod = Pod::run(
        &mut command(&root, &Ca::new("ca").unwrap(), &format!("http://127.0.0.1:{}", free_port())),
        free_port(),
        root,
    )
    .unwrap();
    eventually("it is alive", || pod.probes.get("/healthz")?.ok()).unwrap();
    let ready = pod.probes.get("/healthz/ready").unwrap();
    assert!(
        ready.code == 503
            && ready.text.contains("CRDs have not been listed")
            && ready.text.contains("cache of serviceinstances"),
        "{ready:?}"
    );
}

#[test]
fn a_kubeconfig_or_proxy_that_cannot_be_used_is_explained() {
    let root = Scratch::new().unwrap();
    let data = |name: &str| xtask::repo("tests/data/client-certificates").join(name);
    let closed = format!("127.0.0.1:{}", free_port());
    let token_file = root.write("token", "hunter2\n").unwrap();
    let kubeconfig = root.path("kubeconfig").display().to_string();
    let with_gap = format!("{}:{kubeconfig}", root.path("absent").display());
    let proxy = format!("http://me:hunter2@{closed}");
    let pair = |name: &str| {
        json!({
            "client-certificate": data(&format!("{name}.crt")),
            "client-key": data(&format!("{name}.key")),
        })
    };
    for (scheme, user, variable, words) in [
        ("", json!({}), None, "begin it with https://"),
        ("https://", json!({"tokenFile": token_file}), None, "the token holds a line break"),
        ("https://", json!({"token": "hunter2\n"}), None, "the token holds a line break"),
        ("https://", pair("rsa-1024"), None, "RSA of 2048 bits or more"),
        ("https://", pair("version-1"), None, "version 1"),
        (
            "https://",
            json!({}),
            Some(("KUBECONFIG", &*with_gap)),
            "every file in $KUBECONFIG must exist",
        ),
        ("https://", json!({}), Some(("HTTPS_PROXY", &*proxy)), "NO_PROXY"),
        (
            "https://",
            json!({}),
            Some(("HTTPS_PROXY", &proxy["http://".len()..])),
            "must begin with http://",
        ),
    ] {
        let config = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {
                "server": format!("{scheme}{closed}"),
                "insecure-skip-tls-verify": true,
            }}],
            "users": [{"name": "u", "user": user}],
        });
        root.write("kubeconfig", config.to_string()).unwrap();
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_service-catalog"));
        let done = command
            .env_clear()
            .env("KUBECONFIG", &kubeconfig)
            .envs(variable)
            .arg("storage-migrate")
            .output()
            .unwrap();
        let said = String::from_utf8(done.stderr).unwrap();
        assert!(
            done.status.code() == Some(1) && said.contains(words) && !said.contains("hunter2"),
            "{words}: {said}"
        );
    }
}

#[test]
fn no_command_takes_the_flags_of_another() {
    for (line, words) in [
        ("backup --skip ServiceInstance/a/b", "--skip"),
        ("cut-over --keep 2", "--keep"),
        ("restore --delete-source", "--delete-source"),
        ("undelete --drill", "--drill"),
        (
            "migration --action backup --cut-over --delete-source --skip ServiceInstance/a/b",
            "for a restore",
        ),
        ("migration --action backup --outside-owners drop", "for a restore"),
        ("migration --action backup --delete-source", "for a cut-over"),
        ("migration --action backup --cut-over --keep 2", "without a cut-over"),
        ("migration --action restore --cut-over", "for a cut-over"),
        ("migration --action deploy-blocker --undelete", "for a restore"),
    ] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_service-catalog"));
        let done = command
            .args(line.split(' '))
            .args(["--storage-path=x", "--kubeconfig=/nowhere"])
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&done.stderr);
        assert!(done.status.code() == Some(2) && said.contains(words), "{line}: {said}");
    }
}
