//! A blocking HTTP client for the API server and for the server's own ports.

use std::{fmt::Display, time::Duration};

use anyhow::ensure;
use serde_json::Value;
use ureq::{
    Agent, http,
    tls::{Certificate, TlsConfig},
};

/// One server, and the headers that every request to it gets.
#[derive(Clone)]
pub struct Http {
    agent: Agent,
    pub base: String,
    headers: Vec<(&'static str, String)>,
}

/// A response, whatever its status code.
#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub text: String,
    pub warnings: Vec<String>,
}

impl Http {
    /// A client that trusts this CA or, with none, does not check the certificate.
    pub fn new(base: String, ca: Option<&str>) -> anyhow::Result<Self> {
        let roots = ca.map(|pem| Certificate::from_pem(pem.as_bytes())).transpose()?;
        let tls = TlsConfig::builder()
            .disable_verification(ca.is_none())
            .root_certs(roots.into())
            .unversioned_rustls_crypto_provider(service_catalog::serve::provider())
            .build();
        let config =
            Agent::config_builder().tls_config(tls).proxy(None).http_status_as_error(false);
        Ok(Self {
            agent: config.timeout_global(Some(Duration::from_secs(60))).build().into(),
            base,
            headers: Vec::new(),
        })
    }

    #[must_use]
    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name, value.to_owned()));
        client
    }

    /// The same client, impersonating a user.
    #[must_use]
    pub fn as_user(&self, user: &str) -> Self {
        self.with_header("Impersonate-User", user)
    }

    pub fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: impl Display,
    ) -> anyhow::Result<Reply> {
        let mut request =
            http::Request::builder().method(method).uri(format!("{}{path}", self.base));
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let mut response =
            self.agent.run(request.header("Content-Type", content_type).body(body.to_string())?)?;
        let warnings = response.headers().get_all("Warning").iter();
        let warnings =
            warnings.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()).collect();
        let text = response.body_mut().with_config().limit(u64::MAX).read_to_string()?;
        Ok(Reply { code: response.status().as_u16(), text, warnings })
    }

    pub fn get(&self, path: &str) -> anyhow::Result<Reply> {
        self.send("GET", path, "application/json", "")
    }

    pub fn post(&self, path: &str, body: impl Display) -> anyhow::Result<Reply> {
        self.send("POST", path, "application/json", body)
    }

    pub fn put(&self, path: &str, body: impl Display) -> anyhow::Result<Reply> {
        self.send("PUT", path, "application/json", body)
    }

    /// A merge patch.
    pub fn patch(&self, path: &str, body: impl Display) -> anyhow::Result<Reply> {
        self.send("PATCH", path, "application/merge-patch+json", body)
    }

    /// A server-side apply.
    pub fn apply(&self, path: &str, body: impl Display) -> anyhow::Result<Reply> {
        self.send(
            "PATCH",
            &format!("{path}?fieldManager=harness&force=true"),
            "application/apply-patch+yaml",
            body,
        )
    }

    /// The sum of a metric's series whose labels hold all these pieces, such as
    /// `kind="ServicePlan"`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> anyhow::Result<f64> {
        let text = self.get("/metrics")?.text;
        let named = |line: &&str| {
            line.split(['{', ' ']).next() == Some(name)
                && labels.iter().all(|label| line.contains(label))
        };
        text.lines()
            .filter(named)
            .map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?))
            .sum()
    }

    pub fn delete(&self, path: &str) -> anyhow::Result<Reply> {
        self.send("DELETE", path, "application/json", "")
    }
}

impl Reply {
    /// The body, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    /// The body of a success.
    pub fn ok(&self) -> anyhow::Result<Value> {
        ensure!(self.code < 300, "HTTP {}: {:.2000}", self.code, self.text);
        Ok(self.json())
    }

    /// The field and the reason of each cause of a denial.
    pub fn causes(&self) -> Vec<(String, String)> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let status = self.json();
        let causes = status["details"]["causes"].as_array().into_iter().flatten();
        causes.map(|cause| (text(&cause["field"]), text(&cause["reason"]))).collect()
    }
}
