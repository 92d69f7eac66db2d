//! The client of brokers, against servers whose HTTP and TLS are as untidy as real ones'.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use flate2::{Compression, write::GzEncoder};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use service_catalog::{
    osb::{Client, Endpoint, Method, Options, Outcome, Request, Size, Trust, Verdict},
    serve::provider,
};
use uuid::Uuid;

const BOUND: &str = r#"{"Credentials": {"password": "hush"}}"#;

/// Makes one call to a server that does this with its connection.
async fn call(
    method: Method,
    trust: Option<Trust>,
    serve: impl FnOnce(TcpStream) + Send + 'static,
) -> Outcome {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let scheme = if trust.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", listener.local_addr().unwrap());
    thread::spawn(move || serve(listener.accept().unwrap().0));
    let endpoint = Endpoint { url, trust: trust.unwrap_or(Trust::Anything), api_version: None };
    let api_version = "2.14".parse().unwrap();
    let options = Options { timeout: Duration::from_secs(60), api_version, crypto: provider() };
    let request = Request { method, ..Request::catalog() };
    Client::new(&endpoint, &options).send(&request, None, Uuid::nil(), |_| async { None }).await
}

/// Reads a request with no body, sends these bytes and hangs up.
fn reply(stream: impl Read + Write, bytes: &[u8]) {
    let mut stream = BufReader::new(stream);
    if (&mut stream).lines().map_while(Result::ok).any(|line| line.is_empty()) {
        drop(stream.get_mut().write_all(bytes).and_then(|()| stream.get_mut().flush()));
    }
}

async fn over_http(method: Method, headers: &str, body: &[u8]) -> Outcome {
    let head = format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    let bytes = [head.as_bytes(), body].concat();
    call(method, None, move |stream| reply(stream, &bytes)).await
}

/// The body ends with the connection, and that without TLS's close_notify.
async fn over_tls(
    bundle: &str,
    certificate: CertificateDer<'static>,
    key: KeyPair,
    body: &str,
) -> Outcome {
    let key = provider().key_provider.load_private_key(key.into()).unwrap();
    let pair = SingleCertAndKey::from(CertifiedKey::new(vec![certificate], key));
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let config = builder.unwrap().with_no_client_auth().with_cert_resolver(Arc::new(pair));
    let bytes = format!("HTTP/1.0 201 Created\r\n\r\n{body}");
    let serve = move |stream| {
        reply(
            StreamOwned::new(ServerConnection::new(config.into()).unwrap(), stream),
            bytes.as_bytes(),
        )
    };
    call(Method::Bind, Some(Trust::Bundle(bundle.into())), serve).await
}

/// A CA as PEM, and a server's certificate and key. All use P-521 and SHA-512.
fn issue(is_ca: IsCa) -> (String, CertificateDer<'static>, KeyPair) {
    let key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap();
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "CA");
    let authority = CertifiedIssuer::self_signed(authority, key()).unwrap();
    let mut server = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    server.is_ca = is_ca;
    let key = key();
    (authority.pem(), server.signed_by(&key, &authority).unwrap().der().clone(), key)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

#[tokio::test]
async fn headers_and_encodings_that_go_accepts_are_accepted() {
    let many: String = (0..300).map(|number| format!("X-{number}: a\r\n")).collect();
    for (headers, body) in [
        ("Policy: a;\r\n   b\r\n", BOUND.into()),
        ("Server : old\r\nX Frame: none\r\n", BOUND.into()),
        (&many, BOUND.into()),
        ("", format!("\u{feff}{BOUND}").into_bytes()),
        ("Content-Encoding: gzip\r\n", gzip(BOUND)),
    ] {
        let outcome = over_http(Method::Bind, headers, &body).await;
        assert!(outcome.reply.has_credentials(), "{headers:.40}: {}", outcome.summary);
    }
    let outcome = over_http(Method::Unbind, "Content-Encoding: gzip\r\n", b"").await;
    assert_eq!(outcome.verdict, Verdict::Done, "{}", outcome.summary);
}

#[tokio::test]
async fn the_size_limit_counts_unpacked_bytes() {
    let packed = gzip(&(" ".repeat(2 << 20) + BOUND));
    let outcome = over_http(Method::Bind, "Content-Encoding: gzip\r\n", &packed).await;
    assert!(outcome.summary.ends_with("is larger than 1 MiB"), "{}", outcome.summary);
}

#[tokio::test]
async fn a_reply_without_close_notify_counts_if_its_json_is_whole() {
    for (body, verdict) in
        [(BOUND, Verdict::Done), (&BOUND[..20], Verdict::Doubtful), ("", Verdict::Doubtful)]
    {
        let (bundle, certificate, key) = issue(IsCa::NoCa);
        let outcome = over_tls(&bundle, certificate, key, body).await;
        assert_eq!(outcome.verdict, verdict, "{}", outcome.summary);
    }
}

#[tokio::test]
async fn what_is_declined_is_explained() {
    let weak = include_str!("data/client-certificates/rsa-1024.crt");
    let (_, stranger, key) = issue(IsCa::NoCa);
    for ((bundle, certificate, key), words) in [
        (issue(IsCa::Ca(BasicConstraints::Unconstrained)), "is marked as a CA"),
        ((weak.into(), stranger, key), "put that CA into caBundle"),
        (
            (
                weak.into(),
                CertificateDer::from_pem_slice(weak.as_bytes()).unwrap(),
                KeyPair::generate().unwrap(),
            ),
            "an RSA key of 1024 bits",
        ),
    ] {
        let summary = over_tls(&bundle, certificate, key, BOUND).await.summary;
        assert!(summary.contains(words), "{summary}");
    }
    // The alerts of a server that shares no cipher suite with us, and no version.
    for (alert, words) in
        [(40, "CBC ciphers and RSA key exchange are declined"), (70, "TLS 1.2 or 1.3")]
    {
        let serve = move |mut stream: TcpStream| {
            assert!(stream.read(&mut [0; 8192]).unwrap() > 0);
            stream.write_all(&[21, 3, 3, 0, 2, 2, alert]).unwrap();
        };
        let summary = call(Method::Bind, Some(Trust::Anything), serve).await.summary;
        assert!(summary.contains(words), "{summary}");
    }
}

#[tokio::test]
async fn a_reply_is_read_no_further_than_it_has_room_for() {
    let fetch = async |method, bytes: usize, grants: bool| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let answer = format!("HTTP/1.0 200 OK\r\n\r\n{{}}{}", " ".repeat(bytes - 2));
        thread::spawn(move || reply(listener.accept().unwrap().0, answer.as_bytes()));
        let endpoint = Endpoint { url, trust: Trust::Anything, api_version: None };
        let timeout = Duration::from_secs(if grants { 60 } else { 1 });
        let options = Options { timeout, api_version: "2.14".parse().unwrap(), crypto: provider() };
        let asked = std::sync::Mutex::new(Vec::new());
        let room = |size| {
            asked.lock().unwrap().push(size);
            async move { if grants { None } else { std::future::pending().await } }
        };
        let request = Request { method, ..Request::catalog() };
        let outcome =
            Client::new(&endpoint, &options).send(&request, None, Uuid::nil(), room).await;
        (outcome.verdict, asked.into_inner().unwrap())
    };
    use Size::*;
    for (bytes, sizes) in [
        (32 << 10, &[][..]),
        (1 << 20, &[Medium]),
        (4 << 20, &[Medium, Large]),
        (5 << 20, &[Medium, Large, Huge]),
    ] {
        assert_eq!(fetch(Method::GetCatalog, bytes, true).await, (Verdict::Done, sizes.to_vec()));
    }
    assert_eq!(fetch(Method::Bind, 1 << 20, true).await, (Verdict::Done, vec![Medium]));
    assert_eq!(fetch(Method::Bind, 1 << 20, false).await.0, Verdict::Retry);
}
