//! ClusterServiceBroker and ServiceBroker.

use std::borrow::Cow;

use super::{
    Request, Rules,
    access::{self, Secret},
    counter,
    edits::{Edits, Parent},
    newer_fields,
};
use crate::{
    admission::{Cause, Findings},
    api::{Broker, BrokerSpec, Kind, Nanos, OrEmpty, Parsed, Scope, Status, Text, Tier},
    syntax::{Name, Path, Quoted, listed, selector},
};

const DEFAULT_RELIST: &str = "Duration";
/// The longest text of one list of catalog restrictions: room for 6,000 UUIDs.
const MAX_RESTRICTIONS: usize = 256 << 10;

impl<'a> Rules<'a> for BrokerSpec<'a> {
    type Status = Status<'a>;

    fn mutate(
        request: &Request<'_, 'a>,
        new: &mut Broker<'a>,
        old: Option<&Broker<'a>>,
        edits: &mut Edits,
        _: &mut Findings,
    ) {
        if new.spec.relist_behavior.is_empty() {
            edits.set(Parent::Spec, "relistBehavior", DEFAULT_RELIST);
        }

        if let Some(old) = old
            && counter::keeps_stored(new.spec.relist_requests, old.spec.relist_requests)
        {
            edits.set(Parent::Spec, "relistRequests", &old.spec.relist_requests);
        }
        if let Some(stored) = old.map(|old| &old.spec.osb_api_version) {
            newer_fields::keep(
                request,
                "osbAPIVersion",
                &mut new.spec.osb_api_version,
                stored,
                edits,
            );
        }
    }

    fn unchanged(request: &Request<'_, 'a>, new: &Broker<'a>, old: &Broker<'a>) -> bool {
        new.spec.relist_requests == old.spec.relist_requests
            && same_except_relist_requests(request.kind.scope, new, old)
    }

    fn validate(
        request: &Request<'_, 'a>,
        new: &Broker<'a>,
        old: Option<&Broker<'a>>,
        out: &mut Findings,
    ) {
        let scope = request.kind.scope;
        let spec = &*new.spec;
        check_connection(spec, out);
        check_relists(spec, old.map(|old| &*old.spec), out);
        check_restrictions(scope, spec, out);
        let secrets = check_auth(request, spec, out);
        // A new URL would send the same credentials elsewhere, so any change counts.
        if old.is_none_or(|old| !same_except_relist_requests(scope, new, old)) {
            access::secrets(request, secrets, out);
        }
    }

    fn advise_on_deletion(request: &Request<'_, 'a>, name: &str, out: &mut Findings) {
        let scope = request.kind.scope;
        let cache = request.facts.cached(&[Tier::Class.kind(scope), Kind::INSTANCE]);
        if cache.is_some_and(|cache| cache.broker_has_instances(scope, request.namespace, name)) {
            let message = "this broker still has instances, which cannot be updated or \
                           deprovisioned without it";
            out.warn(Path::default(), message);
        }
    }
}

fn same_except_relist_requests<'a>(scope: Scope, new: &Broker<'a>, old: &Broker<'a>) -> bool {
    let meaning = |broker: &Broker<'a>| {
        let mut spec = BrokerSpec { relist_requests: OrEmpty(0), ..(*broker.spec).clone() };
        // Our own default must not turn a finalizer's removal into a change of spec.
        if spec.relist_behavior.is_empty() {
            spec.relist_behavior = Text(Cow::Borrowed(DEFAULT_RELIST));
        }
        // Go clients drop this field, since their namespaced type does not have it.
        if scope == Scope::Namespaced {
            spec.auth_info.basic.secret_ref.namespace = Text::default();
            spec.auth_info.bearer.secret_ref.namespace = Text::default();
        }
        spec
    };
    meaning(new) == meaning(old) && new.same_spec_errors(old)
}

/// No message repeats the URL, which may hold a login.
fn check_connection(spec: &BrokerSpec<'_>, out: &mut Findings) {
    if spec.url.is_empty() {
        out.deny("spec.url", Cause::Required, "give the broker's address");
    } else if !is_absolute(&spec.url) {
        out.warn(
            "spec.url",
            "is not an absolute http or https URL, so the controller cannot reach the broker",
        );
    } else if spec.url.contains('?') {
        out.warn("spec.url", "has a query, which no call takes along; put a token into authInfo");
    }
    let version = &*spec.osb_api_version;
    let is_number = |minor: &str| minor.parse::<u8>().is_ok_and(|n| n.to_string() == minor);
    if !version.is_empty() && !version.strip_prefix("2.").is_some_and(is_number) {
        let message = format!("{}: must be a version such as \"2.17\"", Quoted(version));
        out.deny("spec.osbAPIVersion", Cause::Invalid, message);
    }
    if *spec.insecure_skip_tls_verify && !spec.ca_bundle.0.0.is_empty() {
        out.deny("spec.caBundle", Cause::Invalid, "cannot be combined with insecureSkipTLSVerify");
    }
}

/// Go takes an international host name, and escapes whatever needs it in the path.
fn is_absolute(url: &str) -> bool {
    let origin = url.split('/').take(3).collect::<Vec<_>>().join("/");
    let origin = origin.replace(|c: char| !c.is_ascii() && c.is_alphabetic(), "x");
    origin.parse().is_ok_and(|origin: http::Uri| {
        origin.host().is_some_and(|host| !host.is_empty())
            && matches!(origin.scheme_str(), Some("http" | "https"))
    })
}

fn check_relists(spec: &BrokerSpec<'_>, old: Option<&BrokerSpec<'_>>, out: &mut Findings) {
    if !matches!(&*spec.relist_behavior, "Duration" | "Manual") {
        let message = format!("{}: must be Duration or Manual", Quoted(&spec.relist_behavior));
        out.deny("spec.relistBehavior", Cause::NotSupported, message);
    }
    if spec.relist_duration.is_some_and(|Parsed(Nanos(length))| length <= 0) {
        out.deny("spec.relistDuration", Cause::Invalid, "must be longer than zero");
    }
    let stored = old.map(|old| old.relist_requests);
    counter::check("spec.relistRequests", spec.relist_requests, stored, out);
}

fn check_restrictions(scope: Scope, spec: &BrokerSpec<'_>, out: &mut Findings) {
    let class = scope.pick("spec.clusterServiceClass.name", "spec.serviceClass.name");
    let properties = ["name", "spec.externalName", "spec.externalID", "spec.free", class];
    let restrictions = &spec.catalog_restrictions;
    for (field, items, allowed) in [
        ("serviceClass", &restrictions.service_class, &properties[..3]),
        ("servicePlan", &restrictions.service_plan, &properties[..]),
    ] {
        // The controller joins the items, so one expression may span several.
        let joined = items.iter().map(|item| &**item).collect::<Vec<_>>().join(", ");
        let path = Path::spec("catalogRestrictions").key(field);
        if joined.len() > MAX_RESTRICTIONS {
            let message = format!("must be at most {MAX_RESTRICTIONS} bytes in all");
            out.deny(path, Cause::TooLong, message);
            continue;
        }
        let message = match selector::keys(&joined) {
            Err(error) => format!("is not a label selector: {error}"),
            Ok(mut keys) => {
                keys.retain(|key| !allowed.contains(key));
                if keys.is_empty() {
                    continue;
                }
                format!("cannot restrict by {}, only by {}", listed(keys, 10), allowed.join(", "))
            }
        };
        out.deny(path, Cause::Invalid, message);
    }
}

/// Checks both methods, and returns the Secrets that they name properly.
fn check_auth<'s>(
    request: &Request<'s, '_>,
    spec: &'s BrokerSpec<'_>,
    out: &mut Findings,
) -> Vec<Secret<'s>> {
    let Some(auth) = spec.auth_info.get() else { return Vec::new() };
    if !auth.basic.is_set() && !auth.bearer.is_set() {
        out.deny("spec.authInfo", Cause::Required, "give basic or bearer, or leave authInfo out");
    }
    let mut secrets = Vec::new();
    for (field, method) in [("basic", &auth.basic), ("bearer", &auth.bearer)] {
        let Some(method) = method.get() else { continue };
        let path = Path::spec("authInfo").key(field).key("secretRef");
        let Some(secret) = method.secret_ref.get() else {
            out.deny(path, Cause::Required, "name the Secret that holds the credentials");
            continue;
        };
        let namespace_path = || path.clone().key("namespace");
        let mut good = out.check_name(Name::Subdomain, &secret.name, || path.clone().key("name"));
        let namespace = request.kind.scope.pick(&*secret.namespace, request.namespace);
        if request.kind.scope == Scope::Cluster {
            good &= out.check_name(Name::DnsLabel, namespace, namespace_path);
        } else if !secret.namespace.is_empty() && secret.namespace != namespace {
            out.warn(
                namespace_path(),
                format!(
                    "is ignored: a ServiceBroker reads the Secret from its own namespace, {}",
                    Quoted(namespace)
                ),
            );
        }
        secrets.extend(good.then_some(Secret { path, namespace, name: &secret.name }));
    }
    secrets
}
