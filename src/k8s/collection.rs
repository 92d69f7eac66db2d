//! Requests about the objects of one resource, made by kube's request builder.

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Resource,
    api::{
        ApiResource, DeleteParams, DynamicObject, GetParams, GroupVersionKind, ObjectMeta, Patch,
        PatchParams, PostParams, Preconditions,
    },
};
use serde::Serialize;
use serde_json::{Value, json};

use super::Error;
use crate::{
    api::{AnyKind, Key, Kind, StoredObject, policy},
    syntax::Name,
};

/// The field manager of our writes.
const MANAGER: &str = "service-catalog";

type Request = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// A request that can be sent any number of times, or the reason why it could not be made.
#[derive(Clone)]
pub struct Call(pub(super) Result<http::Request<Vec<u8>>, Error>);

impl Call {
    fn not_found() -> Self {
        Self(Err(Error::status(http::StatusCode::NOT_FOUND)))
    }

    /// A GET of a path that is no resource, such as `/version`.
    pub fn get(path: &str) -> Self {
        Self::from(http::Request::get(path).body(Vec::new()))
    }
}

impl<E: ToString> From<Result<http::Request<Vec<u8>>, E>> for Call {
    fn from(request: Result<http::Request<Vec<u8>>, E>) -> Self {
        Self(request.map_err(|error| Error::Request(error.to_string())))
    }
}

/// The objects of one resource: those in a namespace or, with an empty one, all of them.
///
/// A name or a namespace may be a tenant's text. One that could change the URL gets a 404 with no call.
#[derive(Clone, Debug)]
pub struct Collection {
    pub(super) requests: kube::core::Request,
    has_unsafe_namespace: bool,
    dry_run: bool,
    manager: Option<String>,
}

impl Collection {
    fn new<K: Resource>(dynamic_type: &K::DynamicType, namespace: &str) -> Self {
        let path =
            K::url_path(dynamic_type, Some(namespace).filter(|namespace| !namespace.is_empty()));
        let has_unsafe_namespace = !namespace.is_empty() && !Name::DnsLabel.fits(namespace);
        Self {
            requests: kube::core::Request::new(path),
            has_unsafe_namespace,
            dry_run: false,
            manager: None,
        }
    }

    /// One of the catalog's kinds. A cluster-scoped kind ignores the namespace.
    pub fn catalog(kind: Kind, namespace: &str) -> Self {
        Self::new::<StoredObject>(&kind, kind.namespace_for(namespace))
    }

    /// The collection that holds a catalog object.
    pub fn of(key: &Key) -> Self {
        Self::catalog(key.kind, &key.namespace)
    }

    /// Any kind that admission knows.
    pub fn any(kind: AnyKind, namespace: &str) -> Self {
        match kind {
            AnyKind::Catalog(kind) => Self::catalog(kind, namespace),
            AnyKind::Namespace => Self::cluster::<Namespace>(),
            AnyKind::Policy => {
                let name = GroupVersionKind::gvk(policy::GROUP, policy::VERSION, kind.name());
                Self::dynamic(&ApiResource::from_gvk_with_plural(&name, kind.plural()), "")
            }
        }
    }

    /// A built-in kind in a namespace.
    pub fn namespaced<K: Resource<DynamicType = ()>>(namespace: &str) -> Self {
        Self::new::<K>(&(), namespace)
    }

    /// A built-in kind that has no namespace.
    pub fn cluster<K: Resource<DynamicType = ()>>() -> Self {
        Self::new::<K>(&(), "")
    }

    /// A resource that was found at run time.
    pub fn dynamic(resource: &ApiResource, namespace: &str) -> Self {
        Self::new::<DynamicObject>(resource, namespace)
    }

    /// The URL path.
    pub fn path(&self) -> &str {
        &self.requests.url_path
    }

    /// The same collection, whose writes are only dry runs.
    #[must_use]
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// The same collection, whose writes name this field manager.
    #[must_use]
    pub fn managed_by(self, manager: impl Into<String>) -> Self {
        Self { manager: Some(manager.into()), ..self }
    }

    pub fn get(&self, name: &str) -> Call {
        self.named(name, self.requests.get(name, &GetParams::default()))
    }

    /// Reads only an object's metadata, so that no Secret's data is sent.
    pub fn get_metadata(&self, name: &str) -> Call {
        self.named(name, self.requests.get_metadata(name, &GetParams::default()))
    }

    pub fn create(&self, object: &impl Serialize) -> Call {
        self.with_body(object, |params, body| self.call(self.requests.create(params, body)))
    }

    pub fn replace(&self, name: &str, object: &impl Serialize) -> Call {
        self.with_body(object, |params, body| {
            self.named(name, self.requests.replace(name, params, body))
        })
    }

    pub fn replace_status(&self, name: &str, object: &impl Serialize) -> Call {
        self.with_body(object, |params, body| {
            self.named(name, self.requests.replace_subresource("status", name, params, body))
        })
    }

    pub fn merge_patch(&self, name: &str, patch: &impl Serialize) -> Call {
        self.named(name, self.requests.patch(name, &self.patch_params(), &Patch::Merge(patch)))
    }

    pub fn merge_patch_status(&self, name: &str, patch: &impl Serialize) -> Call {
        let (params, patch) = (self.patch_params(), Patch::Merge(patch));
        self.named(name, self.requests.patch_subresource("status", name, &params, &patch))
    }

    /// A JSON Patch of these operations.
    pub fn json_patch(&self, name: &str, operations: Vec<Value>) -> Call {
        match serde_json::from_value(operations.into()) {
            Ok(patch) => self.named(
                name,
                self.requests.patch(name, &self.patch_params(), &Patch::<()>::Json(patch)),
            ),
            Err(error) => Err(error).into(),
        }
    }

    /// A server-side apply that takes the fields from any other manager.
    pub fn force_apply(&self, name: &str, object: &impl Serialize) -> Call {
        self.named(
            name,
            self.requests.patch(name, &self.patch_params().force(), &Patch::Apply(object)),
        )
    }

    /// A server-side apply that conflicts with any other manager of the same fields.
    pub fn apply_as(&self, manager: &str, name: &str, object: &impl Serialize) -> Call {
        let params = PatchParams { field_manager: Some(manager.to_owned()), ..self.patch_params() };
        self.named(name, self.requests.patch(name, &params, &Patch::Apply(object)))
    }

    /// Deletes an object or, given a UID, only that very one.
    pub fn delete(&self, name: &str, uid: Option<&str>) -> Call {
        let preconditions =
            uid.map(|uid| Preconditions { uid: Some(uid.to_owned()), resource_version: None });
        let params =
            DeleteParams { dry_run: self.dry_run, preconditions, ..DeleteParams::default() };
        self.named(name, self.requests.delete(name, &params))
    }

    /// Deletes an object, and has the garbage collector leave what it owns.
    pub fn delete_alone(&self, name: &str, uid: &str) -> Call {
        let preconditions = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        self.named(
            name,
            self.requests.delete(name, &DeleteParams::orphan().preconditions(preconditions)),
        )
    }

    /// Deletes an object only if it has not changed since it was read.
    pub fn delete_unchanged(&self, read: &ObjectMeta) -> Call {
        let preconditions = Preconditions {
            uid: read.uid.clone(),
            resource_version: read.resource_version.clone(),
        };
        let params = DeleteParams::default().preconditions(preconditions);
        let name = read.name.as_deref().unwrap_or_default();
        self.named(name, self.requests.delete(name, &params))
    }

    /// The patch that takes our entry out of an object's `managedFields`, if it has one. While we
    /// manage a field, Helm's next server-side apply of that field conflicts with us.
    pub fn disown(&self, object: &ObjectMeta) -> Option<Call> {
        let mut managers = object.managed_fields.iter().flatten();
        let index = managers.position(|entry| entry.manager.as_deref() == Some(MANAGER))?;
        let path = format!("/metadata/managedFields/{index}");
        let operations = vec![
            json!({"op": "test", "path": format!("{path}/manager"), "value": MANAGER}),
            json!({"op": "remove", "path": path}),
        ];
        Some(self.json_patch(object.name.as_deref()?, operations))
    }

    /// The call for a request about the whole collection.
    pub(super) fn call(&self, request: Request) -> Call {
        if self.has_unsafe_namespace { Call::not_found() } else { request.into() }
    }

    /// The call for a request about one object.
    fn named(&self, name: &str, request: Request) -> Call {
        let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:@".contains(&byte);
        let is_name = (1..=253).contains(&name.len())
            && name.bytes().all(is_safe)
            && name != "."
            && name != "..";
        if is_name { self.call(request) } else { Call::not_found() }
    }

    fn patch_params(&self) -> PatchParams {
        PatchParams {
            dry_run: self.dry_run,
            ..PatchParams::apply(self.manager.as_deref().unwrap_or(MANAGER))
        }
    }

    fn with_body(
        &self,
        object: &impl Serialize,
        call: impl FnOnce(&PostParams, Vec<u8>) -> Call,
    ) -> Call {
        let params = PostParams { dry_run: self.dry_run, field_manager: self.manager.clone() };
        serde_json::to_vec(object)
            .map_or_else(|error| Err(error).into(), |body| call(&params, body))
    }
}
