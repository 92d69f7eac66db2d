use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    sync::Arc,
    time::Duration,
};

use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use xtask::harness::{
    Pod, Scratch, free_port,
    pki::{Ca, Pair},
};

use crate::mock::Mock;

pub const INSTANCES: &str = "/validating-serviceinstances";

pub type Stream = StreamOwned<ClientConnection, TcpStream>;

pub struct Server {
    pub pod: Pod,
    pub mock: Mock,
    pub ca: Ca,
}

/// The command, with a certificate and a kubeconfig in `root`.
pub fn command(root: &Scratch, ca: &Ca, api_server: &str) -> Command {
    let pair = ca.issue().unwrap();
    root.write("certs/tls.crt", pair.certificate).unwrap();
    root.write("certs/tls.key", pair.key).unwrap();
    let config = json!({
        "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": api_server}}], "users": [{"name": "u", "user": {}}],
    });
    let mut command = Command::new(env!("CARGO_BIN_EXE_service-catalog"));
    command.env_clear().arg("webhook").arg("--cert-dir").arg(root.path("certs"));
    command.arg("--kubeconfig").arg(root.write("kubeconfig", config.to_string()).unwrap());
    command
}

impl Server {
    pub fn start(flags: &[&str]) -> Self {
        Self::beside(Mock::start(), flags)
    }

    pub fn beside(mock: Mock, flags: &[&str]) -> Self {
        let root = Scratch::new().unwrap();
        let ca = Ca::new("first").unwrap();
        let pod =
            Pod::run(command(&root, &ca, &mock.server.url).args(flags), free_port(), root).unwrap();
        pod.wait_until_ready().unwrap();
        Self { pod, mock, ca }
    }

    /// The `response` to a review.
    pub fn ask(&self, path: &str, review: impl std::fmt::Display) -> Value {
        self.pod.webhooks.post(path, review).unwrap().ok().unwrap()["response"].take()
    }

    pub fn tcp(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.pod.port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }

    pub fn connect(&self) -> Stream {
        self.connect_with(client(&self.ca, rustls::ALL_VERSIONS, None))
    }

    pub fn connect_with(&self, config: ClientConfig) -> Stream {
        StreamOwned::new(
            ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap(),
            self.tcp(),
        )
    }
}

pub fn client(
    ca: &Ca,
    versions: &[&'static SupportedProtocolVersion],
    identity: Option<Pair>,
) -> ClientConfig {
    let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(der(&ca.pem())).unwrap();
    let builder = ClientConfig::builder_with_provider(service_catalog::serve::provider())
        .with_protocol_versions(versions);
    let builder = builder.unwrap().with_root_certificates(roots);
    match identity {
        None => builder.with_no_client_auth(),
        Some(pair) => builder
            .with_client_auth_cert(
                vec![der(&pair.certificate)],
                PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap(),
            )
            .unwrap(),
    }
}

/// The review of a new instance, with these fields added to its spec. The UID comes before the
/// object, as the API server has it.
pub fn review(spec: &str) -> String {
    format!(
        r#"{{"apiVersion":"admission.k8s.io/v1","request":{{
        "uid":"r1","operation":"CREATE","namespace":"team","name":"db",
        "kind":{{"group":"servicecatalog.k8s.io","version":"v1beta1","kind":"ServiceInstance"}},
        "userInfo":{{"username":"bob"}},
        "object":{{"metadata":{{"name":"db","generation":1}},
        "spec":{{"serviceClassName":"c","servicePlanName":"p"{spec}}}}}}}}}"#
    )
}

/// A review that needs an access review.
pub fn review_with_secret() -> String {
    review(r#","parametersFrom":[{"secretKeyRef":{"name":"s","key":"k"}}]"#)
}

pub fn head(framing: &str) -> String {
    format!(
        "POST {INSTANCES} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n{framing}\r\n\r\n"
    )
}

/// Sends an ordinary review over HTTP/1.1 and returns the whole reply.
pub fn exchange(stream: &mut Stream) -> std::io::Result<String> {
    let body = review("");
    write!(stream, "{}{body}", head(&format!("Content-Length: {}", body.len())))?;
    read_reply(stream)
}

pub fn read_reply(stream: &mut Stream) -> std::io::Result<String> {
    let mut reply = String::new();
    let mut byte = [0];
    while !reply.ends_with("\r\n\r\n") {
        stream.read_exact(&mut byte)?;
        reply.push(byte[0].into());
    }
    let length = reply
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "))
        .unwrap()
        .parse()
        .unwrap();
    stream.take(length).read_to_string(&mut reply)?;
    Ok(reply)
}
