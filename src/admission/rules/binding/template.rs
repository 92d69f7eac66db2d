//! `spec.secretTemplate`. Other controllers act on a Secret's type, labels and annotations, so whoever
//! chooses them must be allowed to create Secrets.

use crate::{
    admission::{
        Cause, Findings,
        rules::{Request, require},
    },
    api::{Binding, BindingSpec, GROUP, Permission, SecretTemplate},
    syntax::{Name, Path, Quoted, listed},
};

/// Kubernetes would fill a Secret of a service account's type with that account's token.
const TYPES: [&str; 5] = [
    "Opaque",
    "kubernetes.io/basic-auth",
    "kubernetes.io/dockerconfigjson",
    "kubernetes.io/ssh-auth",
    "kubernetes.io/tls",
];
const SERVICE_BINDING_TYPES: &str = "servicebinding.io/";
/// Half of Kubernetes' limit, which leaves room for the controller's and for others'.
const MAX_ANNOTATIONS: usize = 128 << 10;

fn path() -> Path {
    Path::spec("secretTemplate")
}

pub fn check(
    request: &Request<'_, '_>,
    new: &Binding<'_>,
    stored: Option<&BindingSpec<'_>>,
    out: &mut Findings,
) {
    let template = &*new.spec.secret_template;
    let absent = SecretTemplate::default();
    if template == stored.map_or(&absent, |stored| &stored.secret_template) {
        return;
    }
    check_type(template, stored, out);
    check_keys(template, out);
    // A restore has its own permission checked.
    if stored.is_none() && new.metadata.is_restore() {
        return;
    }
    let allowed = request.facts.may(Permission {
        verb: "create",
        version: "v1",
        resource: "secrets",
        namespace: request.namespace.into(),
        ..Permission::default()
    });
    if require(allowed, path, "check the permission to create Secrets", out) == Some(false) {
        let [user, namespace] = [&*request.user.username, request.namespace].map(Quoted);
        out.deny(
            path(),
            Cause::Forbidden,
            format!("user {user} may not create Secrets in namespace {namespace}"),
        );
    }
}

fn check_type(template: &SecretTemplate<'_>, stored: Option<&BindingSpec<'_>>, out: &mut Findings) {
    let r#type = template.secret_type();
    let is_known = TYPES.contains(&r#type)
        || (r#type.starts_with(SERVICE_BINDING_TYPES) && Name::Qualified.fits(r#type));
    if stored.is_some_and(|stored| stored.secret_template.secret_type() != r#type) {
        out.deny(
            path().key("type"),
            Cause::Forbidden,
            "cannot change; create another binding instead",
        );
    } else if !is_known {
        let message = format!(
            "{}: must be one of {}, or begin with {SERVICE_BINDING_TYPES}",
            Quoted(r#type),
            listed(TYPES, TYPES.len())
        );
        out.deny(path().key("type"), Cause::NotSupported, message);
    }
}

fn check_keys(template: &SecretTemplate<'_>, out: &mut Findings) {
    for (field, keys) in [("labels", &template.labels), ("annotations", &template.annotations)] {
        for (key, value) in &keys.0 {
            let path = || path().key(field).key(key);
            let is_ours = key.split_once('/').is_some_and(|(prefix, _)| prefix.ends_with(GROUP));
            if is_ours || key.starts_with("kubernetes.io/service-account.") {
                out.deny(path(), Cause::Forbidden, "this key is reserved");
            } else if out.check_name(Name::Qualified, key, path) && field == "labels" {
                out.check_name(Name::LabelValue, value, path);
            }
        }
    }
    let size: usize =
        template.annotations.0.iter().map(|(key, value)| key.len() + value.len()).sum();
    if size > MAX_ANNOTATIONS {
        out.deny(path().key("annotations"), Cause::TooLong, "must be at most 128 KiB in all");
    }
}
