//! Key exchange on the curve P-521, which rustls does not offer. Under TLS 1.2 a server uses a P-521
//! certificate only if the client offers that.

use aws_lc_rs::agreement::{self, ECDH_P521, PrivateKey, PublicKey, UnparsedPublicKey};
use rustls::{
    Error, NamedGroup, PeerMisbehaved,
    crypto::{ActiveKeyExchange, SharedSecret, SupportedKxGroup},
};

/// The first byte of the only form of a point that TLS allows.
const UNCOMPRESSED: u8 = 4;

#[derive(Debug)]
pub struct P521;

struct Exchange(PrivateKey, PublicKey);

impl SupportedKxGroup for P521 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let private =
            PrivateKey::generate(&ECDH_P521).map_err(|_| Error::FailedToGetRandomBytes)?;
        let public = private.compute_public_key().map_err(|_| Error::FailedToGetRandomBytes)?;
        Ok(Box::new(Exchange(private, public)))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, theirs: &[u8]) -> Result<SharedSecret, Error> {
        let invalid = Error::from(PeerMisbehaved::InvalidKeyShare);
        if theirs.first() != Some(&UNCOMPRESSED) {
            return Err(invalid);
        }
        let theirs = UnparsedPublicKey::new(&ECDH_P521, theirs);
        agreement::agree(&self.0, theirs, invalid, |secret| Ok(secret.into()))
    }

    fn pub_key(&self) -> &[u8] {
        self.1.as_ref()
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sides_get_the_same_secret() {
        let [ours, theirs] = [(); 2].map(|()| P521.start().unwrap());
        let [our_key, their_key] = [&ours, &theirs].map(|side| side.pub_key().to_vec());
        let secrets = [ours.complete(&their_key).unwrap(), theirs.complete(&our_key).unwrap()];
        assert_eq!(secrets[0].secret_bytes(), secrets[1].secret_bytes());
        assert!(P521.start().unwrap().complete(&[UNCOMPRESSED; 133]).is_err());
    }
}
