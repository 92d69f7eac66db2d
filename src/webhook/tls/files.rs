//! Certificates that someone else puts on disk.
//!
//! The files are polled and compared, which sees an edit in place and the symlink swap of a
//! Secret's volume alike. A change that does not load leaves the last good one in use.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use tracing::{info, warn};

use super::{Tls, certificates};
use crate::syntax::without_bom;

const INTERVAL: Duration = Duration::from_secs(1);

/// Loads the certificate and key, and keeps reloading them.
pub fn serve(tls: &Arc<Tls>, certificate: PathBuf, key: PathBuf) -> anyhow::Result<()> {
    follow(tls, "the certificate", [certificate, key], |tls, [certificate, key]| {
        // The PEM reader's errors can quote the file.
        let key = PrivateKeyDer::from_pem_slice(without_bom(key))
            .ok()
            .context("there is no unencrypted PEM private key")?;
        tls.serve(certificates(certificate)?, key)
    })
}

/// Loads the authorities that clients must have a certificate from, and keeps reloading them.
pub fn require_clients(tls: &Arc<Tls>, authorities: PathBuf) -> anyhow::Result<()> {
    follow(tls, "the client CA", [authorities], |tls, [pem]| tls.require_clients_of(pem))
}

fn follow<const N: usize>(
    tls: &Arc<Tls>,
    what: &'static str,
    paths: [PathBuf; N],
    load: fn(&Tls, &[Vec<u8>; N]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let tls = tls.clone();
    let from = paths.each_ref().map(|path| path.display().to_string()).join(" and ");
    let apply = move |contents: &Result<[Vec<u8>; N], String>| {
        tls.metrics.certificate_reads.inc();
        let contents =
            contents.as_ref().map_err(|error| anyhow::anyhow!("cannot load {what}: {error}"));
        let loaded = contents.and_then(|contents| {
            load(&tls, contents).with_context(|| format!("cannot load {what} from {from}"))
        });
        loaded.inspect_err(|_| tls.metrics.certificate_errors.inc())
    };
    let mut seen = read(&paths);
    apply(&seen)?;
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(INTERVAL).await;
            let contents = read(&paths);
            if contents != seen {
                match apply(&contents) {
                    Ok(()) => info!("reloaded {what}"),
                    Err(error) => {
                        warn!(error = format!("{error:#}"), "keeping {what} that is in use")
                    }
                }
                seen = contents;
            }
        }
    });
    Ok(())
}

fn read<const N: usize>(paths: &[PathBuf; N]) -> Result<[Vec<u8>; N], String> {
    let mut contents = [const { Vec::new() }; N];
    for (content, path) in contents.iter_mut().zip(paths) {
        *content = fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    Ok(contents)
}
