//! Which certificates a broker may present.

use std::sync::{Arc, LazyLock};

use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    },
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use x509_parser::{parse_x509_certificate, public_key::PublicKey};

use super::p521::P521;
use crate::syntax::without_bom;

const MIN_RSA_BITS: usize = 2048;

/// What a broker's certificate is checked against.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Trust {
    /// The system's certificate authorities.
    System,
    /// Only these, as PEM.
    Bundle(Vec<u8>),
    /// Any certificate is accepted.
    Anything,
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    roots: Option<Arc<RootCertStore>>,
    bundle: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

fn store(certificates: Vec<CertificateDer<'static>>) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots.into()
}

pub fn config(trust: &Trust, crypto: Arc<CryptoProvider>) -> Result<ClientConfig, String> {
    static SYSTEM: LazyLock<Arc<RootCertStore>> =
        LazyLock::new(|| store(rustls_native_certs::load_native_certs().certs));
    let mut bundle = Vec::new();
    let roots = match trust {
        Trust::Anything => None,
        Trust::System => Some(SYSTEM.clone()),
        Trust::Bundle(pem) => {
            bundle.extend(CertificateDer::pem_slice_iter(without_bom(pem)).flatten());
            if bundle.is_empty() {
                return Err("its caBundle holds no PEM certificate".into());
            }
            Some(store(bundle.clone()))
        }
    };
    let algorithms = crypto.signature_verification_algorithms;
    let mut crypto = Arc::unwrap_or_clone(crypto);
    crypto.kx_groups.push(&P521);
    let builder = ClientConfig::builder_with_provider(crypto.into())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    let verifier = Arc::new(Verifier { roots, bundle, algorithms });
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            check_key(certificate)?;
            // `openssl req -x509` marks a self-signed certificate as a CA. Go accepts that from a
            // server, and rustls does not.
            if self.bundle.contains(certificate) {
                check_validity(certificate, now)?;
            } else {
                let algorithms = self.algorithms.all;
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    roots,
                    intermediates,
                    now,
                    algorithms,
                )
                .map_err(|error| self.find_cause(error, certificate, intermediates))?;
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_trusting(|| {
            verify_tls12_signature(message, certificate, signed, &self.algorithms)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_trusting(|| {
            verify_tls13_signature(message, certificate, signed, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// rustls refuses some certificates that Go accepts, in words that do not say why.
    fn find_cause(
        &self,
        error: Error,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
    ) -> Error {
        let is_ca = parse_x509_certificate(certificate).is_ok_and(|(_, parsed)| parsed.is_ca());
        if is_ca {
            let words = "its certificate is marked as a CA; issue it one with CA:FALSE, or put this \
                         very certificate into caBundle";
            return Error::General(words.into());
        }
        let is_about_signature = matches!(
            error,
            Error::InvalidCertificate(
                CertificateError::BadSignature
                    | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. }
            )
        );
        let mut issuers = intermediates.iter().chain(&self.bundle).filter(|_| is_about_signature);
        issuers.find_map(|issuer| check_key(issuer).err()).unwrap_or(error)
    }

    /// A signature proves nothing if any certificate will do, and checking it would refuse old ones.
    fn unless_trusting(
        &self,
        verify: impl FnOnce() -> Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.roots.is_some() { verify() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}

fn check_key(certificate: &[u8]) -> Result<(), Error> {
    if let Ok((_, parsed)) = parse_x509_certificate(certificate)
        && let Ok(PublicKey::RSA(key)) = parsed.public_key().parsed()
        // The leading zero is only there to mark the number as positive.
        && let bits @ ..MIN_RSA_BITS = 8 * key.modulus.iter().skip_while(|byte| **byte == 0).count()
    {
        return Err(Error::General(format!(
            "its certificate, or that of its CA, has an RSA key of {bits} bits; issue one with at \
             least {MIN_RSA_BITS}"
        )));
    }
    Ok(())
}

/// What has gone wrong, and what to do about it.
pub fn explain(error: &Error) -> String {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    match error {
        Error::General(words) => words,
        Error::AlertReceived(HandshakeFailure | InsufficientSecurity) => {
            "it refuses the TLS handshake. It must offer ECDHE with AES-GCM or ChaCha20, since CBC \
             ciphers and RSA key exchange are declined, and must not require a client certificate"
        }
        Error::AlertReceived(ProtocolVersion) | Error::PeerIncompatible(_) => {
            "it must speak TLS 1.2 or 1.3, with ECDHE and with AES-GCM or ChaCha20"
        }
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "its certificate is from an unknown issuer; put that CA into caBundle"
        }
        Error::InvalidCertificate(CertificateError::UnsupportedSignatureAlgorithmContext { .. }) => {
            "its certificate is signed with a declined algorithm, such as SHA-1; issue one with SHA-256"
        }
        Error::InvalidMessage(_) => "it does not speak TLS on this port; check its URL",
        _ => return error.to_string(),
    }
    .into()
}

fn check_validity(certificate: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let (_, parsed) =
        parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let validity = parsed.validity();
    match now.as_secs() as i64 {
        now if now < validity.not_before.timestamp() => Err(CertificateError::NotValidYet),
        now if now > validity.not_after.timestamp() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}
