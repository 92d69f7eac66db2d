//! The managed certificate authority, and its form in a Secret.

use std::{ops::Range, time::Duration};

use anyhow::{Context, ensure};
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use time::OffsetDateTime;

/// How far the clocks of a cluster's API servers may differ.
const SKEW: Duration = Duration::from_secs(3600);

/// A CA whose key we have.
#[derive(Clone)]
pub struct Authority {
    pub certificate: CertificateDer<'static>,
    pub validity: Range<OffsetDateTime>,
    key: String,
}

/// A serving certificate.
pub struct Leaf {
    pub certificate: CertificateDer<'static>,
    pub key: PrivateKeyDer<'static>,
    pub validity: Range<OffsetDateTime>,
}

impl Authority {
    pub fn generate(now: OffsetDateTime, lifetime: Duration) -> anyhow::Result<Self> {
        let mut params = CertificateParams::default();
        // A name of its own lets a verifier pick the right one from a bundle of several.
        let name = format!("service-catalog-webhook-ca-{:08x}", rand::random::<u32>());
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        (params.not_before, params.not_after) = (now - SKEW, now + lifetime);
        let key = KeyPair::generate()?;
        let certificate = params.self_signed(&key)?.der().clone();
        Ok(Self { validity: validity(&certificate)?, certificate, key: key.serialize_pem() })
    }

    /// A certificate for these names, with a key that never leaves the process.
    pub fn issue(
        &self,
        names: &[String],
        now: OffsetDateTime,
        lifetime: Duration,
    ) -> anyhow::Result<Leaf> {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, "service-catalog-webhook");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        (params.not_before, params.not_after) = (now - SKEW, self.validity.end.min(now + lifetime));
        let issuer = Issuer::from_ca_cert_der(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &issuer)?.der().clone();
        Ok(Leaf {
            validity: validity(&certificate)?,
            certificate,
            key: PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        })
    }

    /// The authorities in a Secret's `ca.crt` and `ca.key`, which list them in the same order.
    pub fn read_all(certificates: &[u8], keys: &[u8]) -> anyhow::Result<Vec<Self>> {
        let certificates = super::certificates(certificates).context("ca.crt")?;
        let keys = pem::parse_many(keys).ok().context("ca.key is damaged")?;
        ensure!(keys.len() == certificates.len(), "ca.crt and ca.key do not pair up");
        let pair = |(certificate, key): (CertificateDer<'static>, Pem)| {
            let key = KeyPair::try_from(key.contents()).context("ca.key is damaged")?;
            let (_, parsed) =
                x509_parser::parse_x509_certificate(&certificate).context("ca.crt is damaged")?;
            ensure!(
                parsed.public_key().raw == key.subject_public_key_info(),
                "ca.key does not fit ca.crt"
            );
            Ok(Self { validity: validity(&certificate)?, certificate, key: key.serialize_pem() })
        };
        certificates.into_iter().zip(keys).map(pair).collect()
    }

    /// The `ca.crt` and `ca.key` for these authorities.
    pub fn write_all(authorities: &[Self]) -> [String; 2] {
        let certificates = to_pem(authorities.iter().map(|authority| &authority.certificate));
        [certificates, authorities.iter().map(|authority| &*authority.key).collect()]
    }
}

/// Certificates as one PEM text.
pub fn to_pem<'c>(certificates: impl IntoIterator<Item = &'c CertificateDer<'static>>) -> String {
    let blocks: Vec<_> =
        certificates.into_iter().map(|der| Pem::new("CERTIFICATE", der.to_vec())).collect();
    blocks
        .iter()
        .map(|block| pem::encode_config(block, EncodeConfig::new().set_line_ending(LineEnding::LF)))
        .collect()
}

/// The time in which a certificate is valid.
pub fn validity(certificate: &CertificateDer<'_>) -> anyhow::Result<Range<OffsetDateTime>> {
    let (_, parsed) =
        x509_parser::parse_x509_certificate(certificate).context("the certificate is damaged")?;
    Ok(parsed.validity().not_before.to_datetime()..parsed.validity().not_after.to_datetime())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn authorities_survive_their_secret_and_bound_their_leaves() {
        let now = OffsetDateTime::from_unix_timestamp(1_800_000_000).unwrap();
        let made = [60, 600]
            .map(|seconds| Authority::generate(now, Duration::from_secs(seconds)).unwrap());
        let [certificates, keys] = Authority::write_all(&made);
        let read = Authority::read_all(certificates.as_bytes(), keys.as_bytes()).unwrap();
        let expiry = |authority: &Authority| {
            authority
                .issue(&["a.b.svc".into()], now, Duration::from_secs(100))
                .unwrap()
                .validity
                .end
                - now
        };
        assert_eq!(read.iter().map(|ca| expiry(ca).whole_seconds()).collect::<Vec<_>>(), [60, 100]);

        let [_, swapped] = Authority::write_all(&[made[1].clone(), made[0].clone()]);
        let error = Authority::read_all(certificates.as_bytes(), swapped.as_bytes()).err().unwrap();
        assert_eq!(error.to_string(), "ca.key does not fit ca.crt");
    }
}
