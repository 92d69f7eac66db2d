//! A CatalogPolicy in the form in which it is applied, and what makes one invalid.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, value::RawValue};

use super::{Cause, Findings};
use crate::{
    api::{
        List, Object, Scope, Text, decode,
        policy::{self, Expression, LabelSelector, PolicySpec},
        schema::of_member,
        v2alpha1::SCOPES,
    },
    syntax::{
        Name, Path, Quoted, Step, did_you_mean, digest,
        json::{Node, Tree, Type},
    },
};

const MAX_MESSAGE: usize = 512;

/// What a policy does about an instance that breaks it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Action {
    #[default]
    Deny,
    Warn,
}

/// One policy.
#[derive(Default)]
pub struct Policy {
    pub name: Box<str>,
    /// It was stored while no webhook checked it, and what it means is unclear.
    pub is_invalid: bool,
    selector: Vec<Requirement>,
    pub action: Action,
    pub message: Box<str>,
    allow: Option<Vec<Matcher>>,
    deny: Vec<Matcher>,
    pub quotas: Vec<(Matcher, usize)>,
    protect: Vec<Matcher>,
}

/// A plan, as policies and the annotations of an instance name it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PlanFacts<'p> {
    pub scope: Scope,
    pub broker: &'p str,
    pub class: &'p str,
    pub class_id: &'p str,
    pub plan: &'p str,
    pub plan_id: &'p str,
    pub is_free: bool,
}

/// A set of plans.
pub struct Matcher {
    /// The brokers, the classes and the plans.
    names: [Option<BTreeSet<Box<str>>>; 3],
    is_free: Option<bool>,
    scope: Option<Scope>,
}

/// A namespace's labels. Only hashes are kept: a cluster can have thousands of namespaces.
pub struct Labels(Box<[(u64, u64)]>);

/// One condition on a label, in hashes.
struct Requirement {
    key: u64,
    /// `None` stands for any value.
    values: Option<Vec<u64>>,
    is_negated: bool,
}

impl Labels {
    /// Kubernetes gives every namespace a label with its name, and so does this.
    pub fn new(namespace: &str, labels: &BTreeMap<String, String>) -> Self {
        let labels = labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let all: BTreeMap<_, _> =
            labels.chain([("kubernetes.io/metadata.name", namespace)]).collect();
        Self(all.into_iter().map(|(key, value)| (digest(key), digest(value))).collect())
    }

    /// The hashes of each key and its value.
    pub fn pairs(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().copied()
    }
}

impl Matcher {
    pub fn matches(&self, plan: PlanFacts<'_>) -> bool {
        let own = [&[plan.broker][..], &[plan.class, plan.class_id], &[plan.plan, plan.plan_id]];
        let is_named = |(names, own): (&Option<BTreeSet<_>>, &[&str])| {
            names.as_ref().is_none_or(|names| own.iter().any(|name| names.contains(*name)))
        };
        self.scope.is_none_or(|scope| scope == plan.scope)
            && self.is_free.is_none_or(|is_free| is_free == plan.is_free)
            && self.names.iter().zip(own).all(is_named)
    }

    fn read(matcher: &policy::Matcher<'_>, path: Path, out: &mut Findings) -> Self {
        let set = |names: &List<Text<'_>>| names.iter().map(|name| Box::from(&**name)).collect();
        let scope = matcher.scope.as_deref().and_then(|name| {
            let scope = Scope::BOTH.into_iter().zip(SCOPES).find(|(_, known)| *known == name);
            if scope.is_none() {
                let message = format!("{}: must be Cluster or Namespace", Quoted(name));
                out.deny(path.key("scope"), Cause::NotSupported, message);
            }
            scope.map(|(scope, _)| scope)
        });
        let names = [&matcher.brokers, &matcher.classes, &matcher.plans]
            .map(|names| names.as_ref().map(set));
        Self { names, is_free: matcher.free, scope }
    }
}

impl Policy {
    /// Reads a policy's spec, and reports what is wrong with it.
    pub fn read(name: &str, spec: Option<&RawValue>, out: &mut Findings) -> Self {
        let before = out.denials.len();
        spec.into_iter().for_each(|spec| check_shape(spec, out));
        spec.into_iter().for_each(|spec| check_nulls(spec, out));
        let decoded =
            spec.map_or(Ok(PolicySpec::default()), |spec| serde_json::from_str(spec.get()));
        let mut policy = match decoded {
            Ok(spec) => Self::of(&spec, out),
            Err(_) if out.denials.len() > before => Self::default(),
            Err(_) => {
                out.deny("spec", Cause::WrongType, "cannot be read");
                Self::default()
            }
        };
        policy.name = name.into();
        policy.is_invalid = out.denials.len() > before;
        // A selector that is wrong may have been meant for any namespace.
        if out.denials[before..]
            .iter()
            .any(|finding| finding.path.is_under(&["spec", "namespaceSelector"]))
        {
            policy.selector.clear();
        }
        policy
    }

    fn of(spec: &PolicySpec<'_>, out: &mut Findings) -> Self {
        let action = match &*spec.action {
            "" | "Deny" => Action::Deny,
            "Warn" => Action::Warn,
            other => {
                let message = format!("{}: must be Deny or Warn", Quoted(other));
                out.deny("spec.action", Cause::NotSupported, message);
                Action::Deny
            }
        };
        if spec.message.len() > MAX_MESSAGE {
            let message = format!("must be at most {MAX_MESSAGE} bytes");
            out.deny("spec.message", Cause::TooLong, message);
        }
        let mut matchers = |field: &str, list: &List<Object<policy::Matcher<'_>>>| -> Vec<_> {
            let read = |(index, matcher): (usize, &Object<_>)| {
                Matcher::read(matcher, Path::spec(field).index(index), out)
            };
            list.iter().enumerate().map(read).collect()
        };
        let mut allow = spec.allow.as_ref().map(|list| matchers("allow", list));
        for matcher in allow.iter_mut().flatten() {
            matcher.scope.get_or_insert(Scope::Cluster);
        }
        Self {
            action,
            message: spec.message.replace(char::is_control, " ").trim().into(),
            allow,
            deny: matchers("deny", &spec.deny),
            protect: matchers("protect", &spec.protect),
            quotas: spec
                .quotas
                .iter()
                .enumerate()
                .map(|(index, quota)| read_quota(quota, index, out))
                .collect(),
            selector: read_selector(&spec.namespace_selector, out),
            ..Self::default()
        }
    }

    /// Whether it applies only to some namespaces.
    pub fn has_selector(&self) -> bool {
        !self.selector.is_empty()
    }

    /// One label that every selected namespace has, if there is one. Policies are indexed by it.
    pub fn required_label(&self) -> Option<(u64, u64)> {
        self.selector.iter().find_map(|requirement| match requirement.values.as_deref() {
            Some(&[value]) if !requirement.is_negated => Some((requirement.key, value)),
            _ => None,
        })
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.selector.iter().all(|requirement| {
            let value =
                labels.0.iter().find(|(key, _)| *key == requirement.key).map(|(_, value)| value);
            let is_met = value.is_some_and(|value| {
                requirement.values.as_ref().is_none_or(|all| all.contains(value))
            });
            is_met != requirement.is_negated
        })
    }

    /// Whether its lists let a plan be ordered.
    pub fn allows(&self, plan: PlanFacts<'_>) -> bool {
        let any = |matchers: &Vec<Matcher>| matchers.iter().any(|matcher| matcher.matches(plan));
        !any(&self.deny) && self.allow.as_ref().is_none_or(any)
    }

    /// Whether it protects any plan.
    pub fn has_protect(&self) -> bool {
        !self.protect.is_empty()
    }

    pub fn has_quota_for(&self, plan: PlanFacts<'_>) -> bool {
        self.quotas.iter().any(|(matcher, _)| matcher.matches(plan))
    }

    pub fn protects(&self, plan: PlanFacts<'_>) -> bool {
        self.protect.iter().any(|matcher| matcher.matches(plan))
    }
}

/// A misspelled field would leave a matcher that matches far more than was meant. So the CRD keeps
/// unknown fields for us to refuse, and does not prune them.
fn check_shape(spec: &RawValue, out: &mut Findings) {
    decode::walk(Tree::new(spec).root(), policy::spec_schema(), &mut |mismatch| {
        let known =
            mismatch.schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys());
        let hint = match (Cause::from(mismatch.kind), mismatch.path.0.last()) {
            (Cause::UnknownField, Some(Step::Key(key))) => {
                did_you_mean(key, known.map(String::as_str))
            }
            _ => String::new(),
        };
        let path = Path([&Path::from("spec").0[..], &mismatch.path.0].concat());
        out.deny(path, mismatch.kind.into(), mismatch.message() + &hint);
    });
}

/// A list whose items are all commented out is `null`, which would read as "everything".
pub fn check_nulls(spec: &RawValue, out: &mut Findings) {
    fn descend(node: Node<'_>, schema: &Value, path: &Path, out: &mut Findings) {
        for (step, child) in node.children() {
            let inner = match &step {
                Step::Key(key) if policy::MAY_BE_NULL.contains(&key.as_str()) => {
                    schema.get("additionalProperties")
                }
                Step::Key(key) => of_member(schema, key),
                Step::Index(_) => schema.get("items"),
            };
            let Some(schema) = inner else { continue };
            let is_field = matches!(step, Step::Key(_));
            let path = Path([&path.0[..], &[step]].concat());
            if is_field && child.kind() == Type::Null {
                let none = if schema["type"] == "array" { ", write [] for none," } else { "" };
                let message = format!("it is empty; give it a value{none} or remove the key");
                out.deny(path, Cause::Required, message);
            } else {
                descend(child, schema, &path, out);
            }
        }
    }
    descend(Tree::new(spec).root(), policy::spec_schema(), &Path::from("spec"), out);
}

fn read_quota(quota: &policy::Quota<'_>, index: usize, out: &mut Findings) -> (Matcher, usize) {
    let path = Path::spec("quotas").index(index);
    match quota.max {
        None => out.deny(path.clone().key("max"), Cause::Required, "give the most instances"),
        Some(max @ ..0) => out.deny(
            path.clone().key("max"),
            Cause::Invalid,
            format!("{max}: must not be negative"),
        ),
        Some(_) => {}
    }
    (
        Matcher::read(&quota.matcher, path, out),
        quota.max.and_then(|max| max.try_into().ok()).unwrap_or_default(),
    )
}

fn read_selector(selector: &LabelSelector<'_>, out: &mut Findings) -> Vec<Requirement> {
    let path = |field| Path::spec("namespaceSelector").key(field);
    let mut requirements = Vec::new();
    for (key, value) in &selector.match_labels.0 {
        out.check_name(Name::Qualified, key, || path("matchLabels").key(key));
        out.check_name(Name::LabelValue, value, || path("matchLabels").key(key));
        requirements.push(Requirement {
            key: digest(&**key),
            values: Some(vec![digest(&**value)]),
            is_negated: false,
        });
    }
    for (index, expression) in selector.match_expressions.iter().enumerate() {
        requirements.push(read_expression(expression, &path("matchExpressions").index(index), out));
    }
    requirements
}

fn read_expression(expression: &Expression<'_>, path: &Path, out: &mut Findings) -> Requirement {
    let field = |name| path.clone().key(name);
    let Expression { key, operator, values } = expression;
    out.check_name(Name::Qualified, key, || field("key"));
    for (index, value) in values.iter().enumerate() {
        out.check_name(Name::LabelValue, value, || field("values").index(index));
    }
    match (&**operator, values.is_empty()) {
        ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {}
        ("In" | "NotIn", true) => {
            out.deny(field("values"), Cause::Required, "In and NotIn need values")
        }
        ("Exists" | "DoesNotExist", false) => {
            out.deny(field("values"), Cause::Forbidden, "Exists and DoesNotExist take no values");
        }
        (other, _) => {
            let message = format!("{}: must be In, NotIn, Exists or DoesNotExist", Quoted(other));
            out.deny(field("operator"), Cause::NotSupported, message);
        }
    }
    Requirement {
        key: digest(&**key),
        values: (!values.is_empty()).then(|| values.iter().map(|value| digest(&**value)).collect()),
        is_negated: matches!(&**operator, "NotIn" | "DoesNotExist"),
    }
}
