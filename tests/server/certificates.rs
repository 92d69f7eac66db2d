use std::{fs, os::unix::fs::symlink};

use xtask::harness::{Scratch, eventually, pki::Ca};

use crate::fixture::{Server, client, exchange};

fn is_trusted_by(server: &Server, ca: &Ca) -> anyhow::Result<()> {
    Ok(exchange(&mut server.connect_with(client(ca, rustls::ALL_VERSIONS, None))).map(drop)?)
}

#[test]
fn a_swapped_certificate_is_served_and_a_broken_one_is_not() {
    let volume = Scratch::new().unwrap();
    let publish = |version: &str, certificate: &str, key: &str| {
        volume.write(&format!("{version}/a.crt"), certificate).unwrap();
        volume.write(&format!("{version}/a.key"), key).unwrap();
        symlink(version, volume.path("..new")).unwrap();
        fs::rename(volume.path("..new"), volume.path("..data")).unwrap();
    };
    let [first, second] = ["first", "second"].map(|name| Ca::new(name).unwrap());
    let [old, new] = [&first, &second].map(|ca| ca.issue().unwrap());
    publish("1", &old.certificate, &old.key);
    let [certificate, key] =
        ["a.crt", "a.key"].map(|name| volume.path("..data").join(name).display().to_string());
    let server = Server::start(&["--tls-cert-file", &certificate, "--tls-private-key-file", &key]);
    is_trusted_by(&server, &first).unwrap();

    publish("2", &new.certificate, &old.key);
    eventually("the mismatch is seen", || {
        anyhow::ensure!(
            server.pod.metric("certwatcher_read_certificate_errors_total", &[])? == 1.0
        );
        Ok(())
    })
    .unwrap();
    is_trusted_by(&server, &first).unwrap();

    let from_windows = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    publish("3", &from_windows(&new.certificate), &from_windows(&new.key));
    eventually("the new pair is served", || is_trusted_by(&server, &second)).unwrap();
}

#[test]
fn a_client_ca_keeps_strangers_out() {
    let files = Scratch::new().unwrap();
    let [clients, successor] = ["clients", "successor"].map(|name| Ca::new(name).unwrap());
    let server = Server::start(&[
        "--client-ca-file",
        files.write("ca.crt", clients.pem()).unwrap().to_str().unwrap(),
    ]);
    let call = |ca: Option<&Ca>| {
        exchange(&mut server.connect_with(client(
            &server.ca,
            rustls::ALL_VERSIONS,
            ca.map(|ca| ca.issue().unwrap()),
        )))
    };
    assert!(call(Some(&clients)).is_ok() && call(None).is_err() && call(Some(&successor)).is_err());
    files.write("ca.crt", successor.pem()).unwrap();
    eventually("the new CA counts", || Ok(call(Some(&successor))?)).unwrap();
}
