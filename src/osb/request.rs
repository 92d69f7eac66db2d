//! The requests.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use percent_encoding::utf8_percent_encode;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::{proof::Proof, syntax::URL_RESERVED};

const PLATFORM: &str = "kubernetes";

/// What a request asks for. The names are those in the metric's `method` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Method {
    GetCatalog,
    ProvisionInstance,
    UpdateInstance,
    DeprovisionInstance,
    PollLastOperation,
    Bind,
    Unbind,
    PollBindingLastOperation,
    GetBinding,
    GetInstance,
}

impl Method {
    pub fn verb(self) -> http::Method {
        match self {
            Self::ProvisionInstance | Self::Bind => http::Method::PUT,
            Self::UpdateInstance => http::Method::PATCH,
            Self::DeprovisionInstance | Self::Unbind => http::Method::DELETE,
            _ => http::Method::GET,
        }
    }
}

/// A request, without the broker's address. Its body can hold secrets, so it is not `Debug`.
#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub query: String,
    pub body: Option<Bytes>,
    /// The value of the originating identity header.
    pub identity: Option<String>,
    /// Whether the broker may answer 202.
    pub accepts_incomplete: bool,
}

/// The instance or binding that a request is about.
#[derive(Clone)]
pub struct Target {
    pub instance_id: String,
    pub binding_id: Option<String>,
    pub service_id: String,
    pub plan_id: String,
    pub accepts_incomplete: bool,
    /// The user on whose behalf the request is made, as JSON.
    pub user: Option<String>,
}

/// Where an instance is.
pub struct Context<'c> {
    pub cluster_id: &'c str,
    pub namespace: &'c str,
    pub namespace_uid: &'c str,
    pub instance_name: &'c str,
}

/// What an update asks for.
#[derive(Default)]
pub struct Update<'u> {
    /// The plan to be on. Some brokers need it even if it stays the same.
    pub plan_id: &'u str,
    pub parameters: Option<&'u RawValue>,
    /// The maintenance version to move to, and the one that the instance has. Either may be empty.
    pub version: &'u str,
    pub previous_version: &'u str,
}

#[serde_with::apply(Option => #[serde(skip_serializing_if = "Option::is_none")])]
#[derive(Default, Serialize)]
struct Body<'b> {
    service_id: &'b str,
    plan_id: &'b str,
    organization_guid: Option<&'b str>,
    space_guid: Option<&'b str>,
    bind_resource: Option<serde_json::Value>,
    predecessor_binding_id: Option<&'b str>,
    maintenance_info: Option<serde_json::Value>,
    previous_values: Option<serde_json::Value>,
    context: serde_json::Value,
    parameters: Option<&'b RawValue>,
}

fn maintenance_info(version: &str) -> Option<serde_json::Value> {
    (!version.is_empty()).then(|| serde_json::json!({"version": version}))
}

impl Request {
    /// Asks for the catalog.
    pub fn catalog() -> Self {
        Self {
            method: Method::GetCatalog,
            path: "/v2/catalog".into(),
            query: String::new(),
            body: None,
            identity: None,
            accepts_incomplete: false,
        }
    }
}

impl Target {
    /// Whether an ID can stand in a URL. No escaping keeps `.` and `..` from changing the path.
    pub fn is_usable_id(id: &str) -> bool {
        !matches!(id, "" | "." | "..")
    }

    /// Provisions the instance. The maintenance version may be empty.
    pub fn provision(
        &self,
        context: &Context<'_>,
        parameters: Option<&RawValue>,
        version: &str,
    ) -> Request {
        let body = Body {
            parameters,
            maintenance_info: maintenance_info(version),
            organization_guid: Some(context.cluster_id),
            space_guid: Some(context.namespace_uid),
            ..self.body(context)
        };
        self.change(Method::ProvisionInstance, &[], Some(&body))
    }

    /// Creates the binding, perhaps as the successor of another.
    pub fn bind(
        &self,
        context: &Context<'_>,
        parameters: Option<&RawValue>,
        predecessor: Option<&str>,
    ) -> Request {
        let body = Body {
            parameters,
            bind_resource: Some(serde_json::json!({"app_guid": context.namespace_uid})),
            predecessor_binding_id: predecessor,
            ..self.body(context)
        };
        self.change(Method::Bind, &[], Some(&body))
    }

    /// Updates the instance. The target's plan is its present one.
    pub fn update(&self, context: &Context<'_>, update: &Update<'_>) -> Request {
        let mut previous =
            serde_json::json!({"service_id": self.service_id, "plan_id": self.plan_id});
        if let Some(info) = maintenance_info(update.previous_version) {
            previous["maintenance_info"] = info;
        }
        let body = Body {
            plan_id: update.plan_id,
            parameters: update.parameters,
            maintenance_info: maintenance_info(update.version),
            previous_values: Some(previous),
            ..self.body(context)
        };
        self.change(Method::UpdateInstance, &[], Some(&body))
    }

    /// Deprovisions the instance, or removes the binding.
    pub fn delete(&self, _: Proof) -> Request {
        self.change(self.pick(Method::DeprovisionInstance, Method::Unbind), &self.ids(), None)
    }

    /// Asks how an operation is going.
    pub fn poll(&self, operation: Option<&str>) -> Request {
        let method = self.pick(Method::PollLastOperation, Method::PollBindingLastOperation);
        let operation =
            operation.filter(|token| !token.is_empty()).map(|token| ("operation", token));
        let mut request = self.request(method, self.ids().into_iter().chain(operation));
        request.path += "/last_operation";
        request
    }

    /// Asks for the instance, or for the binding's credentials.
    pub fn fetch(&self) -> Request {
        Request {
            identity: None,
            ..self.request(self.pick(Method::GetInstance, Method::GetBinding), [])
        }
    }

    fn pick(&self, of_instance: Method, of_binding: Method) -> Method {
        if self.binding_id.is_some() { of_binding } else { of_instance }
    }

    fn ids(&self) -> [(&str, &str); 2] {
        [("service_id", &self.service_id), ("plan_id", &self.plan_id)]
    }

    fn body(&self, context: &Context<'_>) -> Body<'_> {
        let context = serde_json::json!({
            "platform": PLATFORM,
            "namespace": context.namespace,
            "clusterid": context.cluster_id,
            "instance_name": context.instance_name,
        });
        Body { service_id: &self.service_id, plan_id: &self.plan_id, context, ..Body::default() }
    }

    fn change(&self, method: Method, query: &[(&str, &str)], body: Option<&Body<'_>>) -> Request {
        let incomplete = self.accepts_incomplete.then_some(("accepts_incomplete", "true"));
        Request {
            body: body.and_then(|body| serde_json::to_vec(body).ok()).map(Bytes::from),
            accepts_incomplete: self.accepts_incomplete,
            ..self.request(method, query.iter().copied().chain(incomplete))
        }
    }

    fn request<'q>(
        &self,
        method: Method,
        query: impl IntoIterator<Item = (&'q str, &'q str)>,
    ) -> Request {
        let encode = |text: &str| utf8_percent_encode(text, URL_RESERVED).to_string();
        let mut path = format!("/v2/service_instances/{}", encode(&self.instance_id));
        if let Some(binding) = &self.binding_id {
            path += &format!("/service_bindings/{}", encode(binding));
        }
        let pairs = query.into_iter().map(|(name, value)| format!("{name}={}", encode(value)));
        let identity = |user| format!("{PLATFORM} {}", BASE64_STANDARD.encode(user));
        Request {
            method,
            path,
            query: pairs.collect::<Vec<_>>().join("&"),
            body: None,
            identity: self.user.as_ref().map(identity),
            accepts_incomplete: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_stay_inside_their_part_of_the_url() {
        let target = Target {
            instance_id: "a/../b#c".into(),
            binding_id: Some("d?e;f".into()),
            service_id: "s&t=1".into(),
            plan_id: "p +".into(),
            accepts_incomplete: true,
            user: None,
        };
        let request = target.poll(None);
        assert_eq!(
            request.path,
            "/v2/service_instances/a%2F..%2Fb%23c/service_bindings/d%3Fe%3Bf/last_operation"
        );
        assert_eq!(request.query, "service_id=s%26t%3D1&plan_id=p%20%2B");
    }
}
