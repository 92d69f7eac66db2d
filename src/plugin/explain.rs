//! A failed call to the API server in one line, with what to ask for.

use anyhow::anyhow;
use http::StatusCode;

use crate::k8s::Error;

/// Whether RBAC has refused a call, and not a rule about its object.
pub(super) fn is_unauthorised(error: &Error) -> bool {
    error.is(StatusCode::FORBIDDEN) && refused_action(error).is_some()
}

/// A verb and a resource, such as `list serviceinstances`.
fn refused_action(error: &Error) -> Option<String> {
    let (_, rest) = message(error).split_once("\" cannot ")?;
    let (action, _) = rest.split_once(" in API group")?;
    Some(action.replace(" resource ", " ").replace('"', ""))
}

fn message(error: &Error) -> &str {
    if let Error::Status { status, .. } = error {
        status.message.as_deref().unwrap_or_default()
    } else {
        ""
    }
}

/// The error in words for somebody who orders services.
pub fn explain(error: anyhow::Error) -> anyhow::Error {
    let Some(cause) = error.downcast_ref::<Error>() else { return error };
    let text = message(cause);
    match (cause, refused_action(cause)) {
        (_, Some(action)) if action.contains("clusterservicebrokers") => {
            anyhow!("you may not {action}; the cluster's brokers are your platform team's")
        }
        (_, Some(action)) if action.contains("clusterservice") => {
            anyhow!(
                "you may not {action}; ask your platform team to set the chart's value userRoles.catalogReaders"
            )
        }
        (_, Some(action)) => match text.rsplit_once(" in the namespace ") {
            Some((_, namespace)) => anyhow!(
                "you may not {action} in namespace {namespace}; ask for the role edit there, or name another with -n"
            ),
            None => anyhow!(
                "you may not {action} in the whole cluster; name a namespace with -n, or ask for the role view"
            ),
        },
        _ if cause.is(StatusCode::UNAUTHORIZED) => {
            anyhow!("the cluster does not accept your login; log in again, or check --context")
        }
        _ if cause.is(StatusCode::NOT_FOUND)
            && (text.is_empty() || text.contains("requested resource")) =>
        {
            anyhow!(
                "this cluster has no Service Catalog; check --context, or ask your platform team to install it"
            )
        }
        _ if text.contains("failed calling webhook") => {
            anyhow!(
                "the catalog's webhook is down, so nothing can be changed; tell your platform team"
            )
        }
        (Error::NamespaceGone, _) => anyhow!("the namespace does not exist; name another with -n"),
        (Error::Transport(_) | Error::Timeout, _) => {
            anyhow!("{error:#}; check --context, and that kubectl reaches the cluster")
        }
        (Error::Status { .. }, _) if !text.is_empty() => {
            anyhow!("{}", text.split_once("denied the request: ").map_or(text, |(_, why)| why))
        }
        _ => error,
    }
}
