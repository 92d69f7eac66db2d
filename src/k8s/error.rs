//! Why a call to the API server failed, and whether to try it again.

use std::{error::Error as StdError, iter, time::Duration};

use http::{StatusCode, header::InvalidHeaderValue};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The message is the API server's, and may name objects that a tenant must not hear of.
    #[error("the API server answered {code}: {}", status.message.as_deref().unwrap_or_default())]
    Status { code: StatusCode, status: Box<Status>, retry_after: Option<Duration> },
    /// A 404 for a write to an object that may well exist.
    #[error("its namespace does not exist, so it cannot be written; create the namespace again")]
    NamespaceGone,
    #[error("cannot reach the API server: {0}")]
    Transport(String),
    #[error("the API server did not answer in time")]
    Timeout,
    #[error("the API server's answer is too large")]
    TooLarge,
    #[error("the API server's answer is not what was asked for")]
    Malformed,
    #[error("the API server could not evaluate the access review: {0}")]
    AccessUndecided(String),
    #[error("cannot make the request: {0}")]
    Request(String),
}

impl Error {
    /// An error as if the API server had answered with this code.
    pub fn status(code: StatusCode) -> Self {
        Self::Status { code, status: Box::default(), retry_after: None }
    }

    /// Whether the API server answered with this code.
    pub fn is(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Status { code, .. } if *code == wanted)
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Status { .. } if self.is_object_too_large() => false,
            Self::Status { code, status, .. } => {
                // Our own webhook denies with this cause when one of its lookups fails.
                let mut causes =
                    status.details.iter().flat_map(|details| details.causes.iter().flatten());
                code.is_server_error()
                    || *code == StatusCode::TOO_MANY_REQUESTS
                    || causes.any(|cause| cause.reason.as_deref() == Some("InternalError"))
            }
            Self::Transport(_) | Self::Timeout | Self::AccessUndecided(_) => true,
            Self::NamespaceGone | Self::TooLarge | Self::Malformed | Self::Request(_) => false,
        }
    }

    /// Whether the object is too large to be stored. The API server passes etcd's refusal on as a
    /// 500 with no reason, so only its words tell.
    pub fn is_object_too_large(&self) -> bool {
        let Self::Status { code, status, .. } = self else { return false };
        let message = status.message.as_deref().unwrap_or_default();
        let words = ["etcdserver: request is too large", "message larger than max"];
        *code == StatusCode::PAYLOAD_TOO_LARGE
            || (code.is_server_error() && words.iter().any(|words| message.contains(words)))
    }

    /// The least time to wait before another try, as the API server asks.
    pub fn retry_after(&self) -> Duration {
        if let Self::Status { retry_after: Some(pause), .. } = self {
            *pause
        } else {
            Duration::ZERO
        }
    }

    /// The cause, in words that are safe to show to any requester.
    pub fn summary(&self) -> String {
        match self {
            Self::Status { code, .. } => format!("the API server answered {code}"),
            Self::Transport(_) | Self::Request(_) => {
                "the webhook cannot reach the API server".into()
            }
            Self::AccessUndecided(_) => {
                "the API server could not evaluate the access review".into()
            }
            other => other.to_string(),
        }
    }

    /// The message, if a webhook or an admission policy has denied the write.
    pub fn denial(&self) -> Option<&str> {
        let Self::Status { code, status, .. } = self else { return None };
        status
            .message
            .as_deref()
            .filter(|message| code.is_client_error() && message.contains(" denied "))
    }

    /// The cause, without any value of the object that was written. An admission policy's message
    /// and a validation error can both quote one, so only the fields that they name are kept.
    pub fn without_values(&self) -> String {
        let Self::Status { code, status, .. } = self else { return self.to_string() };
        let causes = status.details.iter().flat_map(|details| details.causes.iter().flatten());
        let fields: Vec<_> = causes.filter_map(|cause| cause.field.as_deref()).take(10).collect();
        let fields =
            if fields.is_empty() { String::new() } else { format!(" ({})", fields.join(", ")) };
        match status.message.as_deref().unwrap_or_default().split_once(" denied ") {
            Some((who, _)) => format!("{who} denied the request{fields}"),
            None if matches!(code.as_u16(), 400 | 422) => format!("{}{fields}", self.summary()),
            None => self.to_string(),
        }
    }

    /// The error for a call that got no answer.
    pub(super) fn from_kube(error: &kube::Error) -> Self {
        let causes = iter::successors(Some(error as &dyn StdError), |&cause| cause.source());
        match causes.last() {
            Some(root) if root.is::<InvalidHeaderValue>() => Self::Request(
                "the token holds a line break or another control character; remove it from the \
                 kubeconfig's token or from the end of its tokenFile"
                    .into(),
            ),
            root => Self::Transport(root.unwrap_or(error).to_string()),
        }
    }
}

/// Turns a 404 into `None`.
pub fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
        other => other.map(Some),
    }
}
