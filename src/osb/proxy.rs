//! Which calls go through a proxy. The environment is read as Go reads it.

use std::{env, net::IpAddr};

use reqwest::{NoProxy, Proxy, Url};

pub fn from_environment() -> Proxy {
    let [http, https, exceptions] = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].map(|name| {
        let values = [name, &name.to_lowercase()].map(|name| env::var(name).ok());
        values.into_iter().flatten().find(|value| !value.is_empty())
    });
    let exceptions = exceptions.unwrap_or_default();
    // reqwest knows address ranges, but neither `*.example.com` nor ports.
    let ranges = NoProxy::from_string(&exceptions);
    let choose = move |url: &Url| {
        let proxy = if url.scheme() == "https" { &https } else { &http };
        proxy.clone().filter(|_| !is_direct(url, &exceptions))
    };
    Proxy::custom(choose).no_proxy(ranges)
}

fn is_direct(url: &Url, exceptions: &str) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let matches = |exception: &str| {
        let (name, port) = split_port(exception.trim());
        let name = name.trim_matches(['[', ']']);
        let domain = name.trim_start_matches('*').trim_start_matches('.');
        let is_below = !domain.is_empty() && host.ends_with(&format!(".{domain}"));
        (host == name || is_below) && (port.is_none() || port == url.port_or_known_default())
    };
    host == "localhost"
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        || exceptions.to_lowercase().split(',').any(matches)
}

/// An IPv6 address has a port only after its bracket.
fn split_port(exception: &str) -> (&str, Option<u16>) {
    match exception.rsplit_once(':').map(|(name, port)| (name, port.parse())) {
        Some((name, Ok(port))) if name.ends_with(']') || !name.contains(':') => (name, Some(port)),
        _ => (exception, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exceptions_mean_what_they_mean_in_go() {
        let exceptions = "*.Example.com, broker:8080,*.svc:443,10.0.0.7:81,[fd00::1]:82,fd00::2,";
        for (url, wanted) in [
            ("http://a.b.example.com:1", true),
            ("http://example.com", false),
            ("http://notexample.com", false),
            ("http://broker:8080", true),
            ("http://eu.broker:8080", true),
            ("http://broker", false),
            ("https://db.svc", true),
            ("http://db.svc", false),
            ("http://10.0.0.7:81", true),
            ("http://10.0.0.7", false),
            ("http://[fd00::1]:82", true),
            ("http://[fd00::1]", false),
            ("http://[fd00::2]", true),
            ("http://[::1]", true),
            ("http://localhost:3", true),
        ] {
            assert_eq!(is_direct(&url.parse().unwrap(), exceptions), wanted, "{url}");
        }
    }
}
