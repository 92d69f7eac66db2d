//! Formats that the validator's library reads more strictly than brokers do. It refuses a host
//! such as `eu--replica.example.com` as bad Punycode, which RFC 1123 allows.

use crate::syntax::Name;

pub fn is_hostname(text: &str) -> bool {
    let text = text.strip_suffix('.').unwrap_or(text);
    text.len() <= 253
        && text.to_ascii_lowercase().split('.').all(|label| Name::DnsLabel.fits(label))
}

pub fn is_email(text: &str) -> bool {
    text.rsplit_once('@').is_some_and(|(local, host)| {
        let is_quoted = local.starts_with('"');
        let is_address = host.starts_with('[') && host.ends_with(']');
        !local.is_empty()
            && (is_quoted || !local.contains([' ', '@']))
            && (is_address || is_hostname(host))
    })
}
